"""A parser's view of its vocabulary."""

from __future__ import annotations

import operator
from typing import Any, final

from dsv4_stream.vocabulary import Vocabulary, find_vocabulary


@final
class TokenTable:
    """Looks tokens up. Copies and pickles of it refer to the vocabulary, and never hold it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._texts = vocabulary._ordinary_texts

    def __deepcopy__(self, memo: object) -> TokenTable:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self._vocabulary._fingerprint, self._vocabulary._path)

    def ordinary_text(self, token_id: object) -> str | None:
        """The text of a token, if it is whole characters and no control token."""
        if isinstance(token_id, int) and 0 <= token_id < len(self._texts):
            return self._texts[token_id]
        return None

    def look_up(self, token_id: Any) -> tuple[bytes, bool]:
        """The bytes of a token, and whether it is a control token."""
        index = operator.index(token_id)
        token = self._vocabulary._tokens.get(index)
        if token is None:
            raise ValueError(f"unknown token id {index}: is this the model's own tokenizer?")
        return token, index in self._vocabulary._control_ids


def _restore(fingerprint: str, path: str | None) -> TokenTable:
    return TokenTable(find_vocabulary(fingerprint, path))
