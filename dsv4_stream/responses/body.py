"""The shape of a Responses body, and what in it cannot be honoured."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dsv4_stream.serving.bodies import (
    Items,
    Sampling,
    Schema,
    Shape,
    TextOrItems,
    TokenCount,
    if_text,
    only,
)

CALLS: Final = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS: Final = ("function_call_output", "custom_tool_call_output")
MODES: Final = ("auto", "none", "required")

_NO_STATE: Final = "this server keeps no state; send the whole conversation in input"
_NO_ITEMS: Final = "this server keeps no state; set store: false, so that whole items are sent"
_NO_LOGPROBS: Final = "log probabilities are not supported"


def _known(*types: str) -> BeforeValidator:
    """Of any other type only the type is read, since its fields may have any shape."""

    def reduce(fields: object) -> object:
        kind = fields.get("type") if isinstance(fields, Mapping) else None
        return fields if kind is None or kind in types else {"type": kind}

    return BeforeValidator(reduce)


def _never(refused: str, because: str) -> AfterValidator:
    def check(value: str) -> str:
        if value == refused:
            raise ValueError(because)
        return value

    return AfterValidator(check)


def _mode_as_choice(mode: str) -> object:
    if mode not in MODES:
        raise ValueError(f"must be one of {', '.join(MODES)}, or an object")
    return {"type": mode}


class InputFormat(Shape):
    type: str = "text"
    syntax: str = ""
    definition: str = ""


class Function(Shape):
    type: str
    name: str = ""
    description: str = ""
    parameters: Schema | None = None
    strict: bool = False
    defer_loading: bool = False
    format: InputFormat = InputFormat()  # of a custom tool
    execution: str = "server"  # of a tool search


class ListedTool(Function):
    tools: Items[Function] = Field(default_factory=list)  # of a namespace


Tools = Items[Annotated[ListedTool, _known("function", "custom", "namespace", "tool_search")]]


class ToolReference(Shape):
    type: str
    name: str = ""
    namespace: str = ""


class Choice(ToolReference):
    mode: Literal["auto", "required"] = "auto"
    tools: Items[ToolReference] = Field(default_factory=list)


class Part(Shape):
    type: str
    text: str = ""
    refusal: str = ""


class Item(Shape):
    type: Annotated[str, _never("item_reference", _NO_ITEMS)] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: TextOrItems[Part] = Field(default_factory=list)
    summary: TextOrItems[Part] = Field(default_factory=list)
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = None
    input: str = ""
    output: TextOrItems[Part] = Field(default_factory=list)
    tools: Tools = Field(default_factory=list)


_KNOWN_ITEMS = ("message", "reasoning", "additional_tools", "tool_search_output", *CALLS, *RESULTS)


class Reasoning(Shape):
    effort: Any = None
    summary: str | None = None


class TextFormat(Shape):
    type: Literal["text", "json_object", "json_schema"] = "text"
    inner: Schema | None = Field(default=None, alias="schema")


class Text(Shape):
    format: TextFormat = TextFormat()


class ResponsesBody(Sampling):
    # First, so that a request which relies on state hears of that before all else.
    previous_response_id: Annotated[Any, only("", because=_NO_STATE)] = None
    conversation: Annotated[Any, only(because=_NO_STATE)] = None
    prompt: Annotated[Any, only(because=_NO_STATE)] = None
    background: Annotated[Any, only(False, because="this server keeps no state")] = None

    model: str = ""
    instructions: str = ""
    input: Annotated[
        Items[Annotated[Item, _known(*_KNOWN_ITEMS)]],
        if_text(lambda text: [{"role": "user", "content": text}]),
    ] = Field(default_factory=list)
    stream: bool = False
    max_output_tokens: TokenCount | None = None
    tools: Tools = Field(default_factory=list)
    tool_choice: Annotated[Choice, if_text(_mode_as_choice)] = Choice(type="auto")
    parallel_tool_calls: bool = True
    reasoning: Reasoning = Reasoning()
    text: Text = Text()
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] = Field(default_factory=dict)

    top_logprobs: Annotated[Any, only(0, because=_NO_LOGPROBS)] = None
    include: Items[Annotated[str, _never("message.output_text.logprobs", _NO_LOGPROBS)]] = Field(
        default_factory=list
    )
