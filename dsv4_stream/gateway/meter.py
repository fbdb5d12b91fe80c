"""Counting a completion's tokens, for its usage report and its budgets."""

import codecs
import math
import re
from itertools import pairwise
from typing import Any, NamedTuple

from dsv4_stream.dialects import DSML, EOS, THINK_END
from dsv4_stream.gateway.backends.interface import Chunk
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.segments import Segment
from dsv4_stream.vocabulary import Vocabulary

_CONTROLS = re.compile(f"({THINK_END}|{DSML}|{EOS})")
_CONTROL_OR_CHARACTER = re.compile(f"{THINK_END}|{DSML}|{EOS}|.", re.DOTALL)


class Tokenizer(NamedTuple):
    """Both directions of one `tokenizer.json`."""

    encoder: PromptTokenizer
    vocabulary: Vocabulary

    def split(self, text: str, ids: list[int] | None) -> list[str]:
        """Generated text as tokens."""
        ids = ids or self.encoder.encode(sampled_segments(text))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tokens = [decoder.decode(self.vocabulary.table.tokens.get(each, b"")) for each in ids]
        return tokens if "".join(tokens) == text else _divide(text, len(ids))


def sampled_segments(text: str) -> list[Segment]:
    parts = enumerate(_CONTROLS.split(text))
    return [Segment(part, index % 2 == 1) for index, part in parts if part]


def _divide(text: str, count: int) -> list[str]:
    """Text as `count` tokens of even length, where only their number is known."""
    if count <= 1:
        return [text]
    units = _CONTROL_OR_CHARACTER.findall(text)
    cuts = [len(units) * index // count for index in range(count + 1)]
    return ["".join(units[start:end]) for start, end in pairwise(cuts)]


class Meter:
    """Goes by the backend's running count, else its ids, else the tokenizer, else by chunks."""

    def __init__(
        self,
        prompt_tokens: int,
        tokenizer: Tokenizer | None = None,
        reasoning_limit: float = math.inf,
        answer_limit: float = math.inf,
    ) -> None:
        self.prompt_tokens = prompt_tokens
        self.cached_tokens: int | None = None
        self.reasoning_tokens = 0
        self.answer_tokens = 0
        self._tokenizer = tokenizer
        self._reasoning_limit = reasoning_limit
        self._answer_limit = answer_limit
        self._counted = 0  # of this completion
        self._is_first_completion = True

    def begin_again(self) -> None:
        """The next completion's prompt is not the client's, so its counts are not reported."""
        self._counted, self._is_first_completion = 0, False

    def tokens_of(self, chunk: Chunk, is_reasoning: bool) -> list[tuple[str, int]]:
        """Its text and count, token by token if a section or a budget may end inside."""
        text, _, ids, prompt_tokens, so_far, cached_tokens = chunk
        if prompt_tokens and self._is_first_completion:
            self.prompt_tokens = prompt_tokens
            if cached_tokens is not None:
                self.cached_tokens = cached_tokens
        if so_far:
            count = so_far - self._counted
        elif ids:
            count = len(ids)
        elif text and self._tokenizer is not None:
            count = len(self._tokenizer.split(text, None))
        else:
            count = 1 if text else 0
        self._counted += count
        if count <= 1 or not text or (count <= self._room(is_reasoning) and THINK_END not in text):
            return [(text, count)]
        tokens = self._tokenizer.split(text, ids) if self._tokenizer else []
        return [(token, 1) for token in (tokens if len(tokens) == count else _divide(text, count))]

    def spend(self, text: str, count: int, is_reasoning: bool) -> bool:
        """Count tokens. False if their budget is used up; whatever ends a section fits in it."""
        if count > self._room(is_reasoning) and text not in ("", EOS, THINK_END):
            return False
        if is_reasoning:
            self.reasoning_tokens += count
        else:
            self.answer_tokens += count
        return True

    def _room(self, is_reasoning: bool) -> float:
        if is_reasoning:
            return self._reasoning_limit - self.reasoning_tokens
        return self._answer_limit - self.answer_tokens

    def usage(self) -> dict[str, Any]:
        completion = self.reasoning_tokens + self.answer_tokens
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": completion,
            "total_tokens": self.prompt_tokens + completion,
            "completion_tokens_details": {
                "reasoning_tokens": min(self.reasoning_tokens, completion)
            },
        }
        if self.cached_tokens is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        return usage
