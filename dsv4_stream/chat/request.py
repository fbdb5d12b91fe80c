"""A Chat Completions request to a prompt, and a parser that goes on from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsv4_stream.chat.body import Body, Message, RequestError, Sampling, read_body
from dsv4_stream.dialects import Dialect, find_dialect
from dsv4_stream.errors import PromptError
from dsv4_stream.parsing.arguments.literals import is_unicode
from dsv4_stream.parsing.message import parse_message_from_completion_text
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.calls import CallWriter
from dsv4_stream.prompt.controls import THINK_END
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import JSON_MODE, with_instructions
from dsv4_stream.prompt.reading import Reader
from dsv4_stream.prompt.render import write_prompt
from dsv4_stream.prompt.style import Style
from dsv4_stream.segments import Segment

_EFFORTS = {
    "none": "low",
    "minimal": "low",
    "low": "low",
    "medium": "high",
    "high": "high",
    "xhigh": "high",
    "max": "max",
}


@dataclass(frozen=True)
class ChatRequest:
    """A checked request. Make one with `parse`."""

    model: str
    stream: bool
    max_tokens: int | None
    sampling: dict[str, Any]  # temperature and the like, as far as they were set
    segments: list[Segment] = field(repr=False)
    _parser_options: dict[str, Any] = field(repr=False)

    @staticmethod
    def parse(body: Mapping[str, Any] | str | bytes, dialect: str = "v4") -> ChatRequest:
        """Check a request body, given as an object or as JSON. Raises `RequestError`."""
        return build_request(read_body(body), find_dialect(dialect))

    @property
    def prompt(self) -> str:
        """The prompt as text. Only `segments` can tell users' text from control tokens."""
        return "".join(segment.text for segment in self.segments)

    def parser(self, **options: Any) -> StreamParser:
        """A new parser for the completion. `options` are more arguments of `StreamParser`."""
        return StreamParser.after(self.segments, **{**self._parser_options, **options})


def build_request(body: Body, dialect: Dialect) -> ChatRequest:
    choice = body.tool_choice.type if body.tool_choice else "auto"
    tools = _offered_tools(body, choice)
    try:
        pieces = _write_prompt(body, dialect, tools, choice)
    except PromptError as error:
        raise RequestError(error.place, error.problem) from None
    if not is_unicode("".join(pieces)):
        raise RequestError("body", "half a surrogate pair is not text; write the whole character")
    takes_several = body.parallel_tool_calls and choice != "function"
    return ChatRequest(
        model=body.model,
        stream=body.stream,
        max_tokens=body.max_completion_tokens or body.max_tokens,
        sampling=body.model_dump(include=set(Sampling.model_fields), exclude_none=True),
        segments=to_segments(pieces),
        _parser_options={
            "dialect": dialect.name,
            "tools": tools or None,
            "stop": body.stop,
            "max_calls": 0 if choice == "none" else None if takes_several else 1,
        },
    )


def _offered_tools(body: Body, choice: str) -> list[dict[str, Any]]:
    tools = [] if choice == "none" else body.tools
    if choice == "function":
        named = body.tool_choice.function if body.tool_choice else None
        tools = [tool for tool in tools if named and tool.function.name == named.name][:1]
        if not tools:
            raise RequestError("tool_choice.function", "must name one of the tools")
    if choice == "required" and not tools:
        raise RequestError("tool_choice", '"required" needs at least one tool')
    return [tool.model_dump(exclude_none=True) for tool in tools]


def _write_prompt(
    body: Body, dialect: Dialect, tools: list[dict[str, Any]], choice: str
) -> list[str]:
    history, prefix = _split_off_prefix(body.messages, tools)
    thinking = is_thinking(body)
    mode = "thinking" if thinking else "chat"
    style = Style(dialect, mode, _effort(body, dialect), keep_json_spelling=True, serving=True)
    reader = Reader(dialect)
    messages = reader.messages([_plain(message) for message in history], "messages")
    offered = reader.tools(tools, "tools")
    pieces = write_prompt(with_instructions(messages, offered, _response_format(body)), style)
    content = _text(prefix) if prefix else ""
    forces_call = choice in ("required", "function")
    if thinking:
        pieces.append(_reasoning(prefix) if prefix else "")
        # A prompt can only force a call by opening it, and so by ending the reasoning first.
        if content or forces_call:
            pieces.append(THINK_END)
    pieces.append(content)
    if forces_call:
        writer = CallWriter(pieces, style)
        writer.open_block()
        if choice == "function":
            writer.open_invoke(offered[0].name)
    return pieces


def _split_off_prefix(
    messages: list[Message], tools: list[dict[str, Any]]
) -> tuple[list[Message], Message | None]:
    last = len(messages) - 1
    for index, message in enumerate(messages):
        if message.prefix and (index != last or index == 0 or message.role != "assistant"):
            problem = "only a last assistant message, after at least one other, can be a prefix"
            raise RequestError(f"messages[{index}].prefix", problem)
    if not messages[last].prefix:
        return messages, None
    prefix = messages[last]
    if prefix.tool_calls:
        raise RequestError(f"messages[{last}].tool_calls", "a prefix cannot hold tool calls")
    # The parser reads the prefix, and would hand a call typed into it back as the model's.
    for text in (_reasoning(prefix), _text(prefix)):
        read = parse_message_from_completion_text(text, "chat", strict=False, tools=tools or None)
        if read["tool_calls"]:
            raise RequestError(f"messages[{last}]", "a prefix cannot hold the markup of a call")
    return messages[:last], prefix


def is_thinking(body: Body) -> bool:
    if body.thinking is None:
        template = body.chat_template_kwargs
        is_off = template.thinking is False or template.enable_thinking is False
        return not is_off and body.reasoning_effort != "none"
    if body.thinking.type == "enabled" and body.reasoning_effort == "none":
        raise RequestError("reasoning_effort", '"none" contradicts thinking being enabled')
    return body.thinking.type == "enabled"


def _effort(body: Body, dialect: Dialect) -> str | int | None:
    effort = "high" if body.reasoning_effort is None else body.reasoning_effort
    if isinstance(effort, str) and effort in _EFFORTS:
        return _EFFORTS[effort] if _EFFORTS[effort] in dialect.efforts else None
    if type(effort) is int and effort in dialect.efforts:
        return effort
    numbers = ", or 1 to 100" if 1 in dialect.efforts else ""
    raise RequestError("reasoning_effort", f"must be one of {', '.join(_EFFORTS)}{numbers}")


def _response_format(body: Body) -> Mapping[str, Any] | None:
    wanted = body.response_format
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return JSON_MODE
    if wanted.json_schema is None:
        raise RequestError("response_format.json_schema", "Field required")
    return wanted.json_schema.inner or JSON_MODE


def _plain(message: Message) -> dict[str, Any]:
    return {
        # Clients mean a system prompt by it, while the format's `developer` lasts one round.
        "role": "system" if message.role == "developer" else message.role,
        "content": _text(message),
        "reasoning_content": _reasoning(message),
        "tool_calls": [call.model_dump() for call in message.tool_calls],
        "tool_call_id": message.tool_call_id,
    }


def _text(message: Message) -> str:
    return "\n\n".join(part.text for part in message.content)


def _reasoning(message: Message) -> str:
    return message.reasoning_content or message.reasoning or ""
