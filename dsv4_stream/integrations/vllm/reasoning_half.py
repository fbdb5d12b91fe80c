"""vLLM's reasoning parser: emits the reasoning, and hands on the rest unparsed."""

from collections.abc import Iterable, Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage
from vllm.reasoning import ReasoningParser

from dsv4_stream import EndReason
from dsv4_stream.format.dialects import ASSISTANT, EOS, THINK, THINK_END, USER, ThinkingMode
from dsv4_stream.integrations.halves.answer import Answer, read_whole
from dsv4_stream.integrations.halves.reasoning import Splitter, split_whole
from dsv4_stream.integrations.vllm.deltas import to_delta
from dsv4_stream.integrations.vllm.request import declared_tools
from dsv4_stream.serving.requests.thinking import is_thinking


class VllmReasoningParser(ReasoningParser):  # type: ignore[misc]
    engine_based_streaming = True
    reasoning_start_str = THINK
    reasoning_end_str = THINK_END

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        if missing := [token for token in (THINK, THINK_END, EOS) if token not in self.vocab]:
            raise ValueError(f"it has no token {missing[0]}; dsv4_stream is for DeepSeek-V4")
        self._think_id: int = self.vocab[THINK]
        self._think_end_id: int = self.vocab[THINK_END]
        self._eos_id: int = self.vocab[EOS]
        self._thinking_requested = is_thinking(kwargs.get("chat_template_kwargs") or {})
        self._starts_in_reasoning = self._thinking_requested

        self._splitter: Splitter | None = None
        self._saw_eos = False
        self._request: Any = None

    def adjust_request(self, request: Any) -> Any:
        request.skip_special_tokens = False
        return request

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._starts_in_reasoning = not self.is_reasoning_end(prompt_token_ids)

    # Questions about ids, for grammars and usage. They change no state.

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        turn_edges = (self._eos_id, self.vocab.get(USER), self.vocab.get(ASSISTANT))
        for token_id in reversed(input_ids):
            if token_id in (self._think_id, self._think_end_id):
                return token_id == self._think_end_id
            if token_id in turn_edges:
                break
        return not self._thinking_requested

    def is_reasoning_end_streaming(
        self, input_ids: Sequence[int], delta_ids: Iterable[int]
    ) -> bool:
        return self._think_end_id in delta_ids

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        if self._think_end_id in input_ids:
            return input_ids[input_ids.index(self._think_end_id) + 1 :]
        return input_ids if self.has_engine_confirmed_reasoning_end() else []

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        if not self._starts_in_reasoning and self._think_id not in token_ids[:1]:
            return 0
        if self._think_end_id in token_ids:
            return token_ids.index(self._think_end_id) + 1
        return len(token_ids)

    # A whole reply.

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        tools = declared_tools(request)
        reasoning, rest = split_whole(self._thinking_mode(), model_output, tools, "length")
        return reasoning or None, rest or None

    # A streamed reply.

    def extract_reasoning_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
    ) -> DeltaMessage | None:
        if self._splitter is None:
            # vLLM shows this half the request only when the stream ends.
            self._splitter = Splitter(self._thinking_mode(), tools=None)
        if delta_token_ids:
            self._saw_eos = delta_token_ids[-1] == self._eos_id
        reasoning, rest = self._splitter.feed(delta_text)
        return to_delta(Answer(reasoning, rest))

    def has_engine_confirmed_reasoning_end(self) -> bool:
        return self._splitter is not None and self._splitter.has_handed_over

    def get_streaming_fallback_content(self, text: str, request: Any) -> None:
        """Called just before `finish_streaming` if the reasoning is still open."""
        self._request = request

    def finish_streaming(self) -> DeltaMessage | None:
        """The tool half will not run any more, so what was held, calls too, goes out here."""
        if self._splitter is None or self._splitter.has_handed_over:
            return None
        tools = declared_tools(self._request)
        ending: EndReason = "stop" if self._saw_eos else "length"
        reasoning, rest = self._splitter.finish(tools, ending)
        answer = read_whole(rest, tools, ending)
        answer.reasoning = reasoning
        return to_delta(answer)

    def _thinking_mode(self) -> ThinkingMode:
        return "thinking" if self._starts_in_reasoning else "chat"
