"""A request as every protocol means it. It is checked already, and only read from here on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsv4_stream.prompt.messages import JSON_MODE, Message, Tool
from dsv4_stream.serving.requests.tools import OfferedTool, ToolChoice


@dataclass(frozen=True)
class Request:
    messages: list[Message]  # as the client ordered them; `history.arrange` does the rest
    prefill: Message | None = None  # the start of the answer
    resumes_answer: bool = False  # the prefill is the model's own, from a stream that broke

    tools: Sequence[OfferedTool] = ()  # those that can be called now
    listed: Sequence[Tool] | None = None  # at the start of the prompt, if that is another list
    removed_tools: Sequence[str] = ()  # the model has read of them, and must not call them
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    parallel_calls: bool = True

    thinking: bool = True
    effort: object = None  # as the client named it
    thinking_budget: int | None = None
    drop_thinking: bool = True
    response_format: Mapping[str, Any] | None = None  # a JSON schema, or `JSON_MODE`

    model: str = ""
    stream: bool = False
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    sampling: Mapping[str, Any] = field(default_factory=dict)
    choices: int = 1
    logprobs: int | None = None  # how many alternatives to list for each token

    left_out: Sequence[str] = ()  # the types of server tools, and of items with no text, for a log
    unseen_images: Sequence[str] = ()  # for each image that has only its note, why
    echo: Mapping[str, Any] = field(default_factory=dict)  # settings that the reply repeats
    places: Mapping[str, str] = field(default_factory=dict)

    def answer_schema(self) -> Mapping[str, Any] | None:
        return {"type": "object"} if self.response_format == JSON_MODE else self.response_format

    def place(self, name: str) -> str:
        """What the client's protocol calls one of these fields, for an error."""
        return self.places.get(name, name)
