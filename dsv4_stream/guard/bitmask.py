"""Sets of ids as rows of an int32 matrix: id `n` is bit `n % 32` of word `n // 32`."""

import operator
import sys
from array import array
from collections.abc import Set, Sized
from functools import lru_cache
from typing import Any, Final, final

_BYTE_ORDERS: Final = ("", "@", "=", "<" if sys.byteorder == "little" else ">")
_INT32: Final = frozenset(order + code for order in _BYTE_ORDERS for code in "il")
_RUN: Final = 1 << 15  # words that are copied at once
_ONES: Final = memoryview(b"\xff" * 4 * _RUN).cast("I")
_ZEROS: Final = memoryview(bytes(4 * _RUN)).cast("I")
_MOST_SINGLE_WORDS: Final = 32  # it is quicker to copy a whole row than to write more


def fill_free(mask: Any, row: Any = 0, draft: Sized = ()) -> int:
    """What `MarkupGuard.fill_bitmask` does where the model is free, for a caller with no guard."""
    MaskRows(mask, row, len(draft) + 1, 1).free_the_rest()
    return len(draft)


def _open(mask: Any) -> tuple[Any, int, int]:
    """The words of a mask, its height and its width."""
    try:
        view: Any = memoryview(mask)
    except TypeError:
        raise TypeError(f"mask must be an int32 array or tensor, not {type(mask)}") from None
    if view.format not in _INT32 or view.itemsize != 4:
        raise TypeError(f"mask must hold int32, not {getattr(mask, 'dtype', view.format)}")
    if view.ndim != 2 or view.readonly or not (view.c_contiguous and view.nbytes):
        raise ValueError("mask must be writable, contiguous, not empty, and have two dimensions")
    return view.cast("B").cast("I"), view.shape[0], view.shape[1]


@lru_cache(maxsize=1)
def _open_tensor(tensor: Any, _address: int, _shape: object) -> Any:
    """A tensor has no buffer, and is slow to give one. An engine keeps passing the same one."""
    return _open(tensor.numpy())


@final
class MaskRows:
    """Some rows of a caller's mask, written once each, from the top down."""

    def __init__(self, mask: Any, row: Any, count: int, id_count: int) -> None:
        opened: tuple[Any, int, int] = (
            _open_tensor(mask, mask.data_ptr(), mask.shape)
            if hasattr(mask, "data_ptr")
            else _open(mask)
        )
        (self.words, height, self._width), first = opened, operator.index(row)
        if self._width * 32 < id_count:
            raise ValueError(f"mask has {self._width} columns, too few for {id_count} ids")
        if first < 0 or first + count > height:
            raise ValueError(f"mask has {height} rows, and needs {first} to {first + count - 1}")
        self._start = self._written = first * self._width
        self._end = self._start + count * self._width

    def clear(self, row: int) -> int:
        """Allow no id in this row, and all in those that were passed over. Give its first word."""
        start = self._start + row * self._width
        self._fill_up_to(start, _ONES)
        self._fill_up_to(start + self._width, _ZEROS)
        return start

    def free_the_rest(self) -> None:
        self._fill_up_to(self._end, _ONES)

    def allows(self, row: int, token_id: int) -> bool:
        word: int = self.words[self._start + row * self._width + (token_id >> 5)]
        return word >> (token_id & 31) & 1 == 1

    def _fill_up_to(self, end: int, source: Any) -> None:
        while self._written < end:
            size = min(_RUN, end - self._written)
            self.words[self._written : self._written + size] = source[:size]
            self._written += size


@final
class IdChoice:
    """The ids that may come next, whichever parameters a call has had.

    Those in `by_names` lead only to certain parameters, and are refused once all of them are given.
    """

    def __init__(self, always: list[int], by_names: dict[frozenset[Any], list[int]]) -> None:
        self._always = always
        self._by_names = list(by_names.items())
        words: dict[int, int] = {}
        for each in self.ids(frozenset()):
            words[each >> 5] = words.get(each >> 5, 0) | 1 << (each & 31)
        is_dense = len(words) > _MOST_SINGLE_WORDS
        self._words = [] if is_dense else list(words.items())
        self._row = array(
            "I", [words.get(at, 0) for at in range(max(words) + 1)] if is_dense else []
        )
        self.size = 8 * len(always) + 4 * len(self._row) + 128 * len(self._words)  # in bytes
        self.size += sum(400 + 64 * len(names) + 8 * len(ids) for names, ids in self._by_names)

    def ids(self, given: Set[Any]) -> list[int]:
        others = [each for names, ids in self._by_names if not given >= names for each in ids]
        return self._always + others

    def write(self, rows: MaskRows, row: int, given: Set[Any]) -> bool:
        """Write `ids` into a row. If there are none, it is left to be free, and this is false."""
        spent = [ids for names, ids in self._by_names if given >= names]
        if not self._always and len(spent) == len(self._by_names):
            return False
        words, start = rows.words, rows.clear(row)
        if self._row:
            words[start : start + len(self._row)] = self._row
        for at, word in self._words:
            words[start + at] = word
        for ids in spent:
            for each in ids:
                words[start + (each >> 5)] ^= 1 << (each & 31)
        return True
