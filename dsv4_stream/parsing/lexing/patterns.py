"""What may be markup in prose, however it is spelt. Recovery says what it means."""

import re
from collections.abc import Iterable
from typing import Final

import regex

from dsv4_stream.format.dialects import DIALECTS, DSML
from dsv4_stream.parsing.lexing.tags import CONTROL_TAGS
from dsv4_stream.parsing.typed import TYPED_BAR


def any_of(texts: Iterable[str]) -> str:
    """A pattern for any of `texts`, the longest first."""
    ordered = sorted(set(texts), key=lambda text: (-len(text), text))
    return f"(?:{'|'.join(map(re.escape, ordered))})"


FOREIGN_WORD: Final = "tool_call"  # other models put a call in this tag
WORD: Final = any_of(
    name.removeprefix(DSML).strip()
    for each in DIALECTS.values()
    for name in (*each.tags.names, FOREIGN_WORD)
)

_BAR: Final = "[|｜‖]"
_GAP: Final = " {0,2}"
# The model's own marker, perhaps with its bars doubled; and that or anything that looks like it.
REAL_MARKER: Final = f"｜?{DSML}｜?"
MARKER: Final = (
    f"(?:{REAL_MARKER}"
    f"|{_GAP}(?:{_BAR}{_GAP}){{1,2}}DSML(?!{TYPED_BAR})(?:{_GAP}{_BAR}){{0,2}}"
    f"|{_GAP}DSML(?:{_GAP}{_BAR}){{1,2}})"
)

# A tag ends at its `>`, and holds neither a line break nor a second `<`.
PROSE_TAG: Final = regex.compile(
    rf"{any_of(CONTROL_TAGS)}"
    rf"|</?(?:{MARKER}| ?(?:r:)?{WORD}\b)[^<>\r\n]*>?"
    rf"|{REAL_MARKER}"
)


def has_marker(tag: str) -> bool:
    """The model's own, or a look-alike."""
    return "DSML" in tag


def looks_like_wrapper(tag: str) -> bool:
    """Whether it has the model's own marker, and opens something that has no name."""
    return tag.startswith(("<" + DSML, "<｜" + DSML)) and "name" not in tag
