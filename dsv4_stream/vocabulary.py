"""Token ids to bytes, and which ids are control tokens."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

# Pickled parsers name their vocabulary by fingerprint, and find it here.
_ALIVE: WeakSet[Vocabulary] = WeakSet()


class Vocabulary:
    """A table from token id to bytes. Build it once; any number of parsers can share it.

    `tokens` gives each id's bytes, as a mapping or in the order of the ids.
    `control_ids` are those of the added tokens, such as `</think>` and EOS.
    """

    def __init__(
        self, tokens: Mapping[int, bytes] | Iterable[bytes], control_ids: Iterable[int]
    ) -> None:
        self._tokens = dict(tokens) if isinstance(tokens, Mapping) else dict(enumerate(tokens))
        self._control_ids = frozenset(control_ids)
        if unknown := self._control_ids - self._tokens.keys():
            raise ValueError(f"control id {min(unknown)} is not among the tokens")
        # None where decoding takes more than a look-up: control tokens, parts of characters.
        self._ordinary_texts = [
            None if token_id in self._control_ids else _whole_text(self._tokens.get(token_id))
            for token_id in range(max(self._tokens, default=-1) + 1)
        ]
        self._path: str | None = None
        described = repr((sorted(self._tokens.items()), sorted(self._control_ids)))
        self._fingerprint = hashlib.sha256(described.encode()).hexdigest()
        _ALIVE.add(self)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Vocabulary:
        """Read the Hugging Face `tokenizer.json` of a byte-level BPE tokenizer."""
        try:
            vocabulary = vocabulary_from_json(json.loads(Path(path).read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"{path} is not the tokenizer.json of a byte-level BPE tokenizer"
            raise ValueError(f"{problem} ({type(error).__name__}: {error})") from error
        vocabulary._path = os.path.abspath(path)
        return vocabulary

    def __len__(self) -> int:
        return len(self._tokens)

    def __reduce__(self) -> tuple[object, ...]:
        return Vocabulary, (self._tokens, self._control_ids)


def vocabulary_from_json(tokenizer: Mapping[str, Any]) -> Vocabulary:
    # Byte-level BPE spells each unprintable byte with a character from U+0100 on.
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    unprintable = sorted(set(range(0x100)) - set(printable))
    to_latin_1 = {0x100 + index: byte for index, byte in enumerate(unprintable)}
    added = {token["id"]: token["content"].encode() for token in tokenizer["added_tokens"]}
    ordinary = {
        token_id: spelling.translate(to_latin_1).encode("latin-1")
        for spelling, token_id in tokenizer["model"]["vocab"].items()
        if token_id not in added
    }
    return Vocabulary(ordinary | added, added)


def find_vocabulary(fingerprint: str, path: str | None) -> Vocabulary:
    """The vocabulary that a pickled parser names: one in this process, else its file."""
    vocabulary = next((each for each in _ALIVE if each._fingerprint == fingerprint), None)
    if vocabulary is None and path is not None and os.path.exists(path):
        vocabulary = _read_and_keep(path)
    if vocabulary is None or vocabulary._fingerprint != fingerprint:
        raise ValueError("build this parser's Vocabulary in this process before unpickling it")
    return vocabulary


@functools.lru_cache(maxsize=4)
def _read_and_keep(path: str) -> Vocabulary:
    return Vocabulary.from_file(path)


def _whole_text(token: bytes | None) -> str | None:
    try:
        return None if token is None else token.decode()
    except UnicodeDecodeError:
        return None
