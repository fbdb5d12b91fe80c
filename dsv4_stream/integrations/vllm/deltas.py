"""Events to vLLM's `DeltaMessage`."""

from collections.abc import Iterable
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall
from vllm.renderers.chat_utils import make_tool_call_id

from dsv4_stream import (
    ContentDelta,
    Event,
    ReasoningDelta,
    ToolCallStart,
)
from dsv4_stream.arguments import ArgumentSpeller


class DeltaWriter:
    """Serves one reply."""

    def __init__(self, *, with_calls: bool) -> None:
        self._with_calls = with_calls
        self._speller = ArgumentSpeller()
        self._index = 0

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
            elif isinstance(event, ToolCallStart):
                self._index = event.index
                fields.setdefault("tool_calls", []).append(_opening(event, self._speller.open()))
            elif arguments := self._speller.spell(event):
                _add_arguments(fields.setdefault("tool_calls", []), self._index, arguments)
        return DeltaMessage(**fields) if fields else None


def _opening(call: ToolCallStart, arguments: str) -> DeltaToolCall:
    function = DeltaFunctionCall(name=call.name, arguments=arguments)
    return DeltaToolCall(
        index=call.index, id=make_tool_call_id(), type="function", function=function
    )


def _add_arguments(calls: list[DeltaToolCall], index: int, text: str) -> None:
    if calls and calls[-1].index == index:
        calls[-1].function.arguments += text
    else:
        calls.append(DeltaToolCall(index=index, function=DeltaFunctionCall(arguments=text)))
