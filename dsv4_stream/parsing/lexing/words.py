"""The words and markers of tags, derived from the dialects, and the patterns that find them."""

import re
from collections.abc import Iterable
from typing import Final

from dsv4_stream.format import dialects
from dsv4_stream.format.dialects import DIALECTS, DSML
from dsv4_stream.parsing.lexing.tags import Kind

SPELLINGS: Final = {
    spelling: kind
    for dialect in DIALECTS.values()
    for spelling, kind in (
        (dialect.wrapper, Kind.WRAPPER),
        (dialect.invoke, Kind.INVOKE),
        (dialect.parameter, Kind.PARAMETER),
    )
}
WORDS: Final = {spelling.removeprefix(DSML).strip(): kind for spelling, kind in SPELLINGS.items()}
FOREIGN_WORD: Final = "tool_call"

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


def words_of(kind: Kind) -> tuple[str, ...]:
    return tuple([word for word, its_kind in WORDS.items() if its_kind is kind])


def any_of(texts: Iterable[str]) -> str:
    """A pattern for any of `texts`, the longest first."""
    return "(?:" + "|".join([re.escape(t) for t in sorted(texts, key=len, reverse=True)]) + ")"


BARS: Final = "|｜‖"
BAR: Final = f"[{BARS}]"
_GAP: Final = " {0,2}"
MARKER: Final = (
    f"{_GAP}(?:(?:{BAR}{_GAP}){{1,2}}DSML(?:{_GAP}{BAR}){{0,2}}|DSML(?:{_GAP}{BAR}){{1,2}})"
)
