"""Finding where tags begin, and whether the end of the input may still become one."""

import re
from itertools import groupby
from typing import Final

import regex

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.characters import Pairs
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.lexing.tags import Kind
from dsv4_stream.parsing.lexing.words import (
    FOREIGN_WORD,
    LITERAL_TAGS,
    MARKER,
    SPELLINGS,
    WORDS,
    any_of,
)

_LONGEST_HEAD: Final = 32
START_LENGTH: Final = 5


def _head(word_end: str) -> str:
    """What follows `<`, up to where it is sure to be a tag."""
    unmarked = f" ?(?:r:)?{any_of([*WORDS, FOREIGN_WORD])}{word_end}"
    return f"(?:/?(?:{MARKER}|{unmarked})|{any_of([text[1:] for text in LITERAL_TAGS])})"


def _split_head(word_end: str) -> str:
    return rf"/?{DSML}\r?\n ?{any_of(WORDS)}{word_end}"


# A wrapper that has lost its `<`, or a spare marker before one. Elsewhere a block has begun.
_WRAPPERS: Final = [name for name, kind in SPELLINGS.items() if kind is Kind.WRAPPER]
_HEADLESS: Final = f"{any_of(_WRAPPERS)}>|{DSML}(?=<?{DSML})"

# These are matched partially.
_GROWING: Final = regex.compile("<" + _head(r"\W"))
_GROWING_WRECK: Final = regex.compile(_HEADLESS + "|<" + _split_head(r"\W"))


def _may_grow(text: str) -> bool:
    match = _GROWING.match(text, partial=True)
    return match is not None and match.partial


def _list_starts(start: str, alphabet: set[str]) -> list[str]:
    longer = [start + each for each in alphabet] if len(start) < START_LENGTH else []
    return [start, *[s for text in longer if _may_grow(text) for s in _list_starts(text, alphabet)]]


# How a tag can begin. They spare most tags of HTML a match.
STARTS: Final = frozenset(_list_starts("<", set(_head(""))))


def _as_tree(texts: list[str]) -> str:
    """A pattern for texts of one length. Each choice has its own character, which is quick."""
    groups = groupby(sorted(filter(None, texts)), lambda text: text[0])
    choices = [re.escape(first) + _as_tree([t[1:] for t in group]) for first, group in groups]
    return "".join(choices) if len(choices) <= 1 else f"(?:{'|'.join(choices)})"


_WHOLE_STARTS: Final = [start for start in STARTS if len(start) == START_LENGTH]
_START: Final = re.compile(_as_tree(_WHOLE_STARTS))
_MIDDLES: Final = Pairs([start[2:4] for start in _WHOLE_STARTS])
_ENDS: Final = Pairs([start[3:5] for start in _WHOLE_STARTS])

# A tag ends at its `>`, and holds no second `<`, nor a line break after its head.
_REST: Final = r"(?:(?<=>)|[^<>\r\n]*>?)"
TAG: Final = re.compile("<" + _head(r"\b") + _REST)
TAG_OR_SPLIT_TAG: Final = re.compile("<(?:" + _split_head(r"\b") + "|" + _head(r"\b") + ")" + _REST)
HEADLESS: Final = re.compile(_HEADLESS)
MARKED: Final = re.compile(f"</?{MARKER}|{DSML}")


def next_start(text: str, position: int) -> int:
    """Where a tag may next begin, going by its first characters; or -1."""
    if not COMPILED:  # for Python a search is quicker than this loop
        found = _START.search(text, position)
        return -1 if found is None else found.start()
    start = text.find("<", position)
    while 0 <= start <= len(text) - START_LENGTH:
        if (
            _MIDDLES.may_be_at(text, start + 2)
            and _ENDS.may_be_at(text, start + 3)
            and text[start : start + START_LENGTH] in STARTS
        ):
            return start
        start = text.find("<", start + 1)
    return -1


def start_of_growing_head(text: str, with_wrecks: bool) -> int:
    """Where the end of `text` begins that is too short to be a tag, but may grow to."""
    floor = max(0, len(text) - _LONGEST_HEAD)
    start = text.rfind("<", floor)
    is_growing = start >= 0 and text[start : start + START_LENGTH] in STARTS
    if not is_growing or (len(text) - start > START_LENGTH and not _may_grow(text[start:])):
        start = len(text)
    if with_wrecks and not text.endswith(">") and text.find("｜", floor) >= 0:
        for match in _GROWING_WRECK.finditer(text, floor, partial=True):
            if match.partial:
                return min(start, match.start())
    return start
