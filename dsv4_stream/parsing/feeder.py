"""Text through the lexer and the machine, and past both where that changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, Literal

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.characters import Characters
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.errors import FormatError
from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    Fault,
    Finish,
    ParameterDelta,
    ReasoningDelta,
    ReasoningEnd,
)
from dsv4_stream.format.segments import Segment
from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.lexing.tracks import START
from dsv4_stream.parsing.machine import loop
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.spans import SpanRecorder
from dsv4_stream.parsing.states import State
from dsv4_stream.parsing.stops import StopFilter

# Where plain text goes, in an order that is relied on. For the last four
# the machine would only wrap it in a delta.
_CAREFULLY: Final = 0  # through every check: the turn is over, or has a limit
_TO_MACHINE: Final = 1
_TO_REASONING: Final = 2
_TO_CONTENT: Final = 3
_TO_STOPS: Final = 4  # content, past the stop strings
_TO_VALUE: Final = 5
_FLOWS: Final = dict.fromkeys(State, _TO_MACHINE) | {
    State.EOS: _CAREFULLY,
    State.THINKING: _TO_REASONING,
    State.CONTENT: _TO_CONTENT,
    State.PARAMETER: _TO_VALUE,
}

# What may begin a tag, a line or a span of code.
_EVENTFUL: Final = Characters("<｜\r\n`")
_new: Final[Callable[[type], Any]] = object.__new__


@mypyc_attr(serializable=True)
class Feeder:
    """The part of `StreamParser` that reads text."""

    def _begin(
        self, turn: Turn, lexer: Lexer, stop_filter: StopFilter | None, limit: int | None
    ) -> None:
        self._turn = turn
        self._lexer = lexer
        self._stop_filter = stop_filter
        self._limit = limit
        self._recorder: SpanRecorder | None = None
        self._flow = _CAREFULLY
        self._is_calm = False  # text flows, nothing is held, and the line is under way
        self._was_cut = False
        self._is_finished = False
        self._ids_fed = 0
        self._reasoning_ids = 0  # how many had been fed when the reasoning was last open

    def feed(self, text: str) -> list[AnyEvent]:
        """The events that `text` settles."""
        flow, lexer = self._flow, self._lexer
        if (
            self._is_calm
            and text
            and (
                not _EVENTFUL.may_be_in(text)
                if COMPILED
                else "<" not in text and "｜" not in text and "`" not in text and text.isprintable()
            )
        ):
            lexer.offset += len(text)  # nearly every token: the lexer would only hand it back
            lexer.last_text = text
        elif flow == _CAREFULLY:
            return self._feed_through_machine(text)
        else:
            text = lexer.feed(text)
            if lexer.has_listed:
                return self._run(text)
            if not text:
                self._is_calm = False
                return []
            if flow == _TO_MACHINE:
                return self._run(text)
            if flow == _TO_VALUE:
                self._is_calm = lexer.step is START
            else:
                line = self._turn.prose.line
                line.see(text)
                self._is_calm = lexer.step is START and line.is_under_way()
        if flow > _TO_CONTENT:
            if flow == _TO_STOPS:
                return self._sift(text)
            turn = self._turn
            turn.tape.lexemes.append(text)
            turn.tape.cursor += 1
            return [ParameterDelta(turn.call.index, text)]
        if COMPILED:
            return [ReasoningDelta(text) if flow == _TO_REASONING else ContentDelta(text)]
        # In Python, the call of `__init__` would take a tenth of the time.
        delta = _new(ReasoningDelta if flow == _TO_REASONING else ContentDelta)
        delta.text = text
        return [delta]

    def _sift(self, text: str) -> list[AnyEvent]:
        stop_filter = self._stop_filter
        assert stop_filter is not None
        text = stop_filter.sift(text)
        if stop_filter.found is not None:
            self._turn.state, self._flow, self._is_calm = State.EOS, _CAREFULLY, False
        return [ContentDelta(text)] if text else []

    def _feed_through_machine(self, text: str) -> list[AnyEvent]:
        if self._is_finished:
            raise RuntimeError("this parser has finished; make a new one for the next turn")
        if self.ignores_input():
            return []
        lexer, limit = self._lexer, self._limit
        if limit is None or lexer.offset + len(text) <= limit:
            return self._run(lexer.feed(text))
        events = self._run(lexer.feed(text[: max(0, limit - lexer.offset)]))
        return events + self._end_input("length")

    def _end_input(self, reason: Literal["stop", "length"] | None) -> list[AnyEvent]:
        if self.ignores_input():
            return []
        if reason == "stop" or (reason is None and self._lexer.looks_finished()):
            self._lexer.stop()
        else:
            self._was_cut = not self._turn.is_over()
            self._lexer.cut()
        return self._run("")

    def _finish(self) -> Finish:
        self._close()
        stop = self._found_stop()
        if stop is not None:
            return Finish("stop", stop)
        if self._was_cut:
            return Finish("length")
        return Finish("tool_calls" if self._turn.blocks.calls_ended else "stop")

    def _read_prefill(self, prefill: list[Segment]) -> None:
        """Its text is not emitted, and its calls are left for the first `feed`."""
        turn, lexer = self._turn, self._lexer
        turn.prefill_length = sum([len(segment.text) for segment in prefill])
        for segment in prefill:
            lexer.reads_control_tags = segment.is_control
            loop.run(turn, lexer.feed(segment.text))
        lexer.reads_control_tags = True
        turn.output.end_run()
        events = turn.output.take()
        turn.output.events = [e for e in events if not isinstance(e, (Fault, ReasoningEnd))]

    def _run(self, text: str) -> list[AnyEvent]:
        """Run the machine over what the lexer has listed, and then over `text`."""
        turn = self._turn
        self._lexer.has_listed = False
        if self._ids_fed and turn.is_reasoning():
            self._reasoning_ids = self._ids_fed
        try:
            loop.run(turn, text)
        except FormatError:
            # Split otherwise, the text would have ended at a stop string before the fault.
            events = self._filter(turn.output.take())
            if self._found_stop() is None:
                self._close()
                raise
        else:
            events = turn.output.take()
            if self._stop_filter is not None or self._recorder is not None:
                events = self._filter(events)
        self._is_calm = False
        self._flow = self._find_flow()
        return events

    def _filter(self, events: list[Any]) -> list[Any]:
        turn = self._turn
        if self._stop_filter is not None:
            events = self._stop_filter.apply(events, turn.is_over())
            if self._stop_filter.found is not None:
                turn.state = State.EOS
        return events if self._recorder is None else self._recorder.take_marks(events)

    def _find_flow(self) -> int:
        turn = self._turn
        flow = _FLOWS[turn.state] if self._limit is None else _CAREFULLY
        if flow == _TO_VALUE:
            value = turn.value
            if not value.streams or value.held_from >= 0 or turn.draft is not None:
                return _TO_MACHINE
            self._is_calm = self._lexer.step is START
        elif flow > _TO_MACHINE:
            is_watched = (
                turn.strict or self._recorder is not None or turn.output.dropping is not None
            )
            if is_watched or turn.prose.is_empty or turn.tape.end < turn.prefill_length:
                return _TO_MACHINE
            self._is_calm = self._lexer.step is START and turn.prose.line.is_under_way()
        return _TO_STOPS if flow == _TO_CONTENT and self._stop_filter is not None else flow

    def _close(self) -> None:
        self._is_finished = True
        self._flow, self._is_calm = _CAREFULLY, False

    def _found_stop(self) -> str | None:
        return None if self._stop_filter is None else self._stop_filter.found

    def expect_json(self) -> None:
        """Internal. A grammar holds the answer to JSON, so any tag in it is part of a string."""
        self._turn.prose.is_json = True

    def stop_finds_call(self) -> bool:
        """Internal. Stop, and say whether a call is whole, even one that this makes text."""
        with_draft = self._turn.blocks  # a draft that is withdrawn leaves its count in these
        self._end_input("stop")
        return with_draft.calls_ended + self._turn.blocks.calls_ended > 0

    def ignores_input(self) -> bool:
        """Internal. In strict mode, text after EOS is an error; after a stop string it is not."""
        turn = self._turn
        return turn.state is State.EOS and (not turn.strict or self._found_stop() is not None)
