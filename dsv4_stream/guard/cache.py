"""What the guards of a process remember, within a number of bytes."""

import threading
from collections import deque
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class SizedCache(Generic[_Value]):
    """Forgets its oldest entries first, so that a hit takes no lock. Threads can share it."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._entries: dict[object, _Value] = {}
        self._sizes: deque[tuple[object, int]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self.find = self._entries.get

    def keep(self, key: object, value: _Value, size: int) -> _Value:
        """Give `value` back, or the one that another thread has just kept."""
        with self._lock:
            if key in self._entries or size > self.most_bytes:
                return self._entries.get(key, value)
            self._entries[key] = value
            self._sizes.append((key, size))
            self._bytes += size
            while self._bytes > self.most_bytes:
                oldest, freed = self._sizes.popleft()
                del self._entries[oldest]
                self._bytes -= freed
        return value
