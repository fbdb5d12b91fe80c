"""The lexemes that may still be needed, and a cursor over them."""

from __future__ import annotations

from typing import Any, Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.parsing.ledger import MOST_COPIED, Sealed, unseal
from dsv4_stream.parsing.lexing.tags import Tag

_KEPT_AT_HAND: Final = 8  # a tag looks back at the few lexemes before it


@final
@mypyc_attr(serializable=True)
class Tape:
    """To hold a lexeme is to keep its index; to read it again is to move the cursor back."""

    def __init__(self) -> None:
        self.lexemes: list[str | Tag] = []  # those from `base` on
        self.base = 0
        self._sealed: Sealed = ()  # the earlier ones, shared with forks until they are needed
        self.cursor = 0  # the next lexeme to read
        # The offsets in the turn of the lexeme being read.
        self.start = 0
        self.end = 0

    def copy(self) -> Tape:
        if len(self.lexemes) > MOST_COPIED:
            self._sealed = (*self._sealed, self.lexemes[:-_KEPT_AT_HAND])
            self.base += len(self.lexemes) - _KEPT_AT_HAND
            del self.lexemes[:-_KEPT_AT_HAND]
        twin: Tape = Tape()
        twin.lexemes.extend(self.lexemes)
        twin.base, twin._sealed = self.base, self._sealed
        twin.cursor, twin.start, twin.end = self.cursor, self.start, self.end
        return twin

    def __len__(self) -> int:
        return self.base + len(self.lexemes)

    def at(self, index: int) -> str | Tag:
        if index < self.base:
            self._unseal()
        return self.lexemes[index - self.base]

    def _unseal(self) -> None:
        self.lexemes[:0] = unseal(self._sealed)
        self.base, self._sealed = 0, ()

    def index(self) -> int:
        """The index of the lexeme being read."""
        return self.cursor - 1

    def tag(self, index: int) -> Tag:
        lexeme = self.at(index) if self.base else self.lexemes[index]
        assert isinstance(lexeme, Tag)
        return lexeme

    def source(self, start: int, end: int) -> str:
        if start < self.base:
            self._unseal()
        lexemes: list[Any] = self.lexemes[start - self.base : end - self.base]
        try:
            return "".join(lexemes)  # usually all text, and then nothing is quicker
        except TypeError:
            return "".join([each if isinstance(each, str) else each.source() for each in lexemes])

    def after_last_tag(self) -> int:
        """The index at which the text before the current lexeme begins."""
        index = self.cursor - 1
        while index > 0 and isinstance(self.at(index - 1), str):
            index -= 1
        return index

    def follows_words(self) -> bool:
        """Whether there is more than whitespace between the last tag and the current lexeme."""
        for index in range(self.cursor - 2, -1, -1):
            lexeme = self.at(index)
            if isinstance(lexeme, Tag) or not lexeme.isspace():
                return isinstance(lexeme, str)
        return False

    def next_tag(self, index: int) -> int:
        """The index of the first tag after `index`, or else of the last lexeme."""
        last = len(self) - 1
        index += 1
        while index < last and isinstance(self.at(index), str):
            index += 1
        return min(index, last)

    def tag_after(self, index: int) -> Tag | None:
        """The tag that follows the lexeme at `index` with only whitespace between."""
        for later in range(index + 1, len(self)):
            lexeme = self.at(later)
            if isinstance(lexeme, Tag):
                return lexeme
            if not lexeme.isspace():
                break
        return None

    def text_before(self, index: int, length: int) -> str:
        """Up to `length` characters of what stands before the lexeme at `index`."""
        text = ""
        while index > 0 and len(text) < length:
            index -= 1
            text = self.source(index, index + 1)[-length:] + text
        return text[-length:]

    def seek(self, index: int, offset: int) -> str:
        """Go to an offset past `index`, which follows a tag. Return the rest of its lexeme."""
        self.rewind(index)
        source = ""
        while self.end < offset:
            source = self.source(self.cursor, self.cursor + 1)
            self.cursor += 1
            self.start, self.end = self.end, self.end + len(source)
        return source[offset - self.start :]

    def gap(self, tag: Tag) -> str:
        """The whitespace since the last tag, or only the line breaks if there is other text."""
        if self.cursor < 2 or not isinstance(self.at(self.cursor - 2), str):
            return tag.lead
        text = self.source(self.after_last_tag(), self.cursor - 1)
        return text + tag.lead if text.isspace() else tag.lead

    def reread(self) -> None:
        self.cursor -= 1
        self.end = self.start

    def rewind(self, index: int) -> None:
        """Go back to a tag, to what follows a tag, or to the current lexeme."""
        before = self.at(index - 1) if index else ""
        self.end = self.start if isinstance(before, str) else before.end
        self.cursor = index

    def clear(self) -> None:
        self.lexemes.clear()
        self.cursor = self.base = 0
        self._sealed = ()

    def clear_to_last_tag(self) -> None:
        """Keep only the last lexeme, if it is a tag: the next gap is measured from it."""
        if isinstance(self.lexemes[-1], Tag):
            del self.lexemes[:-1]
            self.cursor, self.base, self._sealed = 1, 0, ()
