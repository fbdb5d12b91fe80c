"""Text through the machine, and past it where that changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream._support.characters import is_uneventful
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.errors import FormatError
from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    Fault,
    FaultKind,
    Finish,
    ParameterDelta,
    ReasoningDelta,
    ReasoningEnd,
)
from dsv4_stream.format.dialects import DSML, EOS, THINK_END, V4
from dsv4_stream.parsing import masking
from dsv4_stream.parsing.lexing.lexer import start_of_bracket, start_of_line_breaks
from dsv4_stream.parsing.lexing.tags import Tag, TagKind
from dsv4_stream.parsing.machine import in_block, in_prose, settling, table
from dsv4_stream.parsing.machine.turn_state import TurnState
from dsv4_stream.parsing.recovery.findings import Ending
from dsv4_stream.parsing.spans import SpanRecorder
from dsv4_stream.parsing.states import State
from dsv4_stream.parsing.stops import StopFilter

# What a plain token is, where the machine would do no more than wrap it in a delta or keep it.
# The last three are prose in the middle of a line, which `feed` relies on.
_FOR_THE_MACHINE: Final = 0
_PART_OF_A_TAG: Final = 1
_PART_OF_A_VALUE: Final = 2
_PART_OF_A_WRAPPER: Final = 3
_HELD: Final = 4
_START_OF_A_LINE: Final = 5
_CONTENT_WITH_STOPS: Final = 6
_CONTENT: Final = 7
_REASONING: Final = 8

_WRAPPER_START: Final = "<" + DSML
_LONGEST_WORD: Final = len(V4.tags.wrapper) - len(_WRAPPER_START) - 1
# Before Python 3.12, a member of an enum is slow to find.
_THINKING: Final = State.THINKING
_IN_CONTENT: Final = State.CONTENT
_TOOL_CALLS: Final = State.TOOL_CALLS
_INVOKE: Final = State.INVOKE
_PARAMETER: Final = State.PARAMETER
_IN_DOUBT: Final = State.IN_DOUBT
_EOS: Final = State.EOS
_new: Final[Callable[[type], Any]] = object.__new__


@mypyc_attr(serializable=True)
class Feeder:
    """The part of `StreamParser` that reads text."""

    def _begin(self, turn: TurnState, stop_filter: StopFilter | None, limit: int | None) -> None:
        self._turn = turn
        self._lexer = turn.lexer
        self._stop_filter = stop_filter
        self._limit = limit
        self._recorder: SpanRecorder | None = None
        self._shortcut = _FOR_THE_MACHINE
        self._longest_tag = 0  # that can be waited for before the machine must have a look
        self._has_masked = False  # see `masking`
        self._is_finished = False
        self._ids_fed = 0
        self._reasoning_ids = 0  # how many had been fed when the reasoning was last open

    def feed(self, text: str) -> list[AnyEvent]:
        """Read the next piece of the turn, cut anywhere.

        Returns:
            The events that `text` settles, which may be none.

        Raises:
            FormatError: In strict mode, at the first fault.
            RuntimeError: After `finish`.
        """
        shortcut, lexer = self._shortcut, self._lexer
        if shortcut >= _CONTENT_WITH_STOPS:
            if text and (
                is_uneventful(text)
                if COMPILED
                else "<" not in text and "｜" not in text and "`" not in text and text.isprintable()
            ):
                lexer.received += len(text)
                self._turn.prose.last_text = text
                if shortcut == _CONTENT_WITH_STOPS:
                    return self._sift(text)
                if COMPILED:
                    return [ReasoningDelta(text) if shortcut == _REASONING else ContentDelta(text)]
                # In Python, the call of `__init__` would take a tenth of the time.
                delta = _new(ReasoningDelta if shortcut == _REASONING else ContentDelta)
                delta.text = text
                return [delta]
            return self._pass_prose(text)
        if shortcut == _PART_OF_A_TAG:
            if ">" not in text and len(begun := lexer.text + text) <= self._longest_tag:
                lexer.received += len(text)
                lexer.text = begun
                return []
        elif shortcut == _PART_OF_A_VALUE:
            is_plain = COMPILED and is_uneventful(text)
            if is_plain or "｜" not in text:
                return self._pass_value(text, is_plain and not lexer.text)
            if text == DSML and lexer.text == "</":
                self._await_tag(len(lexer.spelling.parameter_end.text) - 1)
                return self.feed(text)
        elif shortcut == _START_OF_A_LINE:
            return self._pass_prose(text)
        elif shortcut == _PART_OF_A_WRAPPER:
            has_room = len(lexer.text) + len(text) <= self._longest_tag
            if has_room and text.isidentifier():
                lexer.add(text)
                return []
        elif shortcut == _HELD and "<" not in text and "｜" not in text:
            lexer.received += len(text)
            self._turn.held.add(text)
            return []
        return self._feed_machine(text)

    def _await_tag(self, longest: int) -> None:
        self._shortcut, self._longest_tag = _PART_OF_A_TAG, longest

    def _pass_prose(self, text: str) -> list[AnyEvent]:
        """With no `<` or bar in sight, only the last line breaks can be the start of a tag."""
        if "<" in text or "｜" in text:
            return self._feed_machine(text)
        lexer, prose = self._lexer, self._turn.prose
        lexer.received += len(text)
        text = lexer.text + text
        end = start_of_line_breaks(text, 0, len(text))
        text, lexer.text = text[:end], text[end:]
        if text:
            prose.see(text)
        self._await_prose()
        if not text:
            return []
        if prose.is_reasoning:
            return [ReasoningDelta(text)]
        return [ContentDelta(text)] if self._stop_filter is None else self._sift(text)

    def _await_prose(self) -> None:
        prose = self._turn.prose
        if self._lexer.text or not prose.line.is_under_way():
            self._shortcut = _START_OF_A_LINE
        elif prose.is_reasoning:
            self._shortcut = _REASONING
        else:
            self._shortcut = _CONTENT if self._stop_filter is None else _CONTENT_WITH_STOPS

    def _pass_value(self, text: str, is_plain: bool) -> list[AnyEvent]:
        """With no bar in sight, only a last `<` or `</` can be the start of the closer."""
        lexer, turn = self._lexer, self._turn
        lexer.received += len(text)
        if not is_plain and (lexer.text or "<" in text):
            text = lexer.text + text
            end = start_of_bracket(text, 0, len(text))
            text, lexer.text = text[:end], text[end:]
        if not text:
            return []
        turn.value.add(text)
        call = turn.call
        return [ParameterDelta(call.index, text)] if call.is_string or turn.streams_json else []

    def _sift(self, text: str) -> list[AnyEvent]:
        stop_filter = self._stop_filter
        assert stop_filter is not None
        text = stop_filter.sift(text)
        if stop_filter.found is not None:
            self._turn.state, self._shortcut = _EOS, _FOR_THE_MACHINE
        return [ContentDelta(text)] if text else []

    def _feed_machine(self, text: str) -> list[AnyEvent]:
        if self._is_finished:
            raise RuntimeError("this parser has finished; make a new one for the next turn")
        if self._turn.state is _EOS and self.ignores_input():
            return []
        limit = self._limit
        if limit is None or self._lexer.received + len(text) <= limit:
            return self._run(text, None)
        return self._run(text[: max(0, limit - self._lexer.received)], "length")

    def _run(self, text: str, ending: Ending | None) -> list[AnyEvent]:
        """Run the machine over `text`, and then end the input if there is an `ending`."""
        turn = self._turn
        if self._ids_fed and turn.is_reasoning():
            self._reasoning_ids = self._ids_fed
        try:
            table.run(turn, text)
            if ending is not None and turn.state is not _EOS:
                turn.state = _end_input(turn, ending)
        except FormatError:
            # Split otherwise, the text would have ended at a stop string before the fault.
            events = self._take_events()
            if self._found_stop() is None:
                self._close()
                raise
        else:
            events = self._take_events()
        self._choose_shortcut()
        return events

    def _take_events(self) -> list[Any]:
        turn = self._turn
        events, turn.events = turn.events, []
        if self._has_masked:
            events = [masking.unmask(event) for event in events]
        if self._stop_filter is not None:
            events = self._stop_filter.apply(events, turn.state is _EOS)
            if self._stop_filter.found is not None:
                turn.state = _EOS
        return events if self._recorder is None else self._recorder.take_spans(events)

    def _choose_shortcut(self) -> None:
        turn, begun = self._turn, self._lexer.text
        state = turn.state
        self._shortcut = _FOR_THE_MACHINE
        if self._limit is not None:
            return
        if state is _INVOKE or state is _TOOL_CALLS:
            self._await_tag(self._lexer.max_tag)
        elif state is _PARAMETER:
            self._shortcut = _FOR_THE_MACHINE if "｜" in begun else _PART_OF_A_VALUE
        elif state is _IN_DOUBT:
            self._shortcut, self._longest_tag = _PART_OF_A_TAG if begun else _HELD, len(EOS)
        elif begun.endswith(_WRAPPER_START):
            self._shortcut, self._longest_tag = _PART_OF_A_WRAPPER, len(begun) + _LONGEST_WORD
        elif (state is _THINKING or state is _IN_CONTENT) and not (begun or turn.records_spans):
            self._await_prose()

    def _end_reasoning(self) -> list[AnyEvent]:
        turn, lexer = self._turn, self._lexer
        _read_to_the_end(turn)
        if turn.state is State.DRAFT:
            settling.let_go(turn, is_forced=True)
        lexer.received += len(THINK_END)
        turn.state = in_prose.end_reasoning(turn, Tag(TagKind.THINK_END, THINK_END))
        self._shortcut = _FOR_THE_MACHINE
        return self._take_events()

    def _read_prefill(self, text: str) -> None:
        """Its text is not emitted, and its calls are left for the first `feed`."""
        turn = self._turn
        turn.prefill_length = self._lexer.received + len(text)
        table.run(turn, text)
        turn.events = [e for e in turn.events if not isinstance(e, (Fault, ReasoningEnd))]

    def _finish(self) -> Finish:
        self._close()
        stop = self._found_stop()
        return settling.finish(self._turn) if stop is None else Finish("stop", stop)

    def _close(self) -> None:
        self._is_finished, self._shortcut = True, _FOR_THE_MACHINE

    def _found_stop(self) -> str | None:
        return None if self._stop_filter is None else self._stop_filter.found

    def expect_json(self) -> None:
        """Internal. A grammar holds the answer to JSON, so any tag in it is part of a string."""
        self._turn.prose.is_json = True

    def expect_examples(self) -> None:
        """Internal. The host has parsed calls of its own, so a block that prose follows is none."""
        self._turn.prose.only_drafts = True

    def ignores_input(self) -> bool:
        """Internal. In strict mode, text after EOS is an error; after a stop string it is not."""
        turn = self._turn
        return turn.state is _EOS and (not turn.is_strict or self._found_stop() is not None)


def _read_to_the_end(turn: TurnState) -> None:
    turn.lexer.is_last = True
    table.run(turn, "")
    turn.lexer.is_last = False


def _end_input(turn: TurnState, ending: Ending) -> State:
    lexer = turn.lexer
    if lexer.text:
        _read_to_the_end(turn)
    if turn.state is _EOS:
        return _EOS
    if turn.state is _TOOL_CALLS or turn.state is _INVOKE or turn.state is _PARAMETER:
        if turn.is_strict:
            raise FormatError(FaultKind.TRUNCATED, lexer.offset(), lexer.text)
        if turn.state is State.PARAMETER:
            in_block.take_value(turn)
        turn.is_well_formed = False
    elif turn.is_strict and turn.state is not State.AFTER_CALLS and not turn.prose.is_reasoning:
        raise FormatError(FaultKind.TRUNCATED, lexer.offset(), "")
    if lexer.text:
        turn.held.add(lexer.read_all())
        lexer.forget_what_was_read()
    return settling.end_turn(turn, ending)
