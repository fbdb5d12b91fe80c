"""The ids of texts that were tokenized before, since an agent's request repeats its last one."""

import sys
import threading
from collections.abc import Callable
from typing import Any, Final, final

_ENTRY_OVERHEAD: Final = 100  # bytes, for its slot in a dict
_PAIR_SIZE: Final = sys.getsizeof(("", ""))

Ids = tuple[int, ...]
Tokenize = Callable[[list[str]], list[Ids]]
_Key = str | tuple[str, str]  # a text, or a salt and a text


@final
class IdCache:
    """Holds at most `size` bytes, in two generations. Any number of threads can share it.

    When the young generation is full it becomes the old one, and the old one is forgotten.
    A text that is found among the old moves back, so what is in use stays, and a hit
    among the young costs one look-up and no lock.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._young: dict[_Key, Ids] = {}
        self._old: dict[_Key, Ids] = {}
        self._young_size = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return IdCache, (self.size,)

    def find(
        self,
        segments: list[tuple[str, bool]],
        controls: dict[str, Ids],
        tokenize: Tokenize,
        salt: str | None = None,
    ) -> list[Ids]:
        """The ids of each segment. Those that are missing come from one call of `tokenize`.

        Only a text that was kept under the same `salt` is found.
        """
        young = self._young
        found: list[Any] = []
        misses: dict[int, str] = {}
        for text, is_control in segments:
            ids = controls[text] if is_control else young.get(_key(text, salt))
            if ids is None:
                misses[len(found)] = text
            found.append(ids)
        if misses:
            fresh = self._fetch(list(misses.values()), tokenize, salt)
            for index, text in misses.items():
                found[index] = fresh[text]
        return found

    def _fetch(self, texts: list[str], tokenize: Tokenize, salt: str | None) -> dict[str, Ids]:
        old = self._old
        fresh = {text: old[_key(text, salt)] for text in texts if _key(text, salt) in old}
        if missing := [text for text in dict.fromkeys(texts) if text not in fresh]:
            fresh.update(zip(missing, tokenize(missing), strict=True))
        if self.size:
            self._keep(fresh, salt)
        return fresh

    def _keep(self, entries: dict[str, Ids], salt: str | None) -> None:
        room = self.size // 2
        overhead = _ENTRY_OVERHEAD + (0 if salt is None else _PAIR_SIZE + sys.getsizeof(salt))
        with self._lock:
            for text, ids in entries.items():
                key, size = _key(text, salt), sys.getsizeof(text) + sys.getsizeof(ids) + overhead
                if size > room or key in self._young:
                    continue
                if self._young_size + size > room:
                    self._old, self._young, self._young_size = self._young, {}, 0
                self._young[key] = ids
                self._young_size += size


def _key(text: str, salt: str | None) -> _Key:
    return text if salt is None else (salt, text)


def join_ids(parts: list[Ids]) -> list[int]:
    ids: list[int] = []
    for part in parts:
        ids.extend(part)
    return ids
