"""Events as a person would like to watch them."""

import os
import sys
from collections.abc import Iterable

from dsv4_stream.cli.terminal import inert
from dsv4_stream.errors import EXCERPT_LENGTH
from dsv4_stream.events import (
    ContentDelta,
    Event,
    Fault,
    Finish,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ReasoningDelta,
    ToolCallAbort,
    ToolCallStart,
)

_PLAIN, _BOLD, _DIM, _RED, _YELLOW, _CYAN = "", "1", "2", "31", "33", "36"


def describe_fault(fault: Fault) -> str:
    excerpt = fault.text[:EXCERPT_LENGTH] + "..." * (len(fault.text) > EXCERPT_LENGTH)
    place = f"{fault.kind} at character {fault.offset}, {fault.effect}"
    return f"{place}: {excerpt!r}" if excerpt else place


class View:
    def __init__(self) -> None:
        is_capable = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._has_colour = is_capable and not os.environ.get("NO_COLOR")
        self._section = ""
        self._at_line_start = True
        self._value_streams = False

    def show(self, events: Iterable[Event]) -> None:
        for event in events:
            self._show(event)
        sys.stdout.flush()

    def heading(self, title: str, style: str = _BOLD) -> None:
        self.end_line()
        if self._section:
            self._write("\n")
        self._write(f"[{title}]", style)
        self.end_line()
        self._section = title

    def end_line(self) -> None:
        if not self._at_line_start:
            self._write("\n")

    def _show(self, event: Event) -> None:
        match event:
            case ReasoningDelta(text):
                self._continue("reasoning", text, _DIM)
            case ContentDelta(text):
                self._continue("content", text, _PLAIN)
            case ToolCallStart(index, name):
                self.heading(f"call {index}: {name}", _CYAN)
            case ParameterStart(_, name, is_string):
                self.end_line()
                self._write(f"  {name}: ", _CYAN)
                self._value_streams = is_string
            case ParameterDelta(_, text):
                self._write(text)
            case ParameterEnd(_, _, value) if not self._value_streams:
                self._write(value)
            case ToolCallAbort(index):
                self.heading(f"call {index} aborted: it must not run", _RED)
            case Fault():
                self.end_line()
                self._write(f"  ! {describe_fault(event)}\n", _YELLOW)
            case Finish(reason):
                self.heading(f"finish: {reason}")

    def _continue(self, section: str, text: str, style: str) -> None:
        if self._section != section:
            self.heading(section)
        self._write(text, style)

    def _write(self, text: str, style: str = _PLAIN) -> None:
        self._at_line_start = text.endswith("\n")
        text = inert(text)
        sys.stdout.write(f"\x1b[{style}m{text}\x1b[0m" if style and self._has_colour else text)
