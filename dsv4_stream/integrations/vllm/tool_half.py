"""vLLM's tool parser: reads what follows the reasoning."""

from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import (
    DeltaMessage,
    ExtractedToolCallInformation,
    FunctionCall,
    ToolCall,
)
from vllm.tool_parsers import ToolParser
from vllm.tool_parsers.structural_tag_registry import register_vllm_structural_tag

from dsv4_stream.format.dialects import DIALECTS, EOS
from dsv4_stream.integrations.grammars import dialect_name, structural_tag
from dsv4_stream.integrations.halves import NAME
from dsv4_stream.integrations.halves.answer import AnswerReader, read_whole, streamed_calls
from dsv4_stream.integrations.vllm.deltas import to_delta
from dsv4_stream.integrations.vllm.request import (
    allows_calls,
    declared_tools,
    keep_eos_in_text,
)

# While a long call is held, an empty chunk this often keeps proxies from closing the stream.
_STEPS_TO_KEEP_ALIVE = 16


def _register_tag(dialect: str) -> str:
    def build(tools: list[Any], _builtins: object, choice: str, reasons: bool, _suffix: str) -> Any:
        return structural_tag(dialect, tools, choice, reasons)

    register_vllm_structural_tag(model := f"{NAME} {dialect}")(build)
    return model


_TAG_MODELS = {dialect: _register_tag(dialect) for dialect in DIALECTS}


class VllmToolParser(ToolParser):  # type: ignore[misc]
    engine_based_streaming = True
    # Otherwise vLLM reads a forced call as plain JSON, and not as DSML.
    supports_required_and_named = False

    def __init__(self, tokenizer: Any, tools: list[Any] | None = None) -> None:
        super().__init__(tokenizer, tools)
        self.structural_tag_model = _TAG_MODELS[dialect_name(self.vocab)]
        self._eos_id: int | None = self.vocab.get(EOS)
        self._reader: AnswerReader | None = None
        self._saw_eos = False
        self._steps = 0

    def adjust_request(self, request: Any) -> Any:
        request.skip_special_tokens = False
        # When calls are off vLLM may bypass this half, and nothing would take the EOS out.
        if allows_calls(request):
            keep_eos_in_text(request)
        return super().adjust_request(request)

    def extract_tool_calls(self, model_output: str, request: Any) -> ExtractedToolCallInformation:
        answer = read_whole(model_output, declared_tools(request), "length")
        calls = [
            ToolCall(function=FunctionCall(name=call.name, arguments=call.arguments))
            for call in answer.calls
        ]
        return ExtractedToolCallInformation(
            tools_called=bool(calls), tool_calls=calls, content=answer.content or None
        )

    def extract_tool_calls_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
        request: Any,
    ) -> DeltaMessage | None:
        if self._reader is None:
            # In chat mode vLLM skips the other half, so a model's own `<think>` arrives here.
            self._reader = AnswerReader(declared_tools(request), streamed_calls(), may_reason=True)
        if delta_token_ids:
            self._saw_eos = delta_token_ids[-1] == self._eos_id
        delta = to_delta(self._reader.feed(delta_text))
        self._steps += 1
        return (
            DeltaMessage() if delta is None and self._steps % _STEPS_TO_KEEP_ALIVE == 0 else delta
        )

    def finish_streaming(self) -> DeltaMessage | None:
        if self._reader is None:
            return None
        # vLLM gives no finish reason, but a turn that the model ended has EOS as its last id.
        return to_delta(self._reader.finish("stop" if self._saw_eos else "length"))
