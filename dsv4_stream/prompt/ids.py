"""Segments to token ids, so that no text that a user typed becomes a control token."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dsv4_stream.segments import Segment


class PromptTokenizer:
    """Tokenizes prompts. Needs the `tokenizers` package, 0.23 or 1.0. Build it once.

    `tokenizer` is the path of a `tokenizer.json`, a `tokenizers.Tokenizer`, or a
    tokenizer of `transformers`. It is not changed.
    """

    def __init__(self, tokenizer: Any) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise ImportError("prompt ids need: pip install 'dsv4-stream[tokenizers]'") from error

        try:
            if isinstance(tokenizer, (str, os.PathLike)):
                described = json.loads(Path(tokenizer).read_bytes())
            else:
                described = json.loads(getattr(tokenizer, "backend_tokenizer", tokenizer).to_str())
            self._control_ids = {each["content"]: each["id"] for each in described["added_tokens"]}
            # Most markers are not flagged special, so only removing them keeps them out of text.
            described.update(added_tokens=[], padding=None, truncation=None)
            plain: Any = Tokenizer.from_str(json.dumps(described))
        except OSError:
            raise
        except Exception as error:  # tokenizers 0.23 raises nothing narrower
            problem = f"{type(error).__name__}: {error}"
            raise ValueError(f"not a Hugging Face tokenizer.json ({problem})") from error
        self._plain = plain.compile() if hasattr(plain, "compile") else plain

    def encode(self, segments: Iterable[Segment]) -> list[int]:
        """The ids of what `encode_segments` returned."""
        if isinstance(segments, str):
            raise TypeError(
                "pass the result of encode_segments: a str cannot tell text from markers"
            )
        ids: list[int] = []
        for text, is_control in segments:
            if not is_control:
                ids.extend(self._plain.encode(text, add_special_tokens=False).ids)
            elif text in self._control_ids:
                ids.append(self._control_ids[text])
            else:
                raise ValueError(f"the tokenizer has no token {text}: is it for this dialect?")
        return ids
