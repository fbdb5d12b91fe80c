"""Drafts: blocks that may be quotations. A model that means a call stops after it.

A draft runs through the same rows as any block, with its events set aside. In
the end they are released, or its source is shown as text.
"""

from __future__ import annotations

from dsv4_stream.events import FaultKind, ReasoningEnd
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.actions import layout, prose
from dsv4_stream.parsing.machine.parts import Draft
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def begin(turn: Turn, start: int) -> Draft:
    turn.draft = draft = Draft(start, turn.prose.line.in_code(), turn.blocks.copy())
    turn.output.set_aside()
    return draft


def accept(turn: Turn, draft: Draft) -> None:
    events = turn.output.take_aside()
    turn.draft = None
    if turn.prose.section is State.THINKING:
        first = turn.tape.tag(draft.start)
        turn.fault(FaultKind.CALL_IN_REASONING, first)
        turn.output.emit(ReasoningEnd(first.start))
    turn.output.events.extend(events)


def refute(turn: Turn, _lexeme: object) -> State:
    """The lexeme being read shows that the draft is text."""
    return show(turn, None)


def show(turn: Turn, flaw: FaultKind | None) -> State:
    """Give the draft as text. If only a `flaw` has kept it from being calls, that is a fault."""
    draft, tape = _current(turn), turn.tape
    before = tape.at(tape.index() - 1)
    if draft.text_end < 0 and isinstance(before, Tag) and before.kind is Kind.EOS:
        draft.text_end = tape.index() - 1  # it was data only for as long as it stood in a value
    offset, source = _withdraw(turn)
    if draft.is_mute:
        turn.output.drop(FaultKind.ABANDONED_VALUE, offset, source)
        return State.INVENTED_TURN
    if flaw is not None and turn.prose.section is not State.AFTER_CALLS:
        turn.output.fault(flaw, offset, source, "shown")
    prose.show(turn, offset, source)
    turn.prose.opener_shown = True
    return turn.prose.section


def cut(turn: Turn, tag: Tag) -> State:
    """Nobody knows whether more was coming. Show what looks quoted, and drop the rest."""
    draft = _current(turn)
    if draft.in_code or draft.names_unknown_tool:
        return refute(turn, tag)
    offset, source = _withdraw(turn)
    turn.output.drop(FaultKind.TRUNCATED, offset, source)
    if draft.text_end >= 0:
        return turn.prose.section
    turn.tape.cursor += 1
    turn.drop(FaultKind.TRUNCATED, tag)
    return State.EOS


def yields_to(turn: Turn, draft: Draft, wrapper: Tag) -> bool:
    """Note a wrapper that would be certain without the draft. True if the draft is text."""
    follows_a_call = turn.blocks.calls_started > draft.blocks_before.calls_started
    in_plain_content = turn.prose.section is not State.THINKING and not turn.prose.line.in_fence()
    if not (follows_a_call and in_plain_content and wrapper.lead and wrapper.is_real()):
        return False
    if draft.text_end < 0:
        draft.text_end = turn.tape.index()
    return draft.must_be_last or draft.flaw is not None or wrapper.offset < turn.scouted.for_stop


def end_reasoning(turn: Turn, tag: Tag) -> State:
    _current(turn).text_end = turn.tape.index()
    return absorb(turn, tag)


def absorb(turn: Turn, tag: Tag) -> State:
    layout.absorb_stray(turn, FaultKind.STRAY_MARKUP, tag)
    return State.AFTER_DRAFT


def _withdraw(turn: Turn) -> tuple[int, str]:
    """Undo all that the draft did, and go back to what follows it. Return its source."""
    draft, tape = _current(turn), turn.tape
    turn.output.take_aside()
    turn.output.call_index = None
    turn.draft = None
    turn.blocks = draft.blocks_before.copy()
    turn.scouted.for_stop = max(turn.scouted.for_stop, tape.start)
    end = draft.text_end if draft.text_end >= 0 else tape.index()
    tape.rewind(end)
    return tape.tag(draft.start).start, tape.source(draft.start, end)


def _current(turn: Turn) -> Draft:
    assert turn.draft is not None
    return turn.draft
