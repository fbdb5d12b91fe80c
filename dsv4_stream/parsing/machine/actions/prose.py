"""Actions in prose: showing text, ending the reasoning, and telling debris from quotation."""

from __future__ import annotations

from dsv4_stream.events import ContentDelta, FaultKind, ReasoningDelta, ReasoningEnd
from dsv4_stream.format.dialects import ASSISTANT, DSML
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.parts import Prose
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def show(turn: Turn, offset: int, text: str) -> None:
    """Hand on text of the current section, which begins at `offset`."""
    if not text:
        return
    prose = turn.prose
    prose.line.see(text)
    prose.is_empty = False
    if prose.section is State.AFTER_CALLS:
        turn.output.drop(FaultKind.TEXT_AFTER_BLOCK, offset, text)
        return
    if turn.strict:
        _forbid_marker(turn, offset, text)
    if offset < turn.prefill_length:
        text = text[turn.prefill_length - offset :]
        if not text:
            return
    thinking = prose.section is State.THINKING
    if turn.output.takes_marks:
        start = max(offset, turn.prefill_length)
        turn.output.mark("reasoning" if thinking else "content", start, start + len(text))
    turn.output.emit(ReasoningDelta(text) if thinking else ContentDelta(text))


def _forbid_marker(turn: Turn, offset: int, text: str) -> None:
    tail = turn.prose.tail
    found = (tail + text).find(DSML)
    if found >= 0:
        # What comes before its last character may hold a stop string, which ends the turn first.
        show(turn, offset, text[: found + len(DSML) - 1 - len(tail)])
        turn.output.forbid(FaultKind.STRAY_MARKUP, offset - len(tail) + found, DSML)
    turn.prose.tail = (tail + text)[-len(DSML) :]


def resume(turn: Turn, _lexeme: object) -> State:
    """Read the lexeme again, as prose."""
    turn.tape.reread()
    turn.prose.owes_line_break = False
    return turn.prose.section


def text(turn: Turn, text: str) -> State:
    show(turn, turn.tape.start, text)
    return turn.prose.section


def as_text(turn: Turn, tag: Tag) -> State:
    show(turn, tag.start, tag.source())
    return turn.prose.section


def quoted_opener(turn: Turn, tag: Tag) -> State:
    if tag.kind is Kind.THINK:
        turn.output.forbid(FaultKind.THINK_TAGS, tag.offset, tag.text)
    turn.prose.opener_shown = True
    return as_text(turn, tag)


def skip_echo(turn: Turn, tag: Tag) -> State:
    if turn.strict and tag.text == ASSISTANT:
        return resume(turn, tag)
    turn.drop(FaultKind.STRAY_MARKUP, tag)
    return State.PREFIX


def open_reasoning(turn: Turn, tag: Tag) -> State:
    turn.drop(FaultKind.THINK_TAGS, tag)
    turn.prose = Prose(State.THINKING)
    return State.THINKING


def end_reasoning(turn: Turn, tag: Tag) -> State:
    show(turn, tag.start, tag.lead)
    turn.output.emit(ReasoningEnd(tag.end))
    turn.prose = Prose(State.CONTENT)
    return State.CONTENT


def is_debris_opener(turn: Turn, tag: Tag) -> bool:
    """Whether an opener that starts no block is a slip of the model, not a quotation."""
    line = turn.line_of(tag)
    if turn.prose.section is State.THINKING or not line.is_blank() or line.in_code():
        return False
    return tag.marked and turn.heeds(tag)


def lone_opener(turn: Turn, tag: Tag) -> State:
    if not is_debris_opener(turn, tag):
        return quoted_opener(turn, tag)
    runaway = tag.kind is Kind.INVOKE and not tag.text.endswith(">")
    turn.drop(FaultKind.RUNAWAY_NAME if runaway else FaultKind.STRAY_MARKUP, tag)
    return State.AFTER_DEBRIS


def lone_closer(turn: Turn, tag: Tag) -> State:
    if not (tag.marked and turn.heeds(tag)) or _is_quoted(turn, tag):
        return as_text(turn, tag)
    turn.drop(FaultKind.STRAY_MARKUP, tag)
    return State.AFTER_DEBRIS


def spare_think_end(turn: Turn, tag: Tag) -> State:
    if _is_quoted(turn, tag):
        return as_text(turn, tag)
    turn.drop(FaultKind.THINK_TAGS, tag)
    turn.prose.line.see("\n")
    turn.prose.owes_line_break = tag.glued and not turn.prose.is_empty
    return State.AFTER_DEBRIS


def late_echo(turn: Turn, tag: Tag) -> State:
    if tag.text == ASSISTANT:
        section = turn.prose.section
        is_quoted = section is State.CONTENT and _is_in_code(turn, tag)
        is_text = is_quoted or turn.strict or section is State.THINKING
        return as_text(turn, tag) if is_text else State.AFTER_HEADER
    if _is_quoted(turn, tag):
        return as_text(turn, tag)
    turn.drop(FaultKind.STRAY_MARKUP, tag)
    return State.AFTER_DEBRIS


def mention(turn: Turn, _lexeme: object) -> State:
    """The tag that was waiting starts nothing. Show it, and read what follows as prose."""
    index = turn.tape.after_last_tag() - 1
    tag = turn.tape.tag(index)
    turn.tape.rewind(index + 1)
    return quoted_opener(turn, tag) if tag.kind is Kind.INVOKE else as_text(turn, tag)


def invent_turn(turn: Turn, _tag: Tag) -> State:
    tape = turn.tape
    index = tape.after_last_tag() - 1
    turn.output.drop(
        FaultKind.INVENTED_TURN, tape.tag(index).start, tape.source(index, tape.cursor)
    )
    return State.INVENTED_TURN


def _is_quoted(turn: Turn, tag: Tag) -> bool:
    return not turn.strict and (_is_in_code(turn, tag) or turn.prose.opener_shown)


def _is_in_code(turn: Turn, tag: Tag) -> bool:
    return turn.line_of(tag).in_code() or turn.prose.is_json


def text_after_debris(turn: Turn, text: str) -> State:
    """A section does not begin with the whitespace that dropped markup leaves behind."""
    prose = turn.prose
    if prose.owes_line_break and prose.section is State.CONTENT and not text[0].isspace():
        show(turn, turn.tape.start - 1, "\n")
    prose.owes_line_break = False
    if not prose.is_empty or prose.section is State.AFTER_CALLS:
        return resume(turn, text)
    words = text.lstrip()
    space = text.removesuffix(words)
    if space:
        turn.prose.line.see(space)
        turn.output.drop(turn.output.dropping or FaultKind.LOOSE_LAYOUT, turn.tape.start, space)
    show(turn, turn.tape.start + len(space), words)
    return turn.prose.section if words else State.AFTER_DEBRIS


def stop_after_debris(turn: Turn, tag: Tag) -> State:
    if tag.lead:
        turn.output.drop(turn.output.dropping or FaultKind.LOOSE_LAYOUT, tag.start, tag.lead)
        tag.lead, tag.start = "", tag.offset
    return resume(turn, tag)


def repeated_closer(turn: Turn, tag: Tag) -> State:
    in_text = turn.output.dropping is FaultKind.TEXT_AFTER_BLOCK
    turn.prose.line.see(tag.source())
    turn.drop(FaultKind.TEXT_AFTER_BLOCK if in_text else FaultKind.REPETITION_LOOP, tag)
    return State.AFTER_CALLS


def next_turn(turn: Turn, tag: Tag) -> State:
    """After a block, a result or a user turn is invented. Before one, it is only text."""
    if not turn.blocks.count:
        return as_text(turn, tag)
    turn.drop(FaultKind.TEXT_AFTER_BLOCK, tag)
    return State.INVENTED_TURN


def invented(turn: Turn, lexeme: str | Tag) -> State:
    source = lexeme if isinstance(lexeme, str) else lexeme.source()
    turn.output.drop(turn.output.dropping or FaultKind.TEXT_AFTER_BLOCK, turn.tape.start, source)
    return State.INVENTED_TURN


def end_invented(turn: Turn, tag: Tag) -> State:
    turn.prose.section = State.AFTER_CALLS
    return resume(turn, tag)


def stop(turn: Turn, tag: Tag) -> State:
    show(turn, tag.start, tag.lead)
    if turn.prose.section is State.THINKING:
        turn.output.fault(FaultKind.UNCLOSED_REASONING, tag.offset, "")
    elif turn.prose.section is State.CONTENT and tag.kind is Kind.STOP:
        turn.output.forbid(FaultKind.TRUNCATED, tag.offset, "")
    return State.EOS


def cut(turn: Turn, tag: Tag) -> State:
    if tag.marked and turn.heeds(tag) and not turn.line_of(tag).in_code():
        turn.drop(FaultKind.TRUNCATED, tag)
    else:
        show(turn, tag.start, tag.source())
        turn.output.fault(FaultKind.TRUNCATED, tag.end, "", "dropped")
    return State.EOS


def after_eos(turn: Turn, lexeme: str | Tag) -> State:
    source = lexeme if isinstance(lexeme, str) else lexeme.source()
    if source:
        turn.output.forbid(FaultKind.TEXT_AFTER_BLOCK, turn.tape.start, source)
    return State.EOS
