"""Asking whether a token holds any of a few characters: the question asked most often."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.mypyc import mypyc_attr

SECOND_CODES: Final = 64  # how many second characters `Pairs` tells apart


@final
@mypyc_attr(serializable=True)
class Characters:
    def __init__(self, characters: Iterable[str]) -> None:
        self.all = frozenset(characters)
        low_bytes = bytearray(256)
        for character in self.all:
            low_bytes[ord(character) & 255] = 1
        self._low_bytes = bytes(low_bytes)

    def may_be_at(self, text: str, index: int) -> bool:
        return self._low_bytes[ord(text[index]) & 255] != 0

    def is_in(self, text: str) -> bool:
        return (not COMPILED or self.may_be_in(text)) and not self.all.isdisjoint(text)

    def may_be_in(self, text: str) -> bool:
        """Never wrongly false. This loop beats the methods of `str` only if it is `COMPILED`."""
        low_bytes = self._low_bytes
        for index in range(len(text)):  # noqa: SIM110 - a generator would be compiled as one
            if low_bytes[ord(text[index]) & 255]:
                return True
        return False


@final
@mypyc_attr(serializable=True)
class Pairs:
    """A quick no for most pairs of characters, by a few bits of each."""

    def __init__(self, pairs: Iterable[str]) -> None:
        slots = bytearray(128 * SECOND_CODES)
        for pair in pairs:
            slots[_slot(pair, 0)] = 1
        self._slots = bytes(slots)

    def may_be_at(self, text: str, index: int) -> bool:
        return self._slots[_slot(text, index)] != 0


def _slot(text: str, index: int) -> int:
    return (ord(text[index]) & 127) * SECOND_CODES + (ord(text[index + 1]) & (SECOND_CODES - 1))


def is_uneventful(text: str) -> bool:
    """Whether nothing in it can begin a tag, a line or a span of code. Quick only if `COMPILED`."""
    for index in range(len(text)):
        code = ord(text[index])
        if code <= ord("\r") or code == ord("<") or code == ord("`") or code == ord("｜"):
            return False
    return True
