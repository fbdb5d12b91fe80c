"""Events to vLLM's `DeltaMessage`."""

from collections.abc import Iterable
from json.encoder import encode_basestring
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall
from vllm.renderers.chat_utils import make_tool_call_id

from dsv4_stream import (
    ContentDelta,
    Event,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ReasoningDelta,
    ToolCallEnd,
    ToolCallStart,
)


class DeltaWriter:
    """Serves one reply.

    `{` goes out with a call's name and `}` only at its end, so the arguments of
    an aborted call are never valid JSON.
    """

    def __init__(self, *, with_calls: bool) -> None:
        self._with_calls = with_calls
        self._separator = ""
        self._in_string = False

    def write(self, events: Iterable[Event]) -> DeltaMessage | None:
        # vLLM sends every field that was set, so the unused ones are left out.
        fields: dict[str, Any] = {}
        for event in events:
            if isinstance(event, ContentDelta):
                fields["content"] = fields.get("content", "") + event.text
            elif isinstance(event, ReasoningDelta):
                fields["reasoning"] = fields.get("reasoning", "") + event.text
            elif not self._with_calls:
                continue
            elif isinstance(event, ParameterDelta | ParameterStart | ParameterEnd | ToolCallEnd):
                _add_arguments(fields.setdefault("tool_calls", []), event.index, self._spell(event))
            elif isinstance(event, ToolCallStart):
                self._separator = ""
                fields.setdefault("tool_calls", []).append(_opening(event))
        return DeltaMessage(**fields) if fields else None

    def _spell(self, event: ParameterDelta | ParameterStart | ParameterEnd | ToolCallEnd) -> str:
        """The next piece of the arguments' JSON."""
        if isinstance(event, ParameterDelta):
            return encode_basestring(event.text)[1:-1]
        if isinstance(event, ParameterStart):
            key = f"{self._separator}{encode_basestring(event.name)}: "
            self._separator, self._in_string = ", ", event.is_string
            return key + '"' if event.is_string else key
        if isinstance(event, ParameterEnd):
            return '"' if self._in_string else event.json
        return "}"


def _opening(call: ToolCallStart) -> DeltaToolCall:
    function = DeltaFunctionCall(name=call.name, arguments="{")
    return DeltaToolCall(
        index=call.index, id=make_tool_call_id(), type="function", function=function
    )


def _add_arguments(calls: list[DeltaToolCall], index: int, text: str) -> None:
    if calls and calls[-1].index == index:
        calls[-1].function.arguments += text
    else:
        calls.append(DeltaToolCall(index=index, function=DeltaFunctionCall(arguments=text)))
