"""Wrecked tags at the edges of a value, which must never become part of it."""

import re
from collections.abc import Callable
from typing import Final

from dsv4_stream.format.dialects import DSML, THINK_END, THINK_END_ALIAS
from dsv4_stream.parsing.lexing.tags import Kind
from dsv4_stream.parsing.lexing.words import WORDS, any_of, words_of

_WORD: Final = any_of(words_of(Kind.PARAMETER))
_STEM: Final = any_of([word[:5] for word in words_of(Kind.PARAMETER)])
_WRAPPER: Final = rf"{DSML} ?{any_of(words_of(Kind.WRAPPER))}>"
# What one token can be: whitespace, or a run of anything else with whitespace around it.
_TOKEN: Final = rf"\s*(?:(?:(?!{DSML}|</)\S){{1,128}}\s*)?"
_ANY_TOKEN: Final = r"\s*(?:\S{1,128}\s*)?"
_CLOSER_WRECK: Final = re.compile(rf"</(?:{DSML}(?: ?{_WORD}>?)?{_TOKEN}>?|{_TOKEN}{_WORD}>)\Z")
_CLOSER_TAIL: Final = re.compile(
    rf"(?:{_WORD}>|</{DSML}(?:[^<>]*>?\W*|(?: ?{_WORD})?{_ANY_TOKEN}>?))\Z"
)
_HALF_A_CLOSER: Final = re.compile(r"</[^\w\s]*\s*\Z|</\s+[^\w\s]+\Z")
_OPENER_WRECK: Final = re.compile(
    rf"\r?\n(?:<{_ANY_TOKEN}|{_ANY_TOKEN}{DSML} ?)(?<!<{DSML})(?<!<{DSML} )"
    rf'{_WORD} name="[^"]*" string="'
)
_OPENER_PARTS: Final = re.compile(rf'(?<![/｜]){_WORD} name|<{DSML} ?{_STEM}|" string="')
_REST_OF_AN_OPENER: Final = re.compile(r'(?:[^"\n]*"|\S*\s*?)(?: string)?="(?:true|false)">')
_QUOTED_TAG: Final = re.compile(rf"<{DSML}[^<>\r\n｜]*>|</{DSML} ?\w*>")
_FALSE_STARTS: Final = re.compile(rf"(?:</{DSML}(?: ?{_STEM}\w*)?(?:\r?\n)?)+\Z")
_THINK_END: Final = any_of([THINK_END, THINK_END_ALIAS])
_FRESH_BLOCK: Final = re.compile(rf"{_THINK_END}\s*<{_WRAPPER}\s*<")
_WRAPPER_END: Final = re.compile(f"</{_WRAPPER}")
_WAY_OUT: Final = re.compile(rf"{_THINK_END}|</{DSML}(?! ?{any_of(WORDS)}>)")
_INVOKE: Final = re.compile(rf'<{DSML} ?\w* name="[^"<]*">')
_OPENER_LINE: Final = re.compile(
    rf'\n[ \t]*([^\s`]{{1,128}}?(?: ?{_STEM}\w*|(?= name="[^"\n]*" string="))) name="([^"\n]*)"'
    '(?:>| string=")'
)
_ANY_CLOSER: Final = re.compile(rf"</(?:{DSML}|\S{{0,16}} ?{_STEM})")
_REAL_TAG_AT_END: Final = re.compile(rf"</?{DSML}[^<>]*>\s*\Z")
_LAST_TAG: Final = re.compile(rf"(?:</|<{DSML}[^<>]*>?|</([\w-]+)>)\Z")
_LONGEST_TAIL: Final = 200


def ends_in_closer_wreck(text: str) -> bool:
    tail = text.rstrip()[-_LONGEST_TAIL:]
    return bool(_CLOSER_TAIL.search(tail) or _CLOSER_WRECK.search(tail))


def start_of_closer_wreck(text: str) -> int:
    """Where the wreck that `text` ends in begins, or -1 unless that is at a sure `</`."""
    text = text.rstrip()
    start = text.rfind("</", max(0, len(text) - _LONGEST_TAIL))
    if start < 0 or not _CLOSER_WRECK.match(text, start) or ends_in_half_a_closer(text[:start]):
        return -1
    is_in_code_span = text.endswith("`", 0, start) and "`" in text[start:]
    return -1 if is_in_code_span else start


def ends_in_half_a_closer(text: str) -> bool:
    """Whether the closer after `text` may have begun in it."""
    return _HALF_A_CLOSER.search(text[-_LONGEST_TAIL:]) is not None


def begins_with_opener_wreck(text: str) -> bool:
    """Whether the next line is a parameter opener whose `<` or marker is damaged."""
    return _OPENER_WRECK.match(text[: 2 * _LONGEST_TAIL]) is not None


def resembles_opener(wreck: str) -> bool:
    return _OPENER_PARTS.search(wreck) is not None


def begins_with_rest_of_opener(value: str) -> bool:
    """A stray `>` ends an opener early, and its rest then looks like the value."""
    return _REST_OF_AN_OPENER.match(value[:_LONGEST_TAIL]) is not None


def start_of_false_starts(text: str) -> int:
    """Where the closers without `>` that a value ends in begin; 0 if there is nothing to cut."""
    found = _FALSE_STARTS.search(text, max(0, len(text) - _LONGEST_TAIL))
    return found.start() if found else 0


def may_end_in_closer(text: str) -> bool:
    """Whether a value that has no closer ends in what may be an attempt at one."""
    last = _LAST_TAG.search(text.rstrip()[-_LONGEST_TAIL:])
    return last is not None and (last[1] is None or "<" + last[1] not in text)


def holds_open_block(value: str) -> bool:
    """Whether the model began again in a value, and never closed that block."""
    fresh = max([found.end() for found in _FRESH_BLOCK.finditer(value)], default=-1)
    return fresh >= 0 and not _WRAPPER_END.search(value, fresh)


def ends_in_later_value(value: str, spelling: str, awaits: Callable[[str], bool]) -> bool:
    """Whether the closer after `value` is rather that of a later parameter, which it swallowed.

    It is if that one's opener is misspelt and still open. If the model had left the value,
    at `</think>` or a misspelt closer, it is enough that the later invoke is still open.
    """
    openers = list(_OPENER_LINE.finditer(value))
    if not openers:
        return False
    last = openers[-1]
    before, after = value[: last.start()], value[last.end() :]
    if _ANY_CLOSER.search(after):
        is_closed_twice = after.count("</" + DSML) == 1 and after.rstrip().endswith(spelling + ">")
        way_out = _WAY_OUT.search(before) if is_closed_twice else None
        return way_out is not None and _INVOKE.search(before, way_out.end()) is not None
    follows_tag = _REAL_TAG_AT_END.search(before[-_LONGEST_TAIL:]) is not None
    return last[1] != "<" + spelling and (follows_tag or (DSML in last[1] and awaits(last[2])))


def has_loose_marker(value: str) -> bool:
    return DSML in value and DSML in _QUOTED_TAG.sub("", value)
