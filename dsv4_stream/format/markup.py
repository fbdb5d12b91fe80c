"""What may be a tag of a block however it is spelt, and what such a tag says that it is.

A tag is known by its word and its attributes, whatever stands in the marker's place. Its name has
no say in that.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import Final, NamedTuple

import regex

from dsv4_stream.format.dialects import CONTROL_TAGS, DIALECTS
from dsv4_stream.format.tags import CALLS, DSML, INVOKE, MARKER_WORD, PARAMETER


def any_of(texts: Iterable[str]) -> str:
    """A pattern for any of `texts`, the longest first."""
    ordered = sorted(set(texts), key=lambda text: (-len(text), text))
    return f"(?:{'|'.join(map(re.escape, ordered))})"


TYPED_BAR: Final = chr(0xDF5C)  # ends a marker that ordinary tokens spelt, which is no marker
JOINER: Final = "\u2060"  # invisible, and in no added token. A marker that holds it is only text
FOREIGN_WORD: Final = "tool_call"  # other models put a call in this tag
WORD: Final = any_of(
    name.removeprefix(DSML).strip()
    for each in DIALECTS.values()
    for name in (*each.tags.names, FOREIGN_WORD)
)

_BAR: Final = r"[|｜‖＼]"
_GAP: Final = " {0,2}"
# The model's own marker, perhaps with its bars doubled; and that or anything that looks like it.
REAL_MARKER: Final = f"｜?{DSML}｜?"
MARKER: Final = (
    f"(?:{REAL_MARKER}"
    f"|{_GAP}(?:{_BAR}{_GAP}){{1,2}}{MARKER_WORD}(?!{TYPED_BAR})(?:{_GAP}{_BAR}){{0,2}}"
    f"|{_GAP}(?<!{JOINER}){MARKER_WORD}(?:{_GAP}{_BAR}){{1,2}})"
)
# What a slip may leave in the marker's place: a few signs, or a token or two.
ANY_MARKER: Final = rf"(?:\n|[^\w\r\n]{{0,8}}?|[^<>\r\n{TYPED_BAR}{JOINER}]{{1,24}}?)"

# Patterns for correct tags, of any dialect.
WRAPPER_NAME: Final = rf"{DSML} ?\w*{CALLS}"
INVOKE_NAME: Final = f"{DSML} ?{INVOKE}"
PARAMETER_NAME: Final = f"{DSML} ?{PARAMETER}"

# A tag ends at its `>`, and holds neither a line break nor a second `<`.
_REST_OF_TAG: Final = r"[^<>\r\n]*>?"
PROSE_TAG: Final = regex.compile(
    rf"{any_of(CONTROL_TAGS)}"
    rf"|</?(?:{MARKER}| ?(?:r:)?{WORD}\b){_REST_OF_TAG}"
    rf"|(?<=\n)<{ANY_MARKER}(?:(?:{INVOKE}|{PARAMETER}) name={_REST_OF_TAG}|{WORD}>)"
    rf"|(?<=\n)<<{MARKER}{_REST_OF_TAG}"
    rf"|{REAL_MARKER}"
)


class Role(Enum):
    """What a tag is for."""

    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    FOREIGN = auto()  # another model's `<tool_call>`
    THINK = auto()
    HEADER = auto()  # of another turn, or EOS
    UNKNOWN = auto()  # a piece of a tag that has lost its word


# Each of a word's tokens is enough, since the others may be lost.
_WORDS_OF: Final = {
    Role.PARAMETER: re.compile("param"),
    Role.WRAPPER: re.compile("alls|tool"),
    Role.INVOKE: re.compile("inv|oke|function"),
}
_NAME: Final = re.compile(r"""name\s*=["' ]*([^"'<>]*)""")
_QUOTED_NAME: Final = re.compile(r"""(?<=\W)["'](\w[^"'<>]*)""")
_ANY_MARKER: Final = re.compile(MARKER)
_FADED_START: Final = re.compile(f"</?[｜＼]{{1,2}} ?{WORD}")
_OWN_START: Final = re.compile(f"<<?{REAL_MARKER}")


def role_of(head: str) -> Role:
    """By the part of a tag that comes before its name."""
    return next((role for role, word in _WORDS_OF.items() if word.search(head)), Role.UNKNOWN)


def has_marker(text: str) -> bool:
    """The model's own, in any spelling."""
    return MARKER_WORD in text and _ANY_MARKER.search(text) is not None


class Markup(NamedTuple):
    """What `PROSE_TAG` found, at a glance. Recovery reads the tags of a block more closely."""

    text: str
    role: Role
    name: str | None  # None if it has no such attribute
    is_closer: bool
    has_marker: bool
    has_own_marker: bool

    def opens_value(self) -> bool:
        is_empty = self.text.endswith("/>") and not self.has_own_marker
        is_opener = self.text.startswith("<") and not (self.is_closer or is_empty)
        return is_opener and self.role is Role.PARAMETER and self.name is not None

    def looks_like_wrapper(self) -> bool:
        """Whether it has the model's own marker, and opens something that has no name."""
        return (
            self.name is None
            and "name" not in self.text
            and _OWN_START.match(self.text) is not None
        )


def classify(tag: str) -> Markup:
    name = _NAME.search(tag) or _QUOTED_NAME.search(tag, 3)
    head, tail = (tag[: name.start()], tag[name.end() :]) if name else (tag, "")
    role = Role.PARAMETER if "string=" in head + tail else role_of(head)
    is_marked = has_marker(head) or _FADED_START.match(head) is not None
    is_closer = tag.startswith("</") and (is_marked or name is None)
    return Markup(tag, role, name[1] if name else None, is_closer, is_marked, DSML in head)
