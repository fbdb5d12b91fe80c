"""Reading one tag of a block, however it is damaged.

A damaged tag is known by what it must carry, which is an opener's name and the end of a
parameter's opener. All else in it may be wrong, as long as it is only the format's own words,
signs, and a stray word or two.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import CONTROL_TAGS, DIALECTS, DSML
from dsv4_stream.format.markup import FOREIGN_WORD, MARKER, WORD, Role, any_of, classify, role_of
from dsv4_stream.format.tags import INVOKE, JSON_TAIL, PARAMETER
from dsv4_stream.parsing.arguments.literals import end_of_delimited_json
from dsv4_stream.parsing.recovery.findings import Note, Source
from dsv4_stream.parsing.rules import ParserRules


class BlockTag(NamedTuple):
    role: Role
    start: int
    text: str
    fault: FaultKind | None = None
    is_closer: bool = False
    name: str = ""
    flag: str = ""  # the `string` attribute: "true", "false", DAMAGED_FLAG, or "" if it has none
    is_unreadable: bool = False  # an opener whose name, or whose end, is lost

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def is_bare(self) -> bool:
        """Whether it carries nothing, as a closer does."""
        return not (self.name or self.is_unreadable)

    def opens(self, role: Role) -> bool:
        return self.role is role and not self.is_bare()

    def is_wrapper(self) -> bool:
        return self.role is Role.WRAPPER or self.role is Role.FOREIGN

    def notes(self) -> list[Note]:
        return [] if self.fault is None else [Note(self.fault, self.start, self.end)]


DAMAGED_FLAG = "?"
RESULT_WORD = "(?:result|output|response|observation)"  # in the tag of one that is made up

_ROLES = {
    spelling: role
    for each in DIALECTS.values()
    for spelling, role in zip(each.tags.names, Role, strict=False)
}
_EXACT = re.compile(
    rf'<(/?)({any_of(_ROLES)})(?: name="([^"<>\r\n]+)"(?: string="(true|false)")?)?>'
)
_CONTROL = re.compile(any_of(CONTROL_TAGS))
_FOREIGN = re.compile(rf'<(/?){FOREIGN_WORD}(?: (?:[^<>\n]*?\bname="([^"<>\n]+)")?[^<>\n]*)?>')
_JSON_OBJECT = re.compile(r'\{\s*["}]')

# Damage can split a tag. A piece runs to a `>`, a line break or the next `<`.
_PIECE = re.compile(rf"(?:</?{MARKER}(?:\r?\n|>)(?= ?{WORD})|<)?[^<>\r\n]*>?")
_NEW_TAG = re.compile(rf"\s*(?:</?{WORD}|<?[^<>\n]*{MARKER})")
_HEAD = re.compile(rf"<(?P<slash>[/\\]?)(?P<marker>{MARKER})?(?P<gap>\r?\n)? *(?P<word>(?:r:)?\w*)")
# The tokens of the format's words are among them, since one of a word's tokens may be lost.
_OWN_WORDS = re.compile(
    rf"{MARKER}|param(?:eter)?|inv|oke|function|tool|_c\b|calls?|alls|name|string|true|false|\br:"
)
_STRAY_WORD = re.compile(r"[^\W_]+")
_LONGEST_STRAY_TEXT = 32
_SIGN_OF_MARKUP = re.compile(f"[<>]|{MARKER}")
_SIGN_OF_AN_OPENER = re.compile(
    rf'(?:name|string)\s*=|(?:true|false)"|\A<[^/]*{INVOKE}( name|.+\w")'
)

_QUOTES = "\"'“”‘’"
_QUOTE = f"[{_QUOTES}]"
_NAME = re.compile(rf"name\s*=\s*(?:{_QUOTE}([^{_QUOTES}<>=\n]+){_QUOTE}|([\w.:-]+)(?=[\s>/]))")
_QUOTED_WORD = re.compile(
    rf"(?<!string=){_QUOTE}(?!(?:true|false){_QUOTE})([^{_QUOTES}<>=\s]+){_QUOTE}"
)
_WORD_AFTER = re.compile(r'[^\s"<>=]*')
_WORD_BEFORE = re.compile(rf'(?:\A|[\s"<>=])(?:name|{INVOKE}|{PARAMETER}|{MARKER})*([^\s"<>=]*)\Z')
_PART_OF_A_TOOL = re.compile(r"\w")
# A tool takes no key but its own, so there a word of another script, or a lone sign, is a slip.
_PART_OF_A_KEY = re.compile("[a-zA-Z0-9]")
_REST_OF_NAME = re.compile(r'[^\n<]{0,64}\w"')
_FLAG = re.compile(rf"string\s*=\s*{_QUOTE}?(true|false)")

# The three ways in which a parameter's opener can end, from the name on.
_NO_FLAG = "(?!true|false)"
_TAIL_WITH_FLAG = re.compile(
    rf"(?P<gap>(?:{_NO_FLAG}.){{0,40}})(?P<flag>(?:true|false)(?:\|?(?:true|false))?)"
    rf"(?:[^\w\s<>]{{0,2}}{_QUOTE}+ ?|(?<==true)|(?<=[=|]false))>",
    re.DOTALL,
)
_TAIL_WITH_OTHER_WORD = re.compile(
    rf'(?:{_NO_FLAG}[^>]){{0,24}}?={_QUOTE}(?:\W{{0,3}}?|(?:{_NO_FLAG}[^"]){{0,24}}){_QUOTE}>'
)
_TAIL_BEFORE_JSON = re.compile(JSON_TAIL.rstrip('">') + r"[^\[{]{0,16}?(?=[\[{]|true|false)")
_PLAIN_TAIL = re.compile(f"{_QUOTE}? ?>")
_GAP_IN_ONE_TAG = re.compile(r'(?!.*name=)(?:.*>(?: string)?=?"?|[^>]*)', re.DOTALL)


def next_tag(source: Source, position: int, tool: str = "") -> BlockTag | None:
    """The tag after any whitespace, in a call of `tool` if any. None if text comes first."""
    text, start = source.text, source.skip_space(position)
    limit = start + source.rules.max_tag
    if found := _CONTROL.match(text, start):
        return BlockTag(
            Role.THINK if "think" in found[0] else Role.HEADER,
            start,
            found[0],
            FaultKind.THINK_TAGS,
        )
    if found := _FOREIGN.match(text, start, limit):
        slash, name = found.groups("")
        return BlockTag(Role.FOREIGN, start, found[0], FaultKind.FOREIGN_CALL, bool(slash), name)
    if found := _EXACT.match(text, start, limit):
        slash, spelling, name, flag = found.groups("")
        role = _ROLES[spelling]
        wanted = (False, False) if slash else (role is not Role.WRAPPER, role is Role.PARAMETER)
        if (bool(name), bool(flag)) == wanted:
            fault = None if spelling in source.rules.spelling.words else FaultKind.MIXED_DIALECT
            return BlockTag(role, start, found[0], fault, bool(slash), name, flag)
    return None if _JSON_OBJECT.match(text, start) else _read_damaged(source, start, tool)


def is_only_markup(text: str, stray_words: int = 2) -> bool:
    words = _STRAY_WORD.findall(_OWN_WORDS.sub(" ", text))
    is_short = len(words) <= stray_words and len("".join(words)) <= _LONGEST_STRAY_TEXT
    return is_short and '":' not in text  # that would be JSON


def first_fault(text: str, rules: ParserRules, is_in_invoke: bool) -> FaultKind:
    """For strict mode: what is wrong with `text`, where a line break and a tag were due."""
    tag = next_tag(Source(text, rules, "stop"), 0)
    if tag is None:
        return FaultKind.JSON_BODY if text.lstrip().startswith("{") else FaultKind.UNREADABLE_CALL
    if tag.fault is not None or text[: tag.start] != "\n":
        return tag.fault or FaultKind.LOOSE_LAYOUT
    return FaultKind.MISSING_CLOSER if is_in_invoke else FaultKind.STRAY_MARKUP


def _read_damaged(source: Source, start: int, tool: str) -> BlockTag | None:
    text, piece = source.text, _piece_at(source, start)
    end = start + len(piece)
    tag = _read_opener(source, start, piece, tool)
    is_whole = (piece.startswith("</") and piece.endswith(">")) or role_of(piece) is Role.WRAPPER
    if piece and not (tag or is_whole or _NEW_TAG.match(text, end, end + source.rules.max_tag)):
        more = source.skip_space(end)  # the name may be in the next piece
        tag = _read_opener(source, start, text[start:more] + _piece_at(source, more), tool)
    if tag is None and (tag := _read_nameless(start, piece)):
        return _unless_merged(source, tag, tag.text, tool)
    return tag


def _piece_at(source: Source, start: int) -> str:
    piece = _PIECE.match(source.text, start, start + source.rules.max_tag)
    return piece[0] if piece else ""


def _unless_merged(source: Source, tag: BlockTag, without_name: str, tool: str) -> BlockTag:
    """A declared name among its stray words shows that a tag is what is left of several."""
    schema, stray = source.rules.schema(tool), _OWN_WORDS.sub(" ", without_name)
    holds_key = schema is not None and any(key in stray for key in schema.names())
    if not holds_key and not any(name in stray for name in source.rules.tool_names()):
        return tag
    role = Role.PARAMETER if holds_key or tag.role is Role.PARAMETER else Role.INVOKE
    fault = tag.fault if tag.is_unreadable else FaultKind.UNREADABLE_CALL
    return BlockTag(role, tag.start, tag.text, fault, is_unreadable=True)


def _read_nameless(start: int, piece: str) -> BlockTag | None:
    head = _HEAD.match(piece)
    if _SIGN_OF_AN_OPENER.search(piece) and (head or role_of(piece) is not Role.UNKNOWN):
        role = Role.PARAMETER if re.search("param|string|true|false", piece) else Role.INVOKE
        fault = FaultKind.UNREADABLE_CALL if piece.endswith(">") else FaultKind.RUNAWAY_NAME
        return BlockTag(role, start, piece, fault, is_unreadable=True)
    if not (is_only_markup(piece) and _SIGN_OF_MARKUP.search(piece)):
        if head is None or not head["marker"]:
            return None
        piece = head[0]  # the rest of its line is prose
    role, is_closer = role_of(piece), bool(head and head["slash"])
    return BlockTag(role, start, piece, _fault_of_nameless(piece, role, is_closer), is_closer)


def _read_opener(source: Source, start: int, piece: str, tool: str) -> BlockTag | None:
    schema, tools = source.rules.schema(tool), source.rules.tool_names()
    keys = [] if schema is None else schema.names()
    has_flag = _FLAG.search(piece) is not None
    if has_flag or classify(piece).role is Role.PARAMETER:
        listed = [] if schema is None or schema.is_open() else keys
        head, name = _find_name(piece, listed, _PART_OF_A_KEY)
    else:
        head, name = _find_name(piece, tools, _PART_OF_A_TOOL)
    if not (name and is_only_markup(head) and (_SIGN_OF_MARKUP.search(piece) or "name" in head)):
        return None
    role = role_of(head)
    is_key = name in keys or (role is Role.PARAMETER and name not in tools)
    if has_flag or (is_key and role is not Role.INVOKE):
        tag: BlockTag | None = _read_parameter(source, start, head, name)
    elif re.search(r'"\w', head) or _REST_OF_NAME.match(source.text, start + len(head + name)):
        tag = BlockTag(Role.INVOKE, start, piece, FaultKind.RUNAWAY_NAME, is_unreadable=True)
    else:
        tag = _read_invoke(start, head, name, piece[len(head + name) :])
    return tag and _unless_merged(source, tag, f"{head} {tag.text[len(head + name) :]}", tool)


def _find_name(piece: str, declared: list[str], more: re.Pattern[str]) -> tuple[str, str]:
    """What precedes the name, and the name.

    One that lacks a quote must be the only declared one that fits, with no `more` of it beside.
    """
    if found := _NAME.search(piece) or _QUOTED_WORD.search(piece):
        return piece[: found.start(found.lastindex or 0)], found[found.lastindex or 0]
    fits: dict[str, str] = {}
    for name in declared:
        head, quoted, tail = piece.partition(f'"{name}')
        if quoted and not more.search(_WORD_AFTER.findall(tail)[0]):
            fits[name] = head + '"'
        head, quoted, _ = piece.partition(f'{name}"')
        before = _WORD_BEFORE.findall(head)[-1] if quoted else ""
        if quoted and not (more.search(before) or (before and "=" in head)):
            fits[name] = head
    return next((head, name) for name, head in fits.items()) if len(fits) == 1 else ("", "")


def _read_invoke(start: int, head: str, name: str, tail: str) -> BlockTag | None:
    if not is_only_markup(tail, 1) or re.search(RESULT_WORD, head):
        return None
    fault = _fault_of_opener(head, "invoke")
    if not _PLAIN_TAIL.fullmatch(tail):
        fault = FaultKind.SELF_CLOSING_INVOKE if tail.endswith("/>") else FaultKind.RUNAWAY_NAME
    return BlockTag(Role.INVOKE, start, head + name + tail, fault, name=name)


def _read_parameter(source: Source, start: int, head: str, name: str) -> BlockTag:
    after_name = start + len(head + name)
    tail, flag = _read_tail(source.text, after_name)
    if not tail or ("param" in head and "inv" in head):
        text = head + name + _piece_at(source, after_name)
        return BlockTag(Role.PARAMETER, start, text, FaultKind.UNREADABLE_CALL, is_unreadable=True)
    flag = early[1] if (early := _FLAG.search(head)) else flag
    fault = _fault_of_opener(head, "parameter")
    if fault is FaultKind.ATTRIBUTE_SYNTAX and flag not in ("true", "false"):
        fault = FaultKind.MISSING_STRING_ATTR
    return BlockTag(Role.PARAMETER, start, head + name + tail, fault, name=name, flag=flag)


def _read_tail(text: str, start: int) -> tuple[str, str]:
    """All from a parameter's name to its value, if that is clear, and the flag in it."""
    tail = _TAIL_WITH_FLAG.match(text, start)
    if tail and is_only_markup(tail["gap"]) and _GAP_IN_ONE_TAG.fullmatch(tail["gap"]):
        return tail[0], tail["flag"] if tail["flag"] in ("true", "false") else DAMAGED_FLAG
    tail = _TAIL_WITH_OTHER_WORD.match(text, start)
    if tail and is_only_markup(tail[0]):
        return tail[0], DAMAGED_FLAG
    tail = _TAIL_BEFORE_JSON.match(text, start)
    if tail and text.startswith("</", end_of_delimited_json(text, tail.end())):
        return tail[0], "false"
    tail = _PLAIN_TAIL.match(text, start)
    return tail[0] if tail else "", ""


def _fault_of_head(markup: str) -> FaultKind | None:
    head = _HEAD.match(markup)
    if head is None or not re.fullmatch(WORD, head["word"]):
        return None
    if head["gap"]:
        return FaultKind.SPLIT_TAG
    if head["marker"] != DSML:
        return FaultKind.MARKER_VARIANT if head["marker"] else FaultKind.MARKER_STRIPPED
    return None


def _fault_of_nameless(piece: str, role: Role, is_closer: bool) -> FaultKind:
    if role is Role.PARAMETER and (not is_closer or piece.count("DSML") > 1):
        return FaultKind.BOTCHED_CLOSER
    fault = _fault_of_head(piece)
    if is_closer and (
        fault is None or (fault, role) == (FaultKind.MARKER_STRIPPED, Role.PARAMETER)
    ):
        return FaultKind.MISSPELT_CLOSER
    return fault or (FaultKind.MISSPELT_WRAPPER if role is Role.WRAPPER else FaultKind.DAMAGED_TAG)


def _fault_of_opener(before_name: str, word: str) -> FaultKind:
    head = _HEAD.match(before_name)
    if head is None or head["slash"]:
        return FaultKind.DAMAGED_TAG
    if head["word"] == word:
        return _fault_of_head(before_name) or FaultKind.ATTRIBUTE_SYNTAX
    is_other_word = head["marker"] and " name=" in before_name
    return FaultKind.WRONG_TAG_WORD if is_other_word else FaultKind.DAMAGED_TAG
