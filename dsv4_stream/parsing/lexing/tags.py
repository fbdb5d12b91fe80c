"""What a tag is, and how to read one however it is spelt."""

from __future__ import annotations

import re
from enum import IntEnum, auto
from typing import Final, final

from dsv4_stream import dialects
from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.dialects import DIALECTS, DSML
from dsv4_stream.events import FaultKind


class Kind(IntEnum):
    """The inputs of the state machine."""

    TEXT = auto()
    SPACE = auto()  # text that is all whitespace
    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    OPENER = auto()  # any other marked opener
    WRAPPER_END = auto()
    INVOKE_END = auto()
    CLOSER = auto()  # any other closer, a parameter's too
    THINK = auto()
    THINK_END = auto()
    ECHO = auto()  # BOS or the assistant header
    NEXT_TURN = auto()  # the user header or a tool result
    EOS = auto()
    STOP = auto()  # the end of input: the model stopped
    CUT = auto()  # the end of input: the model was cut off


@final
@mypyc_attr(serializable=True, acyclic=True)
class Tag:
    """One tag, with up to two line breaks before it."""

    # Set by the lexer. The offsets in the turn are of the lead, of the `<`, and of what follows.
    lead: str
    start: int
    offset: int
    end: int

    marked = True  # has a DSML marker, however spelt
    tidy = True  # attributes and brackets are as the format says
    name = ""  # empty if the tag is unreadable
    string = ""  # "true", "false", or empty if neither
    self_closing = False
    # Of a parameter, once the turn has stopped.
    unclosed = False  # it has no true closer
    partner = -1  # on the tape: the closer of any spelling that pairs with it

    def __init__(self, kind: Kind, text: str, spelling: str) -> None:
        self.kind = kind
        self.text = text
        # The marker and word as written. A closer has none if it is malformed in another way.
        self.spelling = spelling

    def source(self) -> str:
        return self.lead + self.text

    def is_real(self) -> bool:
        """Whether it holds the model's own marker, not a look-alike."""
        return self.marked and DSML in self.text


CONTROL_TAGS: Final = {
    dialects.THINK: Kind.THINK,
    dialects.THINK_END: Kind.THINK_END,
    dialects.BOS: Kind.ECHO,
    dialects.ASSISTANT: Kind.ECHO,
    dialects.USER: Kind.NEXT_TURN,
    dialects.EOS: Kind.EOS,
}
LITERAL_TAGS: Final = {
    **CONTROL_TAGS,
    dialects.TOOL_RESULT: Kind.NEXT_TURN,
    dialects.V32_RESULTS: Kind.NEXT_TURN,
}
UNMARKED_WORDS: Final = ("invoke", "parameter", "tool_calls", "function_calls", "calls")

BARS: Final = "|｜‖"
WIDEST_GAP: Final = 2  # spaces beside a bar
_BAR: Final = f"[{BARS}]"
_GAP: Final = f" {{0,{WIDEST_GAP}}}"
MARKER: Final = (
    f"{_GAP}(?:(?:{_BAR}{_GAP}){{1,2}}DSML(?:{_GAP}{_BAR}){{0,2}}|DSML(?:{_GAP}{_BAR}){{1,2}})"
)

_HEAD: Final = re.compile(rf"<(/?)(({MARKER})? *(?:r:)?([\w▁:.-]*){_BAR}?)")
_QUOTE: Final = "[\"'“”‘’]"
_ATTRIBUTE: Final = re.compile(
    rf"""\s*(\w+)\s*=\s*(?:"([^"]*)"(?=\s|\Z|\w+=)|{_QUOTE}?([\w.:-]*){_QUOTE}?(?=\s|\Z))"""
)
_ODD_STRING_ATTRIBUTE: Final = re.compile(r"\A\s+string\b\S*|\sstring\b\S*\Z")
_TIDY_ATTRIBUTES: Final = re.compile(' name="([^"]+)"(?: string="(true|false)")?>')

_OFFICIAL_SPELLINGS: Final = frozenset(
    name for known in DIALECTS.values() for name in (known.wrapper, known.invoke, known.parameter)
)


def read_tag(text: str, overlong: bool) -> Tag | None:
    """The tag at the start of `text`, which runs to a `>`, a line break or the next `<`."""
    known = _TAGS_WITHOUT_ATTRIBUTES.get(text)
    if known is not None:
        tag = Tag(known.kind, text, known.spelling)
        tag.marked = known.spelling != ""
        return tag
    return _read_official_opener(text) or _read_any_spelling(text, overlong)


def spelling_fault(tag: Tag) -> FaultKind:
    """Name what is wrong with a tag that is not spelt as the dialect spells it."""
    marker = tag.text.lstrip("</")[: len(DSML) + 1]
    if not tag.marked:
        return FaultKind.MARKER_STRIPPED
    if not marker.startswith(DSML) or marker[len(DSML) :] in ("|", "｜", "‖"):
        return FaultKind.MARKER_VARIANT
    if tag.spelling in _OFFICIAL_SPELLINGS and tag.text.endswith(">"):
        return FaultKind.MIXED_DIALECT
    if tag.kind is Kind.WRAPPER:
        return FaultKind.MISSPELT_WRAPPER
    return FaultKind.MISSPELT_CLOSER if tag.text.startswith("</") else FaultKind.MARKER_VARIANT


def syntax_fault(tag: Tag) -> FaultKind:
    """Name what is wrong with an opener after its word."""
    if tag.kind is Kind.WRAPPER:
        return FaultKind.MISSPELT_WRAPPER
    if not tag.text.endswith(">"):
        return FaultKind.RUNAWAY_NAME
    return FaultKind.ATTRIBUTE_SYNTAX if tag.name else FaultKind.UNREADABLE_CALL


def _read_official_opener(text: str) -> Tag | None:
    """A well-formed invoke or parameter opener: the common case, read cheaply."""
    parts = text.split('"')
    if len(parts) == 5 and parts[2] == " string=" and parts[3] in ("true", "false"):
        string = parts[3]
        known = _OFFICIAL_PARAMETERS.get(parts[0])
    else:
        string = ""
        known = _OFFICIAL_INVOKES.get(parts[0]) if len(parts) == 3 else None
    if known is None or parts[-1] != ">":
        return None
    tag = Tag(known.kind, text, known.spelling)
    tag.name = parts[1]
    tag.string = string
    return tag


def _read_any_spelling(text: str, overlong: bool) -> Tag | None:
    head = _HEAD.match(text)
    if head is None:
        return None
    slash, spelling, marker, word = head.groups("")
    if not marker and word not in UNMARKED_WORDS:
        return None
    rest = text[head.end() :]
    if slash:
        tag = _read_closer(text, spelling, word, rest)
    else:
        tag = _read_opener(text, spelling, word, rest, overlong)
    tag.marked = bool(marker)
    return tag if marker or tag.kind is not Kind.OPENER else None


def _read_closer(text: str, spelling: str, word: str, rest: str) -> Tag:
    kind = Kind.CLOSER
    if word.startswith("inv"):
        kind = Kind.INVOKE_END
    elif word.endswith(("call", "calls")):
        kind = Kind.WRAPPER_END
    if rest == ">":
        return Tag(kind, text, spelling)
    # Without its `>` a closer ends at its word: the rest of the line may be prose.
    return Tag(kind, text if rest.endswith(">") else "</" + spelling, "")


def _read_opener(text: str, spelling: str, word: str, rest: str, overlong: bool) -> Tag:
    tag = Tag(Kind.OPENER, text, spelling)
    tag.self_closing = rest.endswith("/>")
    inside = rest.removesuffix("/>" if tag.self_closing else ">").rstrip()
    if word == "invoke":
        tag.kind = Kind.INVOKE
        attributes = _read_attributes(inside)
        if len(attributes) == 1 and not overlong:
            tag.name = attributes.get("name", "")
        tag.tidy = inside == f' name="{tag.name}"' and (tag.self_closing or rest == inside + ">")
    elif word == "parameter":
        if rest.endswith(">") and not tag.self_closing:
            tag.kind = Kind.PARAMETER
            tag.tidy = _TIDY_ATTRIBUTES.fullmatch(rest) is not None
            attributes = _read_attributes(inside) or _read_attributes(
                _ODD_STRING_ATTRIBUTE.sub("", inside)
            )
            tag.name = attributes.get("name", "")
            string = attributes.get("string", "").lower()
            tag.string = string if string in ("true", "false") else ""
    elif not inside:
        tag.kind = Kind.WRAPPER
        tag.tidy = rest == ">"
    return tag


def _read_attributes(text: str) -> dict[str, str]:
    """All the attributes, or none if one is repeated or anything else stands among them."""
    attributes: dict[str, str] = {}
    position = 0
    while position < len(text):
        attribute = _ATTRIBUTE.match(text, position)
        if attribute is None or attribute[1] in attributes:
            return {}
        attributes[attribute[1]] = attribute[2] or attribute[3] or ""
        position = attribute.end()
    return attributes


def _read_all(texts: list[str]) -> dict[str, Tag]:
    return {text: tag for text in texts if (tag := _read_any_spelling(text, False)) is not None}


_TAGS_WITHOUT_ATTRIBUTES: Final = {
    **{text: Tag(kind, text, "") for text, kind in LITERAL_TAGS.items()},
    **_read_all([f"<{known.wrapper}>" for known in DIALECTS.values()]),
    **_read_all([f"</{spelling}>" for spelling in _OFFICIAL_SPELLINGS]),
}
_OFFICIAL_INVOKES: Final = {
    f"<{known.invoke} name=": Tag(Kind.INVOKE, "", known.invoke) for known in DIALECTS.values()
}
_OFFICIAL_PARAMETERS: Final = {
    f"<{known.parameter} name=": Tag(Kind.PARAMETER, "", known.parameter)
    for known in DIALECTS.values()
}
