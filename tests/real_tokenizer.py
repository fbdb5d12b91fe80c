"""DeepSeek's tokenizer, on `tokenizers` 1.0 or, as Python 3.10 and the engines have, 0.23."""

from functools import cache

from support import tokenizer_path
from tokenizers import Tokenizer


@cache
def _tokenizer():
    loaded = Tokenizer.from_file(str(tokenizer_path()))
    return loaded.compile() if hasattr(loaded, "compile") else loaded


def encode(text):
    return list(_tokenizer().encode(text, add_special_tokens=False).ids)


def decode(ids):
    return _tokenizer().decode(ids, skip_special_tokens=False)


def tokens_of(text):
    """The text that each token adds; empty inside a character."""
    tokens, pending = [], []
    for token_id in encode(text):
        pending.append(token_id)
        token = decode(pending)
        is_whole = not token.endswith("\ufffd")
        tokens.append(token if is_whole else "")
        pending = [] if is_whole else pending
    return tokens
