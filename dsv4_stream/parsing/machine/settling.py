"""Handing held text to recovery, and squaring its verdict with the events already sent."""

from __future__ import annotations

import json

from dsv4_stream.errors import FormatError
from dsv4_stream.events import (
    Fault,
    FaultKind,
    Finish,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ReasoningEnd,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.format.json_text import join_members
from dsv4_stream.parsing.machine.turn_state import StartedCall, TurnState
from dsv4_stream.parsing.recovery.findings import (
    Call,
    Ending,
    Note,
    ReasoningEnds,
    Shown,
    Value,
    Verdict,
)
from dsv4_stream.parsing.recovery.walk import recover
from dsv4_stream.parsing.spans import Span
from dsv4_stream.parsing.states import State


def let_go(turn: TurnState, is_forced: bool = False) -> bool:
    """More follows the draft, so nothing in it is a call. It stays held if the turn ended in it."""
    text = turn.held.take()
    verdict = recover(text, turn.prose, turn.rules, "more")
    if verdict.is_over and not is_forced:
        turn.held.add(text)
        return False
    Settlement(turn, text).settle(verdict)
    turn.is_well_formed = True
    return True


def end_turn(turn: TurnState, ending: Ending, eos_length: int = 0) -> State:
    end = turn.lexer.offset() - eos_length
    if not turn.is_well_formed:
        text = turn.held.take()
        Settlement(turn, text).settle(recover(text, turn.prose, turn.rules, ending))
    else:
        if ending == "length":
            turn.was_cut = True
            _report(turn, Fault(FaultKind.TRUNCATED, end, "", "dropped"))
        for call in turn.live_calls():
            if turn.records_spans:
                turn.events += spans_of(call, call.end)
            turn.events.append(ToolCallEnd(call.index, call.name, join_members(call.arguments)))
            turn.has_calls = True
    if turn.prose.is_reasoning and not turn.was_cut:
        _report(turn, Fault(FaultKind.UNCLOSED_REASONING, end, ""))
    turn.held_from, turn.draft = -1, None
    return State.EOS


def finish(turn: TurnState) -> Finish:
    if turn.was_cut:
        return Finish("length")
    return Finish("tool_calls" if turn.has_calls else "stop", None, turn.lost_call)


def spans_of(call: StartedCall, end: int) -> list[Span]:
    values = [Span("value", start, stop, None) for start, stop in call.values]
    return [Span("markup", call.start, end, call.index), *values]


def _report(turn: TurnState, fault: Fault) -> None:
    if turn.is_strict:
        raise FormatError(fault.kind, fault.offset, fault.text)
    turn.events.append(fault)


class Settlement:
    """A live call stands if recovery reads the same. If not, it is aborted and may come again."""

    def __init__(self, turn: TurnState, text: str) -> None:
        self._turn = turn
        self._text = text
        self._base = turn.held_from
        self._live = turn.live_calls()[::-1]  # those not yet settled, the next one last
        self._next_index = len(self._live)
        self._ends: list[ToolCallEnd] = []

    def settle(self, verdict: Verdict) -> None:
        turn = self._turn
        for found in verdict.findings:
            self._abort_live_calls(before=self._base + found.start)
            if isinstance(found, Shown):
                turn.show(self._base + found.start, found.text)
            elif isinstance(found, Note):
                self._report(found, None)
            elif isinstance(found, ReasoningEnds):
                turn.events.append(ReasoningEnd(self._base + found.start))
                turn.prose.is_reasoning = False
            else:
                self._settle_call(found)
        self._abort_live_calls(before=turn.lexer.received)
        turn.events += self._ends
        turn.has_calls, turn.lost_call = bool(self._ends), verdict.lost_call
        turn.prose, turn.held_from, turn.draft = verdict.prose, -1, None

    def _abort_live_calls(self, before: int) -> None:
        while self._live and self._live[-1].start < before:
            self._turn.events.append(ToolCallAbort(self._live.pop().index))

    def _report(self, note: Note, index: int | None) -> None:
        turn, text = self._turn, self._text[note.start : note.end]
        turn.was_cut = turn.was_cut or note.kind is FaultKind.TRUNCATED
        if self._base + note.end >= turn.prefill_length or index is not None:
            turn.events.append(Fault(note.kind, self._base + note.start, text, note.effect, index))

    def _settle_call(self, call: Call) -> None:
        is_live = bool(self._live) and self._live[-1].start <= self._base + call.opener
        live = self._live.pop() if is_live else None
        if call.drop_reason is not None:
            self._drop(call, call.drop_reason, live)
            return
        if live is not None and not self._agrees(live, call):
            self._live.append(live)
            live = None
        if live is None:
            live = self._start(call)
        for note in call.repairs:
            self._report(note, live.index)
        self._complete(live, call)

    def _start(self, call: Call) -> StartedCall:
        """Calls keep their order, so any live ones that follow this one must come again too."""
        self._abort_live_calls(before=self._turn.lexer.received)
        live = StartedCall(self._next_index, call.name, self._base + call.opener)
        self._next_index += 1
        self._turn.events.append(ToolCallStart(live.index, live.name))
        return live

    def _drop(self, call: Call, drop_reason: FaultKind, live: StartedCall | None) -> None:
        if live is None and call.name and not (call.is_refused or self._live):
            live = self._start(call)
        self._report(
            Note(drop_reason, call.start, call.end, "dropped"), None if live is None else live.index
        )
        if live is not None:
            self._turn.events.append(ToolCallAbort(live.index))

    def _agrees(self, live: StartedCall, call: Call) -> bool:
        sent = list(live.arguments.items())
        given = [(key, value.json) for key, value in call.arguments.items()]
        if live.name != call.name or given[: len(sent)] != sent:
            return False
        if self._live:  # a later call has begun, so nothing can be added to this one
            return len(given) == len(sent)
        if not live.key:
            return True
        if len(given) == len(sent) or given[len(sent)][0] != live.key:
            return False
        value = call.arguments[live.key]
        holds_what_was_sent = value.is_text and self._base + value.end >= live.value_end
        return holds_what_was_sent or not live.is_string

    def _text_of(self, string: Value) -> str:
        return (
            self._text[string.start : string.end]
            if string.is_text
            else str(json.loads(string.json))
        )

    def _complete(self, live: StartedCall, call: Call) -> None:
        events, index = self._turn.events, live.index
        for key, value in list(call.arguments.items())[len(live.arguments) :]:
            is_string, sent = live.is_string, live.value_end - live.value_start
            if key != live.key:
                is_string, sent = value.json.startswith('"'), 0
                events.append(ParameterStart(index, key, is_string))
            rest = self._text_of(value)[sent:] if is_string else ""
            if rest:
                events.append(ParameterDelta(index, rest))
            events.append(ParameterEnd(index, key, value.json))
        if self._turn.records_spans:
            base = self._base
            events.append(Span("markup", live.start, base + call.end, index))
            for value in call.arguments.values():
                events.append(Span("value", base + value.start, base + value.end, None))
        self._ends.append(ToolCallEnd(index, call.name, call.json()))
