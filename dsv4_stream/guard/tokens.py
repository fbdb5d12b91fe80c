"""Finding tokens by their bytes. One index serves all the guards of a vocabulary."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from dsv4_stream.format.dialects import DSML, EOS
from dsv4_stream.format.tags import STRING_TAIL
from dsv4_stream.format.vocabulary import Vocabulary

# Ordinary tokens can spell these two, and must not. So each stands as a byte that UTF-8 never has.
_STAND_INS = {DSML.encode(): b"\xff", EOS.encode(): b"\xfe"}
_ENDS_A_NAME = re.compile(rb'["<>\r\n]')


def spell(text: str) -> bytes:
    spelt = text.encode(errors="replace")
    for control, stand_in in _STAND_INS.items():
        spelt = spelt.replace(control, stand_in)
    return spelt


def split_name(token: bytes) -> bytes | None:
    """The part of a token that belongs to a parameter's name. None if it cannot stand in one."""
    name, quote, rest = token.partition(b'"')
    is_fit = not _ENDS_A_NAME.search(name) and STRING_TAIL.encode().startswith(quote + rest)
    return name if is_fit else None


class TokenIndex:
    def __init__(self, vocabulary: Vocabulary) -> None:
        table = vocabulary.table
        ids = {token: each for each, token in table.tokens.items() if each not in table.control_ids}
        self._sorted = sorted(ids)
        inside = sorted((token for token in ids if not _ENDS_A_NAME.search(token)), key=len)
        self._inside_names = [ids[token] for token in inside]
        self._sizes = [len(token) for token in inside]
        self.gaps = set(range(len(table.texts))) - table.tokens.keys()  # ids that are no token
        self.longest = max(map(len, ids))
        self._name_ends = [
            (split_name(token), each) for token, each in ids.items() if b'"' in token
        ]
        self._ids = ids | {
            stand_in: vocabulary.control_id(control.decode())
            for control, stand_in in _STAND_INS.items()
        }

    def within(self, text: bytes) -> list[int]:
        """The tokens that `text` begins with."""
        starts = [text[:end] for end in range(1, min(len(text), self.longest) + 1)]
        return [self._ids[start] for start in starts if start in self._ids]

    def beyond(self, text: bytes) -> Iterator[tuple[int, bytes]]:
        """The tokens that begin with `text` and go on, each with what it has more."""
        for at in range(bisect_right(self._sorted, text), len(self._sorted)):
            token = self._sorted[at]
            if not token.startswith(text):
                break
            yield self._ids[token], token[len(text) :]

    def inside_names(self, room: int) -> list[int]:
        """The tokens of at most `room` bytes that a name may hold."""
        return self._inside_names[: bisect_right(self._sizes, room)]

    def name_ends(self, room: int) -> dict[frozenset[bytes], list[int]]:
        """The tokens that end a name, by what they add to it first: at most `room` bytes."""
        ends: dict[frozenset[bytes], list[int]] = {}
        for more, each in self._name_ends:
            if more is not None and len(more) <= room:
                ends.setdefault(frozenset([more]), []).append(each)
        return ends


_INDEXES: WeakKeyDictionary[Vocabulary, TokenIndex] = WeakKeyDictionary()


def index_of(vocabulary: Vocabulary) -> TokenIndex:
    if vocabulary not in _INDEXES:
        _INDEXES[vocabulary] = TokenIndex(vocabulary)
    return _INDEXES[vocabulary]
