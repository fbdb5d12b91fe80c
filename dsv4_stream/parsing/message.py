"""Events to the message dict of DeepSeek's reference script."""

from collections.abc import Iterable, Sequence
from typing import Any

from dsv4_stream.events import ContentDelta, Event, ReasoningDelta, ToolCallEnd
from dsv4_stream.format.dialects import DialectName, ThinkingMode, find_dialect
from dsv4_stream.format.names import split_name
from dsv4_stream.parsing.parser import StreamParser


def collect(events: Iterable[Event], dialect: DialectName = "v4") -> dict[str, Any]:
    """The assistant message that `events` describe. Only calls that ended are in it."""
    has_namespaces = find_dialect(dialect).namespaces
    reasoning: list[str] = []
    content: list[str] = []
    calls: list[dict[str, Any]] = []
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


def _tool_call(call: ToolCallEnd, has_namespaces: bool) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    namespace, name = split_name(call.name)
    if not has_namespaces or namespace is None:
        return {"type": "function", "function": function}
    return {"type": "function", "function": {**function, "name": name}, "namespace": namespace}


def parse_message_from_completion_text(
    text: str,
    thinking_mode: ThinkingMode,
    *,
    dialect: DialectName = "v4",
    strict: bool = True,
    tools: Sequence[object] | None = None,
) -> dict[str, Any]:
    """Parse a whole completion. As in the reference, any mode but `"thinking"` is chat."""
    mode: ThinkingMode = "thinking" if thinking_mode == "thinking" else "chat"
    parser = StreamParser(mode, dialect=dialect, strict=bool(strict), tools=tools)
    return collect(parser.feed(text) + parser.finish(), dialect)
