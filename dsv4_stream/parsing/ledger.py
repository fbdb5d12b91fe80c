"""A list that only grows, and is cheap to copy however long it is."""

from __future__ import annotations

from typing import Any, Final, final

from dsv4_stream._support.mypyc import mypyc_attr

MOST_COPIED: Final = 32  # items; more are sealed, and shared between the copies

Sealed = tuple[list[Any], ...]


def unseal(sealed: Sealed) -> list[Any]:
    items: list[Any] = []
    for part in sealed:
        items.extend(part)
    return items


@final
@mypyc_attr(serializable=True)
class Ledger:
    def __init__(self, sealed: Sealed = ()) -> None:
        self._sealed = sealed
        self.recent: list[Any] = []  # append to this

    def copy(self) -> Ledger:
        if len(self.recent) > MOST_COPIED:
            self._sealed, self.recent = (*self._sealed, self.recent), []
        twin = Ledger(self._sealed)
        twin.recent.extend(self.recent)
        return twin

    def items(self) -> list[Any]:
        return unseal((*self._sealed, self.recent))
