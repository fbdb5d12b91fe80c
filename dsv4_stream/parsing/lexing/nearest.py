"""The tag that a wreck, a stretch of damaged markup, is nearest to.

A model slips by a token, which may be a bracket or a long word. So edits are counted
on an *outline*, with one symbol for each part of a tag and `?` for any other word:
`<§param name="city">` is `<§?n="N">`, one edit from an invoke.
"""

import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Final

import regex

from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.lexing.debris import begins_with_rest_of_opener
from dsv4_stream.parsing.lexing.reading import UNREADABLE
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.words import WORDS, any_of

LONGEST_WRECK: Final = 256  # a tag, with the longest name and the longest token in it

_SYMBOLS: Final = {
    **{character: character for character in '</>="'},
    **{word: kind.name[0] for word, kind in WORDS.items()},
    **{DSML: "§", "name": "n", "string": "s", "true": "b", "false": "b"},
}
_PART: Final = re.compile(f"({any_of(_SYMBOLS)})")
# Each tag's outline, and the most edits that leave it recognisable.
_OUTLINES: Final = {
    Kind.INVOKE: ('<§In="N">', 3),
    Kind.PARAMETER: ('<§Pn="N"s="b">', 3),
    Kind.INVOKE_END: ("</§I>", 2),
    Kind.WRAPPER_END: ("</§W>", 2),
}

_QUOTED_NAME: Final = re.compile(r'(?<!string)="([^"=<>\r\n]+)"')
_WHOLE_FLAG: Final = re.compile(r'string="(true|false)')
# A token of several signs never goes on into a letter, so a letter shows where a value begins.
_END_OF_SIGNS: Final = re.compile(r"""[^\w\s>]*["'”’]>(?=[^\W_])""")
_END_AT_FLAG: Final = re.compile(r'(?:string="([^"]*?))?(true|false)">')
_END_AT_QUOTE: Final = re.compile(r'(?:string=">|(?!">).)*">(?<!string=">)(?=[^\W_])', re.DOTALL)


def is_near(wreck: str, kind: Kind) -> bool:
    """Whether all of `wreck` is a few edits from the closer of this kind."""
    return _fits(_outline(wreck), kind)


def nearest_opener(
    wreck: str, kind: Kind, listed: Collection[str], allows: Callable[[str], bool]
) -> Tag | None:
    """The one invoke or parameter opener that `wreck` can be, with no edit to name or value.

    An invoke is all of `wreck`, and a parameter its start. A name that has kept both
    quotes is any that `allows` accepts. With one quote lost it must be `listed`.
    """
    quoted = _QUOTED_NAME.search(wreck)
    if quoted is not None:
        places = [quoted.span(1)] if allows(quoted[1]) else []
    else:
        places = [place for name in listed if name in wreck for place in _places(wreck, name)]
    if quoted and quoted[1] in listed and kind is Kind.PARAMETER and _ends_at(wreck, quoted.end()):
        return _read_without_flag(wreck, quoted)
    readings = [tag for start, end in places if (tag := _read(wreck, kind, start, end))]
    return readings[0] if len({(tag.name, tag.text) for tag in readings}) == 1 else None


def name_damage(tag: Tag) -> FaultKind:
    """The kind of fault of an opener that `nearest_opener` has read."""
    if tag.kind is Kind.INVOKE and ">" not in tag.text:
        return FaultKind.RUNAWAY_NAME
    if f'"{tag.name}" string' in tag.text and not tag.text.endswith(f'string="{tag.string}">'):
        return FaultKind.MISSING_STRING_ATTR
    outline = _outline(tag.text)
    return FaultKind.WRONG_TAG_WORD if outline.startswith('<§?n="') else FaultKind.DAMAGED_TAG


def _places(wreck: str, name: str) -> list[tuple[int, int]]:
    escaped = re.escape(name)
    return [found.span() for found in re.finditer(f'(?<="){escaped}|{escaped}(?=")', wreck)]


def _read(wreck: str, kind: Kind, name_start: int, name_end: int) -> Tag | None:
    end, flag = _end_of_parameter(wreck, name_end) if kind is Kind.PARAMETER else (len(wreck), "")
    outline = f"{_outline(wreck[:name_start])}N{_outline(wreck[name_end:end])}"
    if end < 0 or not _fits(outline, kind):
        return None
    tag = Tag(kind, wreck[:end], "")
    tag.name, tag.string = wreck[name_start:name_end], flag
    return tag


def _ends_at(wreck: str, position: int) -> bool:
    return wreck.startswith(">", position) and not begins_with_rest_of_opener(wreck[position + 1 :])


def _read_without_flag(wreck: str, quoted: re.Match[str]) -> Tag | None:
    if not _fits(_outline(wreck[: quoted.start(1)]) + 'N"s="b">', Kind.PARAMETER):
        return None
    tag = Tag(Kind.PARAMETER, wreck[: quoted.end() + 1], "")
    tag.name = quoted[1]
    return tag


def _end_of_parameter(wreck: str, position: int) -> tuple[int, str]:
    """Where the value begins, or -1 if that is in doubt; and the `string` attribute."""
    if _ends_at(wreck, position + 1):
        return -1, ""
    whole = _WHOLE_FLAG.search(wreck, position)
    ending = _END_AT_FLAG.search(wreck, position)
    if whole is not None and (ending is None or whole.start() <= ending.start()):
        if wreck.startswith('">', whole.end()):
            return whole.end() + 2, whole[1]
        signs = _END_OF_SIGNS.match(wreck, whole.end())
        return -1 if signs is None else signs.end(), whole[1]
    ending = ending or _END_AT_QUOTE.match(wreck, position)
    if ending is None:
        return -1, ""
    return ending.end(), ending[2] if ending.lastindex and not ending[1] else UNREADABLE


def _outline(text: str) -> str:
    parts = _PART.split(text)
    return "".join([_SYMBOLS.get(part) or "?" * len(part.split()) for part in parts])


def _fits(outline: str, kind: Kind) -> bool:
    expected, edits = _OUTLINES[kind]
    return abs(len(outline) - len(expected)) <= edits and bool(_fuzzy(kind).fullmatch(outline))


@cache
def _fuzzy(kind: Kind) -> regex.Pattern[str]:
    outline, edits = _OUTLINES[kind]
    return regex.compile(f"(?:{outline}){{e<={edits}}}")
