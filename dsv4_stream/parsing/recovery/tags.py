"""Reading one tag of a block, however it is damaged.

A damaged tag is known by what it must carry, which is an opener's name and the end of a
parameter's opener. All else in it may be wrong, as long as it is only the format's own words,
signs, and a stray word or two.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DIALECTS, DSML
from dsv4_stream.parsing.lexing.patterns import FOREIGN_WORD, MARKER, WORD, any_of
from dsv4_stream.parsing.lexing.tags import CONTROL_TAGS
from dsv4_stream.parsing.recovery.findings import Note, Source
from dsv4_stream.parsing.rules import Rules


class Part(Enum):
    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    FOREIGN = auto()  # another model's `<tool_call>`
    CONTROL = auto()  # a think tag, a header or EOS
    UNKNOWN = auto()  # a piece of a tag that has lost its word


class Tag(NamedTuple):
    part: Part
    start: int
    end: int
    fault: FaultKind | None = None
    is_closer: bool = False
    name: str = ""
    flag: str = ""  # the `string` attribute: "true", "false", DAMAGED_FLAG, or "" if it has none
    is_unreadable: bool = False  # an opener whose name, or whose end, is lost

    def opens(self, part: Part) -> bool:
        return self.part is part and (self.name != "" or self.is_unreadable)

    def is_bare(self) -> bool:
        """Whether it is markup that carries nothing: a closer, a wrapper or a scrap."""
        return not (self.name or self.is_unreadable) and self.part is not Part.CONTROL

    def notes(self) -> list[Note]:
        return [] if self.fault is None else [Note(self.fault, self.start, self.end)]


DAMAGED_FLAG = "?"

_PARTS = {
    spelling: part
    for each in DIALECTS.values()
    for spelling, part in zip((each.wrapper, each.invoke, each.parameter), Part, strict=False)
}
_EXACT = re.compile(
    rf'<(/?)({any_of(_PARTS)})(?: name="([^"<>\r\n]+)"(?: string="(true|false)")?)?>'
)
_CONTROL = re.compile(any_of(CONTROL_TAGS))
_FOREIGN = re.compile(rf'<(/?){FOREIGN_WORD}(?: (?:[^<>\n]*?\bname="([^"<>\n]+)")?[^<>\n]*)?>')

# Damage can split a tag. A piece runs to a `>`, a line break or the next `<`.
_PIECE = re.compile(rf"(?:</?{MARKER}(?:\r?\n|>)(?= ?{WORD})|<)?[^<>\r\n]*>?")
_HEAD = re.compile(rf"<([/\\]?)({MARKER})?(\r?\n)? *((?:r:)?\w*)")
_FRESH_START = re.compile(rf"\s*(?:</?{WORD}|<?[^<>\n]*{MARKER})")
_JSON_OBJECT = re.compile(r'\{\s*["}]')
_OWN_WORDS = re.compile(
    rf"{MARKER}|param(?:eter)?|inv|oke|function|tool|_c\b|calls?|alls|name|string|true|false|\br:"
)
_STRAY_WORD = re.compile(r"[^\W_]+")
_LONGEST_STRAY_TEXT = 32
_SIGN_OF_MARKUP = re.compile(rf"[<>]|{MARKER}")
_SIGN_OF_AN_OPENER = re.compile(r'(?:name|string)\s*=|(?:true|false)"')
_WORDS_OF = {
    Part.PARAMETER: re.compile("param"),
    Part.WRAPPER: re.compile("alls|tool"),
    Part.INVOKE: re.compile("inv|oke|function"),
}

_QUOTES = "\"'“”‘’"
_Q = f"[{_QUOTES}]"
_NAME = re.compile(rf"name\s*=\s*(?:{_Q}([^{_QUOTES}<>=\n]+){_Q}|([\w.:-]+)(?=[\s>/]))")
_QUOTED_WORD = re.compile(rf"(?<!string=){_Q}(?!(?:true|false){_Q})([^{_QUOTES}<>=\s]+){_Q}")
_FLAG = re.compile(rf"string\s*=\s*{_Q}?(true|false)")
# The ways in which a parameter's opener can end, from the name on. The first that fits counts.
_NO_FLAG = "(?:(?!true|false).)"
_TAIL_WITH_FLAG = re.compile(
    rf"(?P<gap>{_NO_FLAG}{{0,40}})(?P<flag>(?:true|false)(?:\|?(?:true|false))?)"
    rf"(?:{_Q}+ ?|(?<==true)|(?<=[=|]false))>",
    re.DOTALL,
)
_GAP_IN_ONE_TAG = re.compile(r'(?:.*>(?: string)?=?"?|[^>]*)', re.DOTALL)
_TAIL_WITH_OTHER_WORD = re.compile(
    r'(?:(?!true|false)[^>]){0,24}?=["\'](?:\W{0,3}?|(?:(?!true|false)[^"]){0,24})["\']>'
)
_PLAIN_END = re.compile(rf"{_Q}? ?/?>")


def read_tag(source: Source, start: int, tool: str = "") -> Tag | None:
    """The tag at `start`, in a call of `tool` if any. None if what stands there is text."""
    text, limit = source.text, start + source.rules.max_tag
    if found := _CONTROL.match(text, start):
        return Tag(Part.CONTROL, start, found.end(), FaultKind.THINK_TAGS)
    if found := _FOREIGN.match(text, start, limit):
        fault = FaultKind.FOREIGN_CALL
        return Tag(Part.FOREIGN, start, found.end(), fault, bool(found[1]), found[2] or "")
    return _read_exact(source, start) or _read_damaged(source, start, tool)


def is_only_markup(text: str, stray_words: int = 2) -> bool:
    words = _STRAY_WORD.findall(_OWN_WORDS.sub(" ", text))
    is_short = len(words) <= stray_words and len("".join(words)) <= _LONGEST_STRAY_TEXT
    return is_short and '":' not in text  # that would be JSON


def first_fault(text: str, rules: Rules, is_in_invoke: bool) -> FaultKind:
    """For strict mode: what is wrong with `text`, where a line break and a tag were due."""
    source = Source(text, rules, "stop")
    tag = read_tag(source, source.skip_space(0))
    if tag is None:
        return FaultKind.JSON_BODY if text.lstrip().startswith("{") else FaultKind.UNREADABLE_CALL
    if tag.fault is not None or tag.start != 1 or text[0] != "\n":
        return tag.fault or FaultKind.LOOSE_LAYOUT
    return FaultKind.MISSING_CLOSER if is_in_invoke else FaultKind.STRAY_MARKUP


def _read_exact(source: Source, start: int) -> Tag | None:
    found = _EXACT.match(source.text, start, start + source.rules.max_tag)
    if found is None:
        return None
    slash, spelling, name, flag = found.groups("")
    part = _PARTS[spelling]
    wanted = (False, False) if slash else (part is not Part.WRAPPER, part is Part.PARAMETER)
    if (bool(name), bool(flag)) != wanted:
        return None
    fault = None if spelling in source.rules.spelling.words else FaultKind.MIXED_DIALECT
    return Tag(part, start, found.end(), fault, bool(slash), name, flag)


def _read_damaged(source: Source, start: int, tool: str) -> Tag | None:
    text, limit = source.text, start + source.rules.max_tag
    end = _end_of_piece(text, start, limit)
    if end == start or _JSON_OBJECT.match(text, start):
        return None
    opener = _read_opener(source, start, end, tool)
    # The name may be in the next piece, unless this one is whole or that one begins a tag.
    is_whole = text.startswith("</", start) and text.endswith(">", start, end)
    if opener is None and not is_whole and not _FRESH_START.match(text, end, limit):
        more = _end_of_piece(text, source.skip_space(end), limit)
        if _part_of(text[start:end]) is not Part.WRAPPER:
            opener = _read_opener(source, start, max(end, more), tool)
    if opener is not None:
        return opener
    tag = _read_nameless(text, start, end)
    return tag and _unless_merged(source, tag, text[start : tag.end], tool)


def _unless_merged(source: Source, tag: Tag, markup: str, tool: str) -> Tag:
    """A declared name among its stray words shows that a tag is what is left of several."""
    schema, tools = source.rules.schema(tool), source.rules.tools
    stray = _OWN_WORDS.sub(" ", markup)
    if schema is not None and any(key in stray for key in schema.names()):
        part = Part.PARAMETER
    elif tools is not None and any(name in stray for name in tools.names()):
        part = Part.PARAMETER if tag.part is Part.PARAMETER else Part.INVOKE
    else:
        return tag
    return Tag(part, tag.start, tag.end, FaultKind.UNREADABLE_CALL, is_unreadable=True)


def _end_of_piece(text: str, start: int, limit: int) -> int:
    piece = _PIECE.match(text, start, limit)
    return start if piece is None else piece.end()


def _part_of(markup: str) -> Part:
    return next((part for part, word in _WORDS_OF.items() if word.search(markup)), Part.UNKNOWN)


def _read_nameless(text: str, start: int, end: int) -> Tag | None:
    piece, head = text[start:end], _HEAD.match(text, start, end)
    is_closer = bool(head and head[1])
    if _SIGN_OF_AN_OPENER.search(piece) and (head or _part_of(piece) is not Part.UNKNOWN):
        is_parameter = re.search("param|string|true|false", piece)
        fault = FaultKind.UNREADABLE_CALL if piece.endswith(">") else FaultKind.RUNAWAY_NAME
        part = Part.PARAMETER if is_parameter else Part.INVOKE
        return Tag(part, start, end, fault, is_unreadable=True)
    if not (is_only_markup(piece) and _SIGN_OF_MARKUP.search(piece)):
        if head is None or not head[2]:
            return None
        piece, end = head[0], head.end()  # the rest of its line is prose
    part = _part_of(piece)
    if part is Part.PARAMETER and (not is_closer or piece.count("DSML") > 1):
        return Tag(part, start, end, FaultKind.BOTCHED_CLOSER, is_closer)
    usual = FaultKind.MISSPELT_WRAPPER if part is Part.WRAPPER else FaultKind.DAMAGED_TAG
    fault = _fault_of_head(piece) or (FaultKind.MISSPELT_CLOSER if is_closer else usual)
    if part is Part.PARAMETER and fault is FaultKind.MARKER_STRIPPED:
        fault = FaultKind.MISSPELT_CLOSER
    return Tag(part, start, end, fault, is_closer)


def _read_opener(source: Source, start: int, end: int, tool: str) -> Tag | None:
    text, rules = source.text, source.rules
    schema = rules.schema(tool)
    tools = [] if rules.tools is None else rules.tools.names()
    keys = [] if schema is None else schema.names()
    piece = text[start:end]
    has_flag = _FLAG.search(piece) is not None
    may_guess_key = schema is not None and not schema.is_open()
    guesses = keys * may_guess_key if has_flag or "param" in piece else tools
    span = _find_name(piece, guesses)
    if span is None:
        return None
    head, name, rest = piece[: span[0]], piece[span[0] : span[1]], piece[span[1] :]
    if not is_only_markup(head) or not (_SIGN_OF_MARKUP.search(piece) or "name" in head):
        return None
    part = _part_of(head)
    is_key = name in keys or (part is Part.PARAMETER and name not in tools)
    if has_flag or (is_key and part is not Part.INVOKE):
        tag = _read_parameter(source, start, head, name)
        return _unless_merged(source, tag, f"{head} {text[start + span[1] : tag.end]}", tool)
    if not is_only_markup(rest, 1) or re.search("result|output|response", head):
        return None
    if rest.endswith("/>"):
        fault = FaultKind.SELF_CLOSING_INVOKE
    elif not _PLAIN_END.fullmatch(rest):
        fault = FaultKind.RUNAWAY_NAME
    else:
        fault = _fault_of_opener(head, "invoke")
    return _unless_merged(source, Tag(Part.INVOKE, start, end, fault, name=name), head + rest, tool)


def _find_name(piece: str, declared: list[str]) -> tuple[int, int] | None:
    """A name that has lost one of its quotes must be the only declared one that fits."""
    found = _NAME.search(piece) or _QUOTED_WORD.search(piece)
    if found is not None:
        return found.span(found.lastindex or 0)
    fits = {
        name: piece.index(quoted) + quoted.index(name)
        for name in declared
        for quoted in (f'{name}"', f'"{name}')
        if name and quoted in piece
    }
    if len(fits) != 1:
        return None
    ((name, start),) = fits.items()
    return start, start + len(name)


def _read_parameter(source: Source, start: int, head: str, name: str) -> Tag:
    text, after_name = source.text, start + len(head) + len(name)
    flag, end = _read_tail(text, after_name)
    if before := _FLAG.search(head):
        flag = before[1]
    if end < 0 or ("param" in head and "inv" in head):
        end = _end_of_piece(text, after_name, start + source.rules.max_tag)
        return Tag(Part.PARAMETER, start, end, FaultKind.UNREADABLE_CALL, is_unreadable=True)
    fault = _fault_of_opener(head, "parameter")
    if fault is FaultKind.ATTRIBUTE_SYNTAX and flag not in ("true", "false"):
        fault = FaultKind.MISSING_STRING_ATTR
    return Tag(Part.PARAMETER, start, end, fault, name=name, flag=flag)


def _read_tail(text: str, start: int) -> tuple[str, int]:
    """The flag after a parameter's name, and where the value begins; -1 if that is unclear."""
    tail = _TAIL_WITH_FLAG.match(text, start)
    if (
        tail
        and "name=" not in tail["gap"]
        and is_only_markup(tail["gap"])
        and _GAP_IN_ONE_TAG.fullmatch(tail["gap"])
    ):
        return tail["flag"] if tail["flag"] in ("true", "false") else DAMAGED_FLAG, tail.end()
    tail = _TAIL_WITH_OTHER_WORD.match(text, start)
    if tail and is_only_markup(tail[0]):
        return DAMAGED_FLAG, tail.end()
    tail = _PLAIN_END.match(text, start)
    return "", tail.end() if tail and "/" not in tail[0] else -1


def _fault_of_head(markup: str) -> FaultKind | None:
    head = _HEAD.match(markup)
    if head is None or not re.fullmatch(WORD, head[4]):
        return None
    if head[3]:
        return FaultKind.SPLIT_TAG
    if head[2] != DSML:
        return FaultKind.MARKER_VARIANT if head[2] else FaultKind.MARKER_STRIPPED
    return None


def _fault_of_opener(before_name: str, word: str) -> FaultKind:
    head = _HEAD.match(before_name)
    if head is None or head[1] or not (head[2] or head[4] == word):
        return FaultKind.DAMAGED_TAG
    if head[4] != word:
        return FaultKind.WRONG_TAG_WORD if " name=" in before_name else FaultKind.DAMAGED_TAG
    return _fault_of_head(before_name) or FaultKind.ATTRIBUTE_SYNTAX
