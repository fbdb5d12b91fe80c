"""Counting a completion's tokens, for its usage report and its budgets."""

import codecs
import math
import re
from itertools import pairwise
from typing import Any, NamedTuple

from dsv4_stream.dialects import DSML, EOS, THINK_END
from dsv4_stream.gateway.backends.interface import Piece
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
        parts = enumerate(_CONTROLS.split(text))
        ids = ids or self.encoder.encode(Segment(part, index % 2 == 1) for index, part in parts)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tokens = [decoder.decode(self.vocabulary._tokens.get(each, b"")) for each in ids]
        return tokens if "".join(tokens) == text else _divide(text, len(ids))


def _divide(text: str, count: int) -> list[str]:
    """Text as `count` tokens of even length, where only their number is known."""
    if count <= 1:
        return [text]
    units = _CONTROL_OR_CHARACTER.findall(text)
    cuts = [len(units) * index // count for index in range(count + 1)]
    return ["".join(units[start:end]) for start, end in pairwise(cuts)]


class Meter:
    """Counts the backend's ids, else the tokenizer's, else one token for each piece."""

    def __init__(
        self,
        prompt_tokens: int,
        tokenizer: Tokenizer | None = None,
        reasoning_limit: float = math.inf,
        answer_limit: float = math.inf,
    ) -> None:
        self._prompt_tokens = prompt_tokens
        self._tokenizer = tokenizer
        self._reasoning_limit = reasoning_limit
        self._answer_limit = answer_limit
        self._reasoning_tokens = 0
        self._answer_tokens = 0
        self._reported: dict[str, Any] = {}
        self._is_report_complete = False

    def note_usage(self, piece: Piece) -> None:
        """The backend's count is complete only if no token comes after it."""
        self._reported = piece.usage or self._reported
        self._is_report_complete = piece.usage is not None

    def tokens_of(self, piece: Piece) -> list[str]:
        if self._tokenizer is not None and piece.text:
            return self._tokenizer.split(piece.text, piece.token_ids)
        if piece.token_ids:
            return _divide(piece.text, len(piece.token_ids))
        return [piece.text] if piece.text else []

    def spend(self, token: str, is_reasoning: bool) -> bool:
        """Count a token. False if its budget is used up."""
        is_free = token in ("", EOS, THINK_END)  # whatever ends a section fits in it
        if is_reasoning and (is_free or self._reasoning_tokens < self._reasoning_limit):
            self._reasoning_tokens += 1
        elif not is_reasoning and (is_free or self._answer_tokens < self._answer_limit):
            self._answer_tokens += 1
        else:
            self._is_report_complete = False
            return False
        return True

    def usage(self) -> dict[str, Any]:
        """The backend's figures where it gave them, and ours otherwise."""
        prompt = _count(self._reported.get("prompt_tokens")) or self._prompt_tokens
        completion = self._reasoning_tokens + self._answer_tokens
        if self._is_report_complete:
            completion = _count(self._reported.get("completion_tokens")) or completion
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "completion_tokens_details": {
                "reasoning_tokens": min(self._reasoning_tokens, completion)
            },
        }
        if details := self._reported.get("prompt_tokens_details"):
            usage["prompt_tokens_details"] = details
        return usage


def _count(reported: object) -> int:
    return reported if isinstance(reported, int) else 0
