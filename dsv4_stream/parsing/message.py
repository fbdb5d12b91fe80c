"""Events to the message dict of DeepSeek's reference script."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from dsv4_stream.events import ContentDelta, EndReason, Event, ReasoningDelta, ToolCallEnd
from dsv4_stream.format.dialects import DialectName, ThinkingMode, find_dialect
from dsv4_stream.format.names import split_name
from dsv4_stream.parsing.parser import StreamParser


class Function(TypedDict):
    name: str
    arguments: str


class _Namespaced(TypedDict, total=False):
    namespace: str


class MessageToolCall(_Namespaced):
    type: Literal["function"]
    function: Function


class AssistantMessage(TypedDict):
    """A whole turn, as a plain dict that can go back into the history.

    Each of `tool_calls` is `{"type": "function", "function": {"name": ..., "arguments": ...}}`,
    with the arguments as JSON text. In `v4.1`, a name `ns::f` becomes `f` and a `namespace` key.
    """

    role: Literal["assistant"]
    content: str
    reasoning_content: str
    tool_calls: list[MessageToolCall]


def collect(events: Iterable[Event], dialect: DialectName = "v4") -> AssistantMessage:
    """Gather a turn's events into a message.

    Args:
        events: All of them, those of `finish` too. Only calls that ended are in the message.
        dialect: It says whether a name has a namespace.
    """
    has_namespaces = find_dialect(dialect).namespaces
    reasoning: list[str] = []
    content: list[str] = []
    calls: list[MessageToolCall] = []
    for event in events:
        if isinstance(event, ReasoningDelta):
            reasoning.append(event.text)
        elif isinstance(event, ContentDelta):
            content.append(event.text)
        elif isinstance(event, ToolCallEnd):
            calls.append(_tool_call(event, has_namespaces))
    return {
        "role": "assistant",
        "content": "".join(content),
        "reasoning_content": "".join(reasoning),
        "tool_calls": calls,
    }


def _tool_call(call: ToolCallEnd, has_namespaces: bool) -> MessageToolCall:
    namespace, name = split_name(call.name) if has_namespaces else (None, call.name)
    made: MessageToolCall = {
        "type": "function",
        "function": {"name": name, "arguments": call.arguments},
    }
    if namespace is not None:
        made["namespace"] = namespace
    return made


def parse_message_from_completion_text(
    text: str,
    thinking_mode: ThinkingMode,
    *,
    dialect: DialectName = "v4",
    strict: bool = True,
    tools: Sequence[object] | None = None,
    reason: EndReason | None = None,
) -> AssistantMessage:
    """Parse a whole completion, as DeepSeek's reference script does.

    Args:
        text: The model's raw output.
        thinking_mode: As in the reference, any mode but `"thinking"` is chat.
        dialect: The model's generation.
        strict: False to repair what can be repaired, and drop the rest.
        tools: What repairs are checked against.
        reason: Why a text without EOS ended, as for `StreamParser.finish`.

    Raises:
        FormatError: If `strict`, and the text is not well formed.
    """
    mode: ThinkingMode = "thinking" if thinking_mode == "thinking" else "chat"
    parser = StreamParser(mode, dialect=dialect, strict=bool(strict), tools=tools)
    return collect(parser.feed(text) + parser.finish(reason), dialect)
