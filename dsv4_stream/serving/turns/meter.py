"""Counting a turn's tokens, for its usage and its limits. They are counted nowhere else."""

import re
from itertools import pairwise
from typing import Final, final

from dsv4_stream.format.dialects import DSML, EOS, THINK_END
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.replies.usage import Usage
from dsv4_stream.serving.turns.chunks import Chunk, sampled_segments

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
    """Goes by the engine's running count, else its ids, else the tokenizer, else by chunks."""

    def __init__(
        self, tokenizer: PromptTokenizer | None, cache_salt: str | None, is_reasoning: bool
    ) -> None:
        self.is_reasoning = is_reasoning
        self.sampled = 0  # over all the turn's completions
        self.completions = 0
        self.prompt_tokens = 0
        self._tokenizer = tokenizer
        self._cache_salt = cache_salt
        self._cached_tokens = 0
        self._reasoning_tokens = 0  # once it is over
        self._counted = 0  # of this completion

    def begin_completion(self) -> None:
        self.completions += 1
        self._counted = 0

    def end_reasoning(self) -> None:
        if self.is_reasoning:
            self.is_reasoning, self._reasoning_tokens = False, self.sampled

    def count(self, chunk: Chunk) -> int:
        """The chunk's tokens, which the caller adds to `sampled` as it uses them.

        A total that comes only at the end corrects the counts before it, so this can be negative.
        """
        # The prompt of a later completion is not the client's.
        if self.completions == 1:
            self.prompt_tokens = chunk.prompt_tokens or self.prompt_tokens
            self._cached_tokens = chunk.cached_tokens or self._cached_tokens
        if chunk.completion_tokens:
            count = chunk.completion_tokens - self._counted
        else:
            count = len(self._ids(chunk)) or (1 if chunk.text else 0)
        self._counted += count
        return count

    def split(self, chunk: Chunk, count: int) -> list[str]:
        """The text of each of its tokens. If only their number is known, they are of one length."""
        if self._tokenizer is not None:
            spellings = self._tokenizer.vocabulary.table.tokens
            tokens = [
                spellings.get(each, b"").decode(errors="replace") for each in self._ids(chunk)
            ]
            if len(tokens) == count and "".join(tokens) == chunk.text:
                return tokens
        units = _CONTROL_OR_CHARACTER.findall(chunk.text)
        cuts = [len(units) * index // count for index in range(count + 1)]
        return ["".join(units[start:end]) for start, end in pairwise(cuts)]

    def usage(self) -> Usage:
        reasoning = self.sampled if self.is_reasoning else min(self._reasoning_tokens, self.sampled)
        return Usage(self.prompt_tokens, self.sampled, reasoning, self._cached_tokens)

    def _ids(self, chunk: Chunk) -> list[int]:
        if chunk.token_ids or self._tokenizer is None or not chunk.text:
            return chunk.token_ids or []
        return self._tokenizer.encode(sampled_segments(chunk.text), cache_salt=self._cache_salt)
