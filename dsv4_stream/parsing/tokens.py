"""Looking up the ids that a parser is fed."""

from __future__ import annotations

import operator
from typing import Any, final

from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.vocabulary import TokenTable


@final
class Tokens:
    """A vocabulary's table, with the look-up for most ids at hand in compiled code."""

    def __init__(self, table: TokenTable) -> None:
        self._table = table
        self._texts = table.texts
        self._marker_id = table.ids_of_controls.get(DSML.encode(), -1)

    def __reduce__(self) -> tuple[object, ...]:
        return Tokens, (self._table,)

    def plain_text(self, token_id: object, before: str) -> str | None:
        """A token's text, unless it is part of a character, may spell a control token, or is one that
        is no marker.
        """
        text = self._text(token_id)
        if text is None or (before and ">" in text and "think>" in before + text):
            return None
        return text

    def joined_text(self, ids: list[Any], before: str) -> str:
        """The text of several tokens, if all are plain; else nothing."""
        joined = ""
        for each in ids:
            text = self._text(each)
            if text is None:
                return ""
            joined += text
        may_spell_tag = ">" in joined and "think>" in before + joined
        return "" if may_spell_tag else joined

    def count_known(self, ids: list[Any]) -> int:
        """How many ids there are before the first that is not in the vocabulary."""
        known = 0
        for each in ids:
            if self._text(each) is None and operator.index(each) not in self._table.tokens:
                break
            known += 1
        return known

    def bytes_of(self, token_id: Any) -> bytes:
        return self._table.bytes_of(token_id)

    def is_control(self, token_id: Any) -> bool:
        return operator.index(token_id) in self._table.control_ids

    def _text(self, token_id: object) -> str | None:
        if isinstance(token_id, int) and 0 <= token_id < len(self._texts):
            return DSML if token_id == self._marker_id else self._texts[token_id]
        return None
