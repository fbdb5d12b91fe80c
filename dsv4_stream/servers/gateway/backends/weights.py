"""Telling a model's dialect, and finding its tokenizer, from what its backend lets us see.

A clue is the dialects that one fact leaves possible, the likeliest first. It may be empty.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsv4_stream.format.json_text import load_json

Clue = tuple[str, ...]

_V4: Clue = ("v4", "v4-0731")  # they differ only in the text of an effort
_SIZE = r"b|[kmt](?![a-z])"  # the 1 of `V4-1M` is no version
_GENERATION = re.compile(
    rf"(?<![a-z0-9])v(4[._p-]?1|3[._p-]?2|4)(?![0-9]|[.p][0-9]|{_SIZE})(?=([^/]*))"
)
_CHECKPOINT_DATE = re.compile(r"(?<![0-9])(?:2026)?((?:0[1-9]|1[0-2])[0-3][0-9])(?![0-9])")


def narrow(clues: Iterable[Clue]) -> Clue:
    """The surest clue comes first. One that contradicts those before it is passed over."""
    left: Clue = ()
    for clue in clues:
        left = tuple(dialect for dialect in left if dialect in clue) or left or clue
    return left


def clue_in_name(name: object) -> Clue:
    """Of a model, its path or its `model_type`."""
    found = _GENERATION.findall(str(name).lower())
    if not found:
        return ()
    generation, rest = found[-1]
    if generation != "4":
        return (f"v{generation[0]}.{generation[-1]}",)
    date = _CHECKPOINT_DATE.search(rest)
    return _V4 if date is None else ("v4-0731",) if date[1] >= "0731" else ("v4",)


def clues_in_folder(folder: Path) -> list[Clue]:
    clues: list[Clue] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        clues.append(clue_in_name(load_json((folder / "config.json").read_bytes())["model_type"]))
        encoder = (folder / "encoding" / "encoding_dsv4.py").read_bytes()
        clues.append(("v4-0731",) if b"REASONING_EFFORT_PROMPTS" in encoder else ("v4",))
    return clues
