"""Finding where tags begin, and whether the end of the input may still become one."""

import re
from typing import Final

import regex

from dsv4_stream.dialects import DSML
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
START_LENGTH: Final = 4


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


# How a tag can begin. A look-up here spares most tags of HTML a match.
STARTS: Final = frozenset(_list_starts("<", set(_head(""))))


def _compile_search(head: str) -> re.Pattern[str]:
    """A tag ends at its `>`, and holds no second `<`, nor a line break after its head."""
    sieve = [{start[at] for start in STARTS if len(start) > at} for at in (1, 2, 3)]
    classes = "".join([f"[{re.escape(''.join(sorted(each)))}]" for each in sieve])
    return re.compile(rf"<(?={classes}){head}(?:(?<=>)|[^<>\r\n]*>?)")


TAG: Final = _compile_search(_head(r"\b"))
TAG_OR_SPLIT_TAG: Final = _compile_search("(?:" + _split_head(r"\b") + "|" + _head(r"\b") + ")")
HEADLESS: Final = re.compile(_HEADLESS)
MARKED: Final = re.compile(f"</?{MARKER}|{DSML}")


def start_of_growing_head(text: str, with_wrecks: bool) -> int:
    """Where the end of `text` begins that is too short to be a tag, but may grow to."""
    floor = max(0, len(text) - _LONGEST_HEAD)
    start = text.rfind("<", floor)
    is_growing = start >= 0 and text[start : start + START_LENGTH] in STARTS
    if not is_growing or (len(text) - start > START_LENGTH and not _may_grow(text[start:])):
        start = len(text)
    if with_wrecks and text.find("｜", floor) >= 0:
        for match in _GROWING_WRECK.finditer(text, floor, partial=True):
            if match.partial:
                return min(start, match.start())
    return start
