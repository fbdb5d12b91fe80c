"""Reading one tag however it is spelt, and naming what is wrong with it."""

from __future__ import annotations

import re
from typing import Final

from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.words import (
    BAR,
    BARS,
    FOREIGN_WORD,
    LITERAL_TAGS,
    MARKER,
    SPELLINGS,
    WORDS,
    words_of,
)

UNREADABLE: Final = "?"  # a `string` attribute that was attempted

_HEAD: Final = re.compile(rf"<(/?)((?:({MARKER})(?:\r?\n)?)? *(?:r:)?([\w▁:.-]*){BAR}?)")
_QUOTE: Final = "[\"'“”‘’]"
_ATTRIBUTE: Final = re.compile(
    rf"""\s*(\w+)(?:\s*=\s*(?:"([^"]*)"(?=\s|\Z|\w+=)|{_QUOTE}?([\w.:|-]*){_QUOTE}?(?=\s|\Z))"""
    r"|(?=\s+\w+=))"
)
_TIDY_ATTRIBUTES: Final = re.compile(' name="([^"]+)"(?: string="(true|false)")?>')
_ODD_STRING_ATTRIBUTE: Final = re.compile(r"\sstring\b\S*\Z")
# Quotes that do not pair, or more after a whole `string` attribute, may belong to a value.
_UNSURE: Final = re.compile(
    r"""string="(?:true|false)(?!"\s*(?:name\b|\Z)|\|false"\Z)|string="(?![\w|]+")"""
)
_PAIRED_QUOTES: Final = re.compile(
    r"""(?:\s*\w+\s*=\s*(?:"[^"]+"|'[^']+'|“[^”]+”|‘[^’]+’|[\w.:|-]+(?!\S))|\s*\w+(?=\s))*"""
)

# What is left of a word in a closer that is misspelt.
_INVOKE_STEMS: Final = tuple([word[:3] for word in words_of(Kind.INVOKE)])
_PARAMETER_STEMS: Final = tuple([word[:5] for word in words_of(Kind.PARAMETER)])
_WRAPPER_STEMS: Final = tuple([word[-5:].removesuffix("s") for word in words_of(Kind.WRAPPER)])


def read_tag(text: str, overlong: bool) -> Tag | None:
    """The tag at the start of `text`, which runs to a `>`, a line break or the next `<`."""
    known = _TAGS_WITHOUT_ATTRIBUTES.get(text)
    if known is None:
        return _read_official_opener(text) or _read_any_spelling(text, overlong)
    tag = Tag(known.kind, text, known.spelling)
    tag.marked = known.spelling != ""
    return tag


def is_botched_closer(tag: Tag) -> bool:
    """Whether an opener may be a parameter's closer that has lost its slash."""
    head = _HEAD.match(tag.text) if tag.marked and not tag.name and not tag.is_closer() else None
    if head is None or tag.text[head.end() :] not in ("", ">"):
        return False
    return not head[4] or head[4].startswith(_PARAMETER_STEMS)


def spelling_fault(tag: Tag) -> FaultKind:
    """Name what is wrong with a tag that is not spelt as the dialect spells it."""
    marker = tag.text.lstrip("</")[: len(DSML) + 1]
    if not tag.marked:
        return FaultKind.MARKER_STRIPPED
    if "\n" in tag.text:
        return FaultKind.SPLIT_TAG
    if not marker.startswith(DSML) or marker[len(DSML) :] in tuple(BARS):
        return FaultKind.MARKER_VARIANT
    if tag.spelling in SPELLINGS and tag.text.endswith(">"):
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
        kind, string = Kind.PARAMETER, parts[3]
    elif len(parts) == 3:
        kind, string = Kind.INVOKE, ""
    else:
        return None
    spelling = _OFFICIAL_OPENERS.get(parts[0], "")
    if SPELLINGS.get(spelling) is not kind or parts[-1] != ">":
        return None
    tag = Tag(kind, text, spelling)
    tag.name, tag.string = parts[1], string
    return tag


def _read_any_spelling(text: str, overlong: bool) -> Tag | None:
    head = _HEAD.match(text)
    if head is None:
        return None
    slash, spelling, marker, word = head.groups("")
    rest = text[head.end() :]
    if not marker and word not in WORDS:
        is_foreign = spelling == FOREIGN_WORD and rest.endswith(">")
        return _read_foreign(text, rest) if is_foreign else None
    if slash:
        tag = _read_closer(text, spelling, word, rest)
    else:
        tag = _read_opener(text, spelling, word, rest, overlong)
    tag.marked = bool(marker)
    return tag if marker or tag.kind is not Kind.OPENER else None


def _read_foreign(text: str, rest: str) -> Tag:
    tag = Tag(Kind.FOREIGN, text, FOREIGN_WORD)
    tag.marked = False
    tag.name = _read_attributes(rest.removesuffix(">").rstrip()).get("name", "")
    return tag


def _read_closer(text: str, spelling: str, word: str, rest: str) -> Tag:
    kind = Kind.CLOSER
    if word.startswith(_INVOKE_STEMS):
        kind = Kind.INVOKE_END
    elif word.removesuffix("s").endswith(_WRAPPER_STEMS):
        kind = Kind.WRAPPER_END
    if rest == ">":
        return Tag(kind, text, spelling)
    # Without its `>` a closer ends at its word: the rest of the line may be prose.
    return Tag(kind, text if rest.endswith(">") else "</" + spelling, "")


def _read_opener(text: str, spelling: str, word: str, rest: str, overlong: bool) -> Tag:
    tag = Tag(Kind.OPENER, text, spelling)
    tag.self_closing = rest.endswith("/>")
    inside = rest.removesuffix("/>" if tag.self_closing else ">").rstrip()
    kind = WORDS.get(word)
    if kind is Kind.INVOKE:
        tag.kind = Kind.INVOKE
        attributes = _read_attributes(inside)
        if len(attributes) == 1 and not overlong:
            tag.name = attributes.get("name", "")
        tag.tidy = inside == f' name="{tag.name}"' and (tag.self_closing or rest == inside + ">")
        tag.sure = tag.name != "" and _PAIRED_QUOTES.fullmatch(inside) is not None
    elif kind is Kind.PARAMETER:
        if rest.endswith(">") and not tag.self_closing:
            tag.kind = Kind.PARAMETER
            tag.tidy = _TIDY_ATTRIBUTES.fullmatch(rest) is not None
            _read_parameter(tag, inside)
    elif not inside:
        tag.kind = Kind.WRAPPER
        tag.tidy = rest == ">"
    return tag


def _read_parameter(tag: Tag, inside: str) -> None:
    whole = _read_attributes(inside)
    attributes = whole or _read_attributes(_ODD_STRING_ATTRIBUTE.sub("", inside))
    tag.name = attributes.get("name", "")
    if len(whole) != 1:
        tag.string = attributes.get("string") or UNREADABLE
    tag.sure = bool(whole and _PAIRED_QUOTES.fullmatch(inside) and not _UNSURE.search(inside))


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


_OFFICIAL_OPENERS: Final = {f"<{spelling} name=": spelling for spelling in SPELLINGS}
_TAGS_WITHOUT_ATTRIBUTES: Final = {
    **{text: Tag(kind, text, "") for text, kind in LITERAL_TAGS.items()},
    **{
        text: tag
        for spelling in SPELLINGS
        for text in (f"<{spelling}>", f"</{spelling}>")
        if (tag := _read_any_spelling(text, False)) is not None and tag.is_readable()
    },
}
