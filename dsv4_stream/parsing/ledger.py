"""A list and a text that only grow, and are cheap to copy however long they are."""

from __future__ import annotations

from typing import Any, Final, final

from dsv4_stream._support.mypyc import mypyc_attr

_MOST_COPIED: Final = 32  # items; more are sealed, and shared between the copies
_MOST_PIECES: Final = 512  # a token's own string takes far more memory than its characters
_FULL_PAGE: Final = 1 << 16


@final
@mypyc_attr(serializable=True)
class Ledger:
    def __init__(self) -> None:
        self._sealed: tuple[list[Any], ...] = ()
        self._recent: list[Any] = []

    def copy(self) -> Ledger:
        if len(self._recent) > _MOST_COPIED:
            self._sealed, self._recent = (*self._sealed, self._recent), []
        twin: Ledger = Ledger()
        twin._sealed = self._sealed
        twin._recent.extend(self._recent)
        return twin

    def add(self, item: object) -> None:
        self._recent.append(item)

    def items(self) -> list[Any]:
        return [item for part in self._sealed for item in part] + self._recent


@final
@mypyc_attr(serializable=True)
class TextLedger:
    def __init__(self) -> None:
        self._pages: tuple[str, ...] = ()
        self._recent: list[str] = []

    def copy(self) -> TextLedger:
        if len(self._recent) > _MOST_COPIED:
            self._seal()
        twin: TextLedger = TextLedger()
        twin._pages = self._pages
        twin._recent.extend(self._recent)
        return twin

    def add(self, text: str) -> None:
        if len(self._recent) >= _MOST_PIECES:
            self._seal()
        self._recent.append(text)

    def take(self) -> str:
        """All the text, which leaves the ledger empty."""
        text = "".join([*self._pages, *self._recent] if self._pages else self._recent)
        self._pages = ()
        self._recent.clear()
        return text

    def _seal(self) -> None:
        pages = self._pages
        if pages and len(pages[-1]) < _FULL_PAGE:
            self._recent.insert(0, pages[-1])
            pages = pages[:-1]
        self._pages, self._recent = (*pages, "".join(self._recent)), []
