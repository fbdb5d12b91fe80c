"""Looking up the ids that a parser is fed."""

from __future__ import annotations

import operator
from typing import Any, final

from dsv4_stream.format.vocabulary import TokenTable


@final
class Tokens:
    """A vocabulary's table, with the look-up for most ids at hand in compiled code."""

    def __init__(self, table: TokenTable) -> None:
        self._table = table
        self._texts = table.texts

    def __reduce__(self) -> tuple[object, ...]:
        return Tokens, (self._table,)

    def ordinary_text(self, token_id: object) -> str | None:
        """The text of a token, if it is whole characters and no control token."""
        if isinstance(token_id, int) and 0 <= token_id < len(self._texts):
            return self._texts[token_id]
        return None

    def text_without_markup(self, ids: list[Any]) -> str:
        """The text of ordinary tokens in which no tag can begin; else nothing."""
        joined = ""
        for each in ids:
            text = self.ordinary_text(each)
            if text is None:
                return ""
            joined += text
        return "" if "<" in joined or "｜" in joined else joined

    def count_known(self, ids: list[Any]) -> int:
        """How many ids there are before the first that is not in the vocabulary."""
        known = 0
        for each in ids:
            if self.ordinary_text(each) is None and operator.index(each) not in self._table.tokens:
                break
            known += 1
        return known

    def bytes_of(self, token_id: Any) -> bytes:
        return self._table.bytes_of(token_id)

    def is_control(self, token_id: Any) -> bool:
        return operator.index(token_id) in self._table.control_ids
