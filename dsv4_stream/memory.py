"""The reasoning of recent turns with calls, for clients that do not send it back.

Without it the model would lose its plan at every step of a tool loop.
"""

import sys
import threading
from collections import OrderedDict
from typing import NamedTuple

DEFAULT_BYTES = 64 << 20
_BYTES_PER_ENTRY = 300


class Remembered(NamedTuple):
    reasoning: str
    field: str = ""  # of a Chat message, if a host sent it


class ReasoningMemory:
    """What was used longest ago goes first. Threads can share it."""

    def __init__(self, most_bytes: int = DEFAULT_BYTES) -> None:
        self._free = self._most = most_bytes
        self._kept: OrderedDict[str, Remembered] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, key: str, entry: Remembered) -> None:
        """`key` must be one that only the client which got the turn can give."""
        if _size(entry) > self._most:
            return
        with self._lock:
            self._free += _size(self._kept.pop(key)) if key in self._kept else 0
            self._kept[key] = entry
            self._free -= _size(entry)
            while self._free < 0:
                self._free += _size(self._kept.popitem(last=False)[1])

    def recall(self, key: str) -> Remembered | None:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)


def _size(entry: Remembered) -> int:
    return sys.getsizeof(entry.reasoning) + _BYTES_PER_ENTRY
