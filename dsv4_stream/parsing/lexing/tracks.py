"""Well-formed tags as steps, so that one can be followed as it arrives, and is never reread.

A *head* runs from a tag's line breaks to its end, or to the quote before its name.
A *tail* runs from the quote after a name to the end. Whatever leaves these tracks
is read by the lexer's general rules, which give the same result.

A *beginning* is a step too short to tell from plain text. Each knows what is held
after any character, so the `<`s and line breaks of code need no search either.
"""

from __future__ import annotations

from typing import Final, final

from dsv4_stream.format.dialects import THINK_END
from dsv4_stream.parsing.lexing.heads import START_LENGTH, STARTS
from dsv4_stream.parsing.lexing.reading import read_tag
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.words import SPELLINGS

LONGEST_TRACK: Final = 32
_SHORT_STARTS: Final = ["", *[s for s in STARTS if len(s) < START_LENGTH and s.isascii()]]
_LEADS: Final = ("", "\n", "\n\n")
_TAILS: Final = {
    Kind.INVOKE: ['">'],
    Kind.PARAMETER: ['" string="true">', '" string="false">'],
}


@final
class Step:
    """How far a track has been followed."""

    def __init__(self, key: tuple[int, str], text: str) -> None:
        self.key = key
        self.text = text
        self.next: dict[str, Step] = {}  # by each text that stays on a track
        self.lead = ""
        self.is_beginning = False
        self.after: list[Step] = []  # what is held after each ASCII character; `?` is any other
        # At the end of a track:
        self.model: Tag | None = None  # a tag like the one that ends or, before a name, begins
        self.then: Step | None = None  # the next tag's line breaks so far, or the start of the tail
        self.awaits_name = False

    def __reduce__(self) -> tuple[object, ...]:
        return find_step, (self.key,)


_STEPS: Final[dict[tuple[int, str], Step]] = {}
_HEAD: Final = 0


def find_step(key: tuple[int, str]) -> Step:
    if key not in _STEPS:
        _STEPS[key] = Step(key, key[1])
    return _STEPS[key]


def _lay(track: int, text: str, longest: int) -> Step:
    """Link each beginning of `text`, up to the `longest`, to each later one."""
    steps = [find_step((track, text[:end])) for end in range(len(text) + 1)]
    for start, step in enumerate(steps[: longest + 1]):
        for end in range(start + 1, len(steps)):
            step.next[text[start:end]] = steps[end]
    return steps[-1]


def _lay_to_end(track: int, lead: str, text: str, model: str) -> None:
    """The token that ends a tag often holds the line breaks before the next one."""
    for next_lead in _LEADS:
        last = _lay(track, lead + text + next_lead, len(lead + text) - 1)
        last.text, last.lead = text, lead
        last.model, last.then = read_tag(model, False), find_step((_HEAD, next_lead))


def _lay_tags() -> None:
    for spelling, kind in SPELLINGS.items():
        whole = [f"</{spelling}>", THINK_END] + [f"<{spelling}>"] * (kind is Kind.WRAPPER)
        head = f'<{spelling} name="'
        for lead in _LEADS:
            for text in whole:
                _lay_to_end(_HEAD, lead, text, text)
            for tail in _TAILS.get(kind, []):
                _lay_to_end(kind, "", tail, f"{head}f{tail}")
                last = _lay(_HEAD, lead + head, LONGEST_TRACK)
                last.lead, last.model = lead, read_tag(f"{head}f{tail}", False)
                last.then, last.awaits_name = find_step((kind, "")), True


def _link_beginnings() -> None:
    """Say what is held after each character. Most show a beginning to be plain text."""
    for start in _SHORT_STARTS:
        sequels = [each[-1] for each in STARTS if each[:-1] == start and each.isascii()]
        for lead in _LEADS:
            open_lead = "" if start else lead
            held = {
                "\n": BEGINNINGS[(open_lead + "\n")[-2:]],
                "<": BEGINNINGS[open_lead + "<"],
                "\r": OFF_TRACK,
                "?": OFF_TRACK if start else START,  # it may stand for a bar of the marker
                **{each: BEGINNINGS.get(lead + start + each, OFF_TRACK) for each in sequels},
            }
            step = BEGINNINGS[lead + start]
            step.is_beginning, step.after = True, [START] * 128
            for character, then in held.items():
                step.after[ord(character)] = then
    OFF_TRACK.after = [OFF_TRACK] * 128


# Line breaks, `<`, `</t` and so on.
BEGINNINGS: Final = {
    lead + start: find_step((_HEAD, lead + start)) for lead in _LEADS for start in _SHORT_STARTS
}
START: Final = BEGINNINGS[""]
OFF_TRACK: Final = find_step((-1, ""))
_lay_tags()
_link_beginnings()
