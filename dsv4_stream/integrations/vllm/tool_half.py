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

from dsv4_stream import ReasoningDelta, ReasoningEnd, StreamParser, collect
from dsv4_stream.dialects import EOS, THINK_END
from dsv4_stream.integrations.vllm.deltas import DeltaWriter
from dsv4_stream.integrations.vllm.request import (
    allows_calls,
    declared_tools,
    keep_eos_in_text,
    parse_whole,
)


class ToolHalf(ToolParser):  # type: ignore[misc]
    engine_based_streaming = True
    structural_tag_model = "deepseek_v4"
    # Otherwise vLLM reads a forced call as plain JSON, and not as DSML.
    supports_required_and_named = False

    def __init__(self, tokenizer: Any, tools: list[Any] | None = None) -> None:
        super().__init__(tokenizer, tools)
        self._eos_id: int | None = self.vocab.get(EOS)
        self._stream: tuple[StreamParser, DeltaWriter] | None = None
        self._saw_eos = False

    def adjust_request(self, request: Any) -> Any:
        request.skip_special_tokens = False
        # When calls are off vLLM may bypass this half, and nothing would take the EOS out.
        if allows_calls(request):
            keep_eos_in_text(request)
        return super().adjust_request(request)

    def extract_tool_calls(self, model_output: str, request: Any) -> ExtractedToolCallInformation:
        events = parse_whole("chat", model_output, request)
        if any(isinstance(event, ReasoningDelta | ReasoningEnd) for event in events):
            # The turn's reasoning is over, so a `<think>` here is text.
            events = parse_whole("thinking", THINK_END + model_output, request)
        message = collect(events)
        calls = [
            ToolCall(function=FunctionCall(**call["function"])) for call in message["tool_calls"]
        ]
        return ExtractedToolCallInformation(
            tools_called=bool(calls), tool_calls=calls, content=message["content"] or None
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
        if self._stream is None:
            self._stream = (
                StreamParser("chat", tools=declared_tools(request)),
                DeltaWriter(with_calls=allows_calls(request)),
            )
        parser, writer = self._stream
        if delta_token_ids:
            self._saw_eos = delta_token_ids[-1] == self._eos_id
        if self._saw_eos and not getattr(request, "ignore_eos", False):
            delta_text = delta_text.removesuffix(EOS)  # in an open value it would be data
        return writer.write(parser.feed(delta_text))

    def finish_streaming(self) -> DeltaMessage | None:
        if self._stream is None:
            return None
        parser, writer = self._stream
        # vLLM gives no finish reason, but a turn that the model ended has EOS as its last id.
        return writer.write(parser.finish("stop" if self._saw_eos else "length"))
