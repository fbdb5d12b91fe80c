"""The ids of texts that were tokenized before, since an agent's request repeats its last one."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Final, final

_ENTRY_OVERHEAD: Final = 100  # bytes, for its slot in a dict and the header of its ids


@final
class IdCache:
    """Holds at most `size` bytes, in two generations. Any number of threads can share it.

    When the young generation is full it becomes the old one, and the old one is forgotten.
    A text that is found among the old moves back, so what is in use stays, and a hit
    among the young costs one look-up and no lock.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._young: dict[str, bytes] = {}
        self._old: dict[str, bytes] = {}
        self._young_size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return IdCache, (self.size,)

    def find(
        self, texts: list[str], tokenize: Callable[[list[str]], list[bytes]]
    ) -> dict[str, bytes]:
        """The packed ids of each text. Those that are missing come from one call of `tokenize`."""
        young, old = self._young, self._old
        found: dict[str, bytes] = {}
        fresh: dict[str, bytes] = {}
        missing: list[str] = []
        for text in dict.fromkeys(texts):
            if (ids := young.get(text)) is not None:
                found[text] = ids
            elif (ids := old.get(text)) is not None:
                fresh[text] = ids
            else:
                missing.append(text)
        if missing:
            fresh.update(zip(missing, tokenize(missing), strict=True))
        if fresh and self.size:
            self._keep(fresh)
        found.update(fresh)
        return found

    def _keep(self, entries: dict[str, bytes]) -> None:
        room = self.size // 2
        with self._lock:
            for text, ids in entries.items():
                size = sys.getsizeof(text) + len(ids) + _ENTRY_OVERHEAD
                if size > room or text in self._young:
                    continue
                if self._young_size + size > room:
                    self._old, self._young, self._young_size = self._young, {}, 0
                self._young[text] = ids
                self._young_size += size
