"""SGLang's tool detector: reads what follows the reasoning.

A text with no EOS at its end counts as cut, so that a call that needs the
model's own stop is never made on a guess.
"""

from typing import Any

from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem
from sglang.srt.function_call.deepseekv4_detector import DeepSeekV4Detector
from sglang.srt.function_call.utils import localize_root_refs

from dsv4_stream.integrations.halves.answer import (
    Answer,
    AnswerReader,
    is_plain,
    read_whole,
    streamed_calls,
)
from dsv4_stream.integrations.halves.request import declared


class SglangToolDetector(BaseFormatDetector):  # type: ignore[misc]
    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._reader: AnswerReader | None = None

    @classmethod
    def parses_without_tools(cls) -> bool:
        return True

    # The grammar of a forced or strict call.

    def get_structural_tag(
        self,
        tools: list[Any] | None = None,
        tool_choice: Any = "auto",
        thinking_mode: bool = False,
        parallel_tool_calls: bool = True,
    ) -> Any:
        # Every SGLang process imports this module, also one that has no xgrammar.
        from xgrammar import normalize_tool_choice

        from dsv4_stream.integrations.grammars import dialect_name, structural_tag

        choice = tool_choice if isinstance(tool_choice, str) else tool_choice.model_dump()
        chosen, _, mode = normalize_tool_choice([each.model_dump() for each in tools or ()], choice)
        for function in (tool.function for tool in chosen):
            function.parameters = localize_root_refs(function.parameters, function.parameters)
        tokenizer = self._tokenizer
        dialect = "v4" if tokenizer is None else dialect_name(tokenizer.get_added_vocab())
        return structural_tag(dialect, chosen, mode, thinking_mode, not parallel_tool_calls)

    def structure_info(self) -> Any:
        """SGLang demands it, and has no use for it beside a structural tag."""
        return DeepSeekV4Detector().structure_info()

    # A whole reply.

    def has_tool_call(self, text: str) -> bool:
        """If not, SGLang sends `text` as it is."""
        return not is_plain(text)

    def detect_and_parse(self, text: str, tools: list[Any]) -> StreamingParseResult:
        return _to_result(read_whole(text, declared(tools), "length"))

    # A streamed reply.

    @property
    def incomplete_tool_call_indices(self) -> set[int]:
        return set() if self._reader is None else self._reader.aborted

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> StreamingParseResult:
        if self._reader is None:
            self._reader = AnswerReader(declared(tools), streamed_calls())
        return _to_result(self._reader.feed(new_text))

    def parse_streaming_segments(
        self, new_text: str, tools: list[Any]
    ) -> list[StreamingParseResult]:
        """One step reads a whole chunk, so there is no need for the inherited loop."""
        return [self.parse_streaming_increment(new_text, tools)]

    def finish(self, tools: list[Any]) -> StreamingParseResult:
        return _to_result(Answer() if self._reader is None else self._reader.finish("length"))


def _to_result(answer: Answer) -> StreamingParseResult:
    calls = [
        ToolCallItem(tool_index=piece.index, name=piece.name, parameters=piece.arguments)
        for piece in answer.calls
    ]
    return StreamingParseResult(normal_text=answer.content, calls=calls)
