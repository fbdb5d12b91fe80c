"""Token ids to bytes, and which ids are control tokens."""

from __future__ import annotations

import functools
import hashlib
import json
import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsIndex
from weakref import WeakSet

from dsv4_stream.format.dialects import EOS, THINK_END


class TokenTable:
    """A vocabulary's contents. A pickle of it names them, and does not hold them."""

    def __init__(self, tokens: dict[int, bytes], control_ids: frozenset[int]) -> None:
        if unknown := control_ids - tokens.keys():
            raise ValueError(f"control id {min(unknown)} is not among the tokens")
        self.tokens = tokens
        self.control_ids = control_ids
        self.ids_of_controls = {tokens[token_id]: token_id for token_id in control_ids}
        # None where reading takes more than a look-up: control tokens, what may help to spell one,
        # and parts of characters.
        self.texts = [
            None if token_id in control_ids else _whole_text(tokens.get(token_id))
            for token_id in range(max(tokens, default=-1) + 1)
        ]
        self.path: str | None = None
        described = repr((sorted(tokens.items()), sorted(control_ids)))
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()
        _ALIVE.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        return _find_table, (self.fingerprint, self.path)

    @functools.cached_property
    def whole_texts(self) -> frozenset[str | None]:
        return frozenset(self.texts)

    def bytes_of(self, token_id: SupportsIndex) -> bytes:
        token = self.tokens.get(operator.index(token_id))
        if token is None:
            raise ValueError(f"unknown token id {token_id}: is this the model's own tokenizer?")
        return token


_ALIVE: WeakSet[TokenTable] = WeakSet()


class Vocabulary:
    """A table from token id to bytes. Build it once; any number of parsers can share it.

    Args:
        tokens: Each id's bytes, as a mapping or in the order of the ids.
        control_ids: Those of the added tokens, such as `</think>` and EOS.

    Raises:
        ValueError: If a control id is not among the tokens.
    """

    def __init__(
        self, tokens: Mapping[int, bytes] | Iterable[bytes], control_ids: Iterable[int]
    ) -> None:
        by_id = dict(tokens) if isinstance(tokens, Mapping) else dict(enumerate(tokens))
        self.table = TokenTable(by_id, frozenset(control_ids))  # internal

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Vocabulary:
        """Read the Hugging Face `tokenizer.json` of a byte-level BPE tokenizer.

        Raises:
            OSError: If the file at `path` cannot be read.
            ValueError: If it is something else.
        """
        try:
            vocabulary = _from_json(json.loads(Path(path).read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"{path} is not the tokenizer.json of a byte-level BPE tokenizer"
            raise ValueError(f"{problem} ({type(error).__name__}: {error})") from error
        vocabulary.table.path = os.path.abspath(path)
        return vocabulary

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> Vocabulary:
        """Give the vocabulary of a loaded tokenizer. It takes about a second, so keep the result.

        Args:
            tokenizer: A `PromptTokenizer`, or a tokenizer of `tokenizers` or `transformers`.

        Raises:
            ValueError: If it is none of those, or not byte-level BPE.
        """
        own = getattr(tokenizer, "vocabulary", None)
        if isinstance(own, Vocabulary):
            return own
        try:
            loaded = getattr(tokenizer, "backend_tokenizer", tokenizer)
            if hasattr(loaded, "to_str"):
                return _from_json(json.loads(loaded.to_str()))
            added = loaded.added_tokens.items()  # tokenizers 1.0, after `compile()`
            controls = {each: token.content for each, token in added}
            return vocabulary_from_spellings(loaded.get_vocab(), controls)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"this {type(tokenizer).__name__} is not a loaded byte-level BPE tokenizer"
            raise ValueError(f"{problem}; for a path, use Vocabulary.from_file") from error

    @property
    def eos_id(self) -> int:
        """The id that ends a turn."""
        return self.control_id(EOS)

    @property
    def think_end_id(self) -> int:
        """The id that ends the reasoning."""
        return self.control_id(THINK_END)

    def control_id(self, text: str) -> int:
        """Find the id of the control token that is spelt `text`, such as `"<think>"`.

        Raises:
            ValueError: If there is none.
        """
        token_id = self.table.ids_of_controls.get(text.encode())
        if token_id is None:
            raise ValueError(f"this vocabulary has no control token {text}")
        return token_id

    def decode(self, ids: Iterable[SupportsIndex]) -> str:
        """Give the text of `ids`, control tokens included. Part of a character becomes U+FFFD.

        Raises:
            ValueError: For an unknown id.
        """
        return b"".join(map(self.table.bytes_of, ids)).decode(errors="replace")

    def __len__(self) -> int:
        return len(self.table.tokens)

    def __reduce__(self) -> tuple[object, ...]:
        return Vocabulary, (self.table.tokens, self.table.control_ids)


def checked(vocabulary: object) -> Vocabulary:
    """What a caller passed as `vocabulary=`. A tokenizer is too slow to read for each parser."""
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"vocabulary must be a Vocabulary, not {type(vocabulary).__name__}: make one with "
            "Vocabulary.from_tokenizer(tokenizer) or Vocabulary.from_file(path), and keep it"
        )
    return vocabulary


def _from_json(tokenizer: Mapping[str, Any]) -> Vocabulary:
    controls = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    return vocabulary_from_spellings(tokenizer["model"]["vocab"], controls)


def vocabulary_from_spellings(ids: Mapping[str, int], controls: Mapping[int, str]) -> Vocabulary:
    # Byte-level BPE spells each unprintable byte with a character from U+0100 on.
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    unprintable = sorted(set(range(0x100)) - set(printable))
    to_latin_1 = {0x100 + index: byte for index, byte in enumerate(unprintable)}
    added = {token_id: text.encode() for token_id, text in controls.items()}
    ordinary = {
        token_id: spelling.translate(to_latin_1).encode("latin-1")
        for spelling, token_id in ids.items()
        if token_id not in added
    }
    return Vocabulary(ordinary | added, added)


def _find_table(fingerprint: str, path: str | None) -> TokenTable:
    """The table that a pickled parser names: one in this process, else that of its file."""
    table = next((each for each in _ALIVE if each.fingerprint == fingerprint), None)
    if table is None and path is not None and os.path.exists(path):
        table = _read_and_keep(path).table
    if table is None or table.fingerprint != fingerprint:
        raise ValueError("build this parser's Vocabulary in this process before unpickling it")
    return table


@functools.lru_cache(maxsize=4)
def _read_and_keep(path: str) -> Vocabulary:
    return Vocabulary.from_file(path)


def _whole_text(token: bytes | None) -> str | None:
    try:
        text = None if token is None else token.decode()
    except UnicodeDecodeError:
        return None
    return None if text is None or "｜" in text or "think>" in text else text
