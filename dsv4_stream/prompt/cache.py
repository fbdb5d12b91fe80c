"""The ids of texts that were tokenized before, since an agent's request repeats its last one."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any, Final, final

_ENTRY_OVERHEAD: Final = 100  # bytes, for its slot in a dict

Ids = tuple[int, ...]
Tokenize = Callable[[list[str]], list[Ids]]


@final
class IdCache:
    """Holds at most `size` bytes, in two generations. Any number of threads can share it.

    When the young generation is full it becomes the old one, and the old one is forgotten.
    A text that is found among the old moves back, so what is in use stays, and a hit
    among the young costs one look-up and no lock.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._young: dict[str, Ids] = {}
        self._old: dict[str, Ids] = {}
        self._young_size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return IdCache, (self.size,)

    def find(self, segments: list[Any], controls: dict[str, Ids], tokenize: Tokenize) -> list[Ids]:
        """The ids of each segment. Those that are missing come from one call of `tokenize`."""
        young = self._young
        found: list[Any] = []
        misses: dict[int, str] = {}
        for text, is_control in segments:
            ids = controls[text] if is_control else young.get(text)
            if ids is None:
                misses[len(found)] = text
            found.append(ids)
        if misses:
            fresh = self._fetch(list(misses.values()), tokenize)
            for index, text in misses.items():
                found[index] = fresh[text]
        return found

    def _fetch(self, texts: list[str], tokenize: Tokenize) -> dict[str, Ids]:
        old = self._old
        fresh = {text: old[text] for text in texts if text in old}
        if missing := [text for text in dict.fromkeys(texts) if text not in fresh]:
            fresh.update(zip(missing, tokenize(missing), strict=True))
        if self.size:
            self._keep(fresh)
        return fresh

    def _keep(self, entries: dict[str, Ids]) -> None:
        room = self.size // 2
        with self._lock:
            for text, ids in entries.items():
                size = sys.getsizeof(text) + sys.getsizeof(ids) + _ENTRY_OVERHEAD
                if size > room or text in self._young:
                    continue
                if self._young_size + size > room:
                    self._old, self._young, self._young_size = self._young, {}, 0
                self._young[text] = ids
                self._young_size += size


def join_ids(parts: list[Ids]) -> list[int]:
    ids: list[int] = []
    for part in parts:
        ids.extend(part)
    return ids
