"""Counting a turn's tokens, for its usage and its limits."""

import re
from itertools import pairwise
from typing import Final, final

from dsv4_stream.format.dialects import DSML, EOS, THINK_END
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.replies.usage import Usage
from dsv4_stream.serving.turns.transcript import sampled_segments

UNLIMITED: Final = 1 << 60

_CONTROL_OR_CHARACTER: Final = re.compile(f"{THINK_END}|{DSML}|{EOS}|.", re.DOTALL)
_BYTES_PER_TOKEN: Final = 3


def count_prompt(
    segments: list[Segment], tokenizer: PromptTokenizer | None, cache_salt: str | None = None
) -> int:
    """Exact with a tokenizer. The estimate without one is high for English and for most code."""
    if tokenizer is not None:
        return len(tokenizer.encode(segments, cache_salt=cache_salt))
    sizes = [1 if is_control else _estimate(text) for text, is_control in segments]
    return sum(sizes)


def _estimate(text: str) -> int:
    return -(-len(text.encode()) // _BYTES_PER_TOKEN)


@final
class Meter:
    def __init__(
        self, tokenizer: PromptTokenizer | None, cache_salt: str | None, is_reasoning: bool
    ) -> None:
        self.is_reasoning = is_reasoning
        self.sampled = 0  # over all the turn's completions
        self.prompt_tokens = 0
        self.cached_tokens = 0
        self._tokenizer = tokenizer
        self._cache_salt = cache_salt
        self._reasoning_tokens = 0  # once it is over
        self._whole_tokens: frozenset[str | None] | None = None

    def end_reasoning(self) -> None:
        if self.is_reasoning:
            self.is_reasoning, self._reasoning_tokens = False, self.sampled

    def count(self, text: str) -> int:
        """The tokens of a piece of text. With no tokenizer, it is taken for one."""
        if self._tokenizer is None or not text:
            return 1 if text else 0
        if self._whole_tokens is None:
            self._whole_tokens = self._tokenizer.vocabulary.table.whole_texts
        return 1 if text in self._whole_tokens else len(self._ids(text))

    def split(self, text: str, count: int) -> list[str]:
        """The text of each of its tokens. If only their number is known, they are of one length."""
        if self._tokenizer is not None:
            tokens = [self._tokenizer.vocabulary.decode([each]) for each in self._ids(text)]
            if len(tokens) == count and "".join(tokens) == text:
                return tokens
        units = _CONTROL_OR_CHARACTER.findall(text)
        cuts = [len(units) * index // count for index in range(count + 1)]
        return ["".join(units[start:end]) for start, end in pairwise(cuts)]

    def usage(self) -> Usage:
        reasoning = self.sampled if self.is_reasoning else min(self._reasoning_tokens, self.sampled)
        return Usage(self.prompt_tokens, self.sampled, reasoning, self.cached_tokens)

    def _ids(self, text: str) -> list[int]:
        assert self._tokenizer is not None
        return self._tokenizer.encode(sampled_segments(text), cache_salt=self._cache_salt)
