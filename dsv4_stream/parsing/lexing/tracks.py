"""Well-formed tags as steps, so that one can be followed as it arrives, and is never reread.

A *head* runs from a tag's line breaks to its end, or to the quote before its name.
A *tail* runs from the quote after a name to the end. Whatever leaves these tracks
is read by the lexer's general rules, which give the same result.
"""

from __future__ import annotations

from typing import Final, final

from dsv4_stream.dialects import THINK_END
from dsv4_stream.parsing.lexing.reading import read_tag
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.lexing.words import SPELLINGS

LONGEST_TRACK: Final = 32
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


def _lay_all() -> None:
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


_lay_all()
START: Final = find_step((_HEAD, ""))
OFF_TRACK: Final = find_step((-1, ""))
# What the general rules may hold back, and is the beginning of a track.
BEGINNINGS: Final = {
    lead + start: find_step((_HEAD, lead + start)) for lead in _LEADS for start in ("", "<", "</")
}
