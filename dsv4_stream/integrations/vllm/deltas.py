"""The parts of an answer as vLLM's `DeltaMessage`."""

from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall
from vllm.renderers.chat_utils import make_tool_call_id

from dsv4_stream.integrations.halves.answer import Answer, CallPiece


def to_delta(answer: Answer) -> DeltaMessage | None:
    # vLLM sends every field that was set, so the unused ones are left out.
    fields: dict[str, Any] = {}
    if answer.reasoning:
        fields["reasoning"] = answer.reasoning
    if answer.content:
        fields["content"] = answer.content
    if answer.calls:
        fields["tool_calls"] = [_to_call(piece) for piece in answer.calls]
    return DeltaMessage(**fields) if fields else None


def _to_call(piece: CallPiece) -> DeltaToolCall:
    if piece.name is None:
        more = DeltaFunctionCall(arguments=piece.arguments)
        return DeltaToolCall(index=piece.index, function=more)
    function = DeltaFunctionCall(name=piece.name, arguments=piece.arguments)
    return DeltaToolCall(
        index=piece.index, id=make_tool_call_id(), type="function", function=function
    )
