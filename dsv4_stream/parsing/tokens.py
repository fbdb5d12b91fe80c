"""Looking up the ids that a parser is fed."""

from __future__ import annotations

import operator
from typing import Any, Final, final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.characters import Characters
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.vocabulary import TokenTable
from dsv4_stream.parsing.lexing.lexer import Lexer

_END_OF_TAG: Final = Characters(">")


@final
class Tokens:
    """A vocabulary's table. Most ids are plain: to feed their text is to feed them."""

    def __init__(self, table: TokenTable) -> None:
        self._table = table
        self._texts = table.texts
        self._marker_id = table.ids_of_controls.get(DSML.encode(), -1)

    def __reduce__(self) -> tuple[object, ...]:
        return Tokens, (self._table,)

    def plain_text(self, token_id: object, lexer: Lexer) -> str | None:
        text = self._text(token_id)
        return None if text is None or _may_spell_tag(text, lexer) else text

    def joined_text(self, ids: list[Any], lexer: Lexer) -> str:
        """The text of several ids, if all are plain; else nothing."""
        texts: list[str] = []
        for each in ids:
            text = self._text(each)
            if text is None:
                return ""
            texts.append(text)
        joined = "".join(texts)
        return "" if _may_spell_tag(joined, lexer) else joined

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


def _may_spell_tag(text: str, lexer: Lexer) -> bool:
    if not _END_OF_TAG.may_be_in(text) if COMPILED else ">" not in text:
        return False
    joined = lexer.text + text
    return "think>" in joined or "｜>" in joined
