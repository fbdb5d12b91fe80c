"""SGLang's reasoning detector: emits the reasoning, and hands on the rest unparsed."""

from functools import cached_property

from sglang.srt.environ import envs
from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector, StreamingParseResult

from dsv4_stream.format.dialects import DSML, EOS, THINK, THINK_END, ThinkingMode
from dsv4_stream.integrations.halves.answer import AnswerReader, is_plain
from dsv4_stream.integrations.halves.reasoning import Splitter, split_whole
from dsv4_stream.integrations.halves.request import Tools


class SglangReasoningDetector(BaseReasoningFormatDetector):  # type: ignore[misc]
    """SGLang passes the arguments by name.

    `force_nonempty_content` is ignored: it would hand the reasoning to the tool half.
    """

    def __init__(
        self,
        stream_reasoning: bool = True,
        force_reasoning: bool = False,
        continue_final_message: bool = False,
        previous_content: str = "",
        force_nonempty_content: bool = False,
        tool_call_parser_active: bool = False,
    ) -> None:
        # SGLang's prompt closes the reasoning before the content that it continues.
        is_thinking = force_reasoning and not previous_content
        super().__init__(
            THINK,
            THINK_END,
            think_excluded_tokens=[EOS, DSML],
            force_reasoning=is_thinking,
            stream_reasoning=stream_reasoning,
            thinks_internally=True,
            # From this SGLang derives `force_reasoning`, which has to agree with its prompt.
            reasoning_default=(
                "thinking" if envs.SGLANG_DEFAULT_THINKING.get() else "explicit_thinking"
            ),
        )
        self._mode: ThinkingMode = "thinking" if is_thinking else "chat"
        self._has_tool_half = tool_call_parser_active
        self._tools: Tools = None
        self._own_reader: AnswerReader | None = None
        self._unsent: list[str] = []

    def serve(self, tools: Tools) -> None:
        """Learn that the reply is to a request with these tools, and may end in EOS."""
        self._tools = tools if self._has_tool_half else []
        if not self._has_tool_half:  # calls are off, but EOS still has to go
            self._own_reader = AnswerReader([], "whole")

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self._mode, self._tools)

    def detect_and_parse(self, text: str) -> StreamingParseResult:
        reasoning, rest = split_whole(self._mode, text, self._tools, "length")
        if self._own_reader is not None:
            rest = self._own_reader.finish("length", rest).content
        elif is_plain(rest.removesuffix(EOS)):
            # SGLang logs a warning whenever the tool half has work to do and finds no call.
            rest = rest.removesuffix(EOS)
        return StreamingParseResult(rest, reasoning)

    def parse_streaming_increment(self, new_text: str) -> StreamingParseResult:
        reasoning, rest = self._splitter.feed(new_text)
        if self._own_reader is not None:
            rest = self._own_reader.feed(rest).content
        if self.stream_reasoning:
            return StreamingParseResult(rest, reasoning)
        self._unsent.append(reasoning)
        return StreamingParseResult(rest, self._take_unsent() if rest else "")

    def finish(self) -> StreamingParseResult:
        reasoning, rest = self._splitter.finish(self._tools, "length")
        if self._own_reader is not None:
            rest = self._own_reader.finish("length", rest).content
        return StreamingParseResult(rest, self._take_unsent() + reasoning)

    def _take_unsent(self) -> str:
        reasoning, self._unsent = "".join(self._unsent), []
        return reasoning
