"""The files in `cases/`, each of which shows turns beside all their events.

A case is a `# title`, the turn's lines, each behind a `|`, and then an event on each line. `§` is
the marker and `␍` a carriage return. The turn is in chat mode with `support.TOOLS`, and the model
ends it. Adjacent deltas are joined.
"""

import re
from pathlib import Path

import pytest
from parsing_support import parse
from support import DSML, merged

from dsv4_stream import Fault

CASE = re.compile(r"^# (.*)\n((?:\|.*\n)+)((?:.+\n)+)", re.MULTILINE)
CASES = [
    pytest.param(lines, events, id=title)
    for path in sorted(Path(__file__).with_name("cases").glob("*.txt"))
    for title, lines, events in CASE.findall(path.read_text(encoding="utf-8"))
]


def turn_of(lines):
    return re.sub(r"(?m)^\|", "", lines).removesuffix("\n").replace("␍", "\r")


def log_line(event):
    if isinstance(event, Fault):
        of_call = "" if event.index is None else f" in call {event.index}"
        line = f"Fault {event.kind} at {event.offset}{of_call}, {event.effect}: {event.text!r}"
    else:
        line = repr(event)
    return line.replace(DSML, "§")


def test_the_cases_are_found():
    assert len(CASES) > 150


@pytest.mark.parametrize(("lines", "events"), CASES)
def test_a_turn_gives_its_events(lines, events):
    assert [log_line(event) for event in merged(parse(turn_of(lines)))] == events.splitlines()
