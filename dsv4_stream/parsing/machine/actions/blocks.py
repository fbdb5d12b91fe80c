"""Actions that start a block, and those between its invokes."""

from __future__ import annotations

from dsv4_stream.events import FaultKind
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.actions import drafts, invokes, layout, prose
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def wrapper_in_prose(turn: Turn, tag: Tag) -> State:
    line = turn.line_of(tag)
    may_start_block = turn.heeds(tag) and (tag.marked or line.is_blank())
    if not may_start_block or tag.offset < turn.scouted.for_invoke:
        return prose.lone_opener(turn, tag)
    if turn.strict:
        if turn.prose.section is State.THINKING:
            turn.fault(FaultKind.CALL_IN_REASONING, tag)
        return open_wrapper(turn, tag)
    turn.blocks.first_wrapper = turn.tape.index()
    return State.AFTER_WRAPPER


def invoke_in_prose(turn: Turn, tag: Tag) -> State:
    line = turn.line_of(tag)
    if not (tag.name and turn.heeds(tag)):
        return prose.lone_opener(turn, tag)
    if not line.is_blank():
        is_mention = turn.strict or line.in_code() or not tag.is_real()
        return prose.lone_opener(turn, tag) if is_mention else State.AFTER_MENTION
    turn.output.forbid(FaultKind.MISSING_WRAPPER, tag.offset, tag.text)
    drafts.begin(turn, turn.tape.index())
    return open_invoke(turn, tag)


def body_after_mention(turn: Turn, tag: Tag) -> State:
    """An invoke in mid-line goes on, on a line of its own. Read it again as a draft."""
    if "\n" not in turn.tape.gap(tag):
        return prose.mention(turn, tag)
    index = turn.tape.after_last_tag() - 1
    drafts.begin(turn, index).must_be_last = True
    turn.fault(FaultKind.MID_LINE_INVOKE, turn.tape.tag(index))
    turn.tape.rewind(index)
    return State.TOOL_CALLS


def parameter_in_prose(turn: Turn, tag: Tag) -> State:
    if prose.is_debris_opener(turn, tag):
        return invokes.open_nameless(turn, tag)
    return prose.quoted_opener(turn, tag)


def start_block(turn: Turn, invoke: Tag) -> State:
    """Wrappers led to an invoke. Read them again as a block, certain or a draft."""
    first = turn.blocks.first_wrapper
    if not _is_certain(turn, first):
        if not invoke.name:
            return start_no_block(turn, invoke)
        drafts.begin(turn, first)
    turn.tape.rewind(first)
    return State.TOOL_CALLS


def _is_certain(turn: Turn, first: int) -> bool:
    line = turn.prose.line
    if turn.prose.section is State.THINKING or line.in_fence():
        return False
    wrapper = turn.tape.tag(first)
    if line.at_column_zero() and wrapper.is_real() and wrapper.text.startswith("<"):
        return True
    repeats = [turn.tape.at(index) for index in range(first + 1, turn.tape.index())]
    return any(isinstance(each, Tag) and each.lead != "" and each.is_real() for each in repeats)


def wreck_after_wrapper(turn: Turn, lexeme: str | Tag) -> State:
    """Only a wrapper that would be certain is worth the wait for a damaged invoke."""
    is_readable = isinstance(lexeme, Tag) and lexeme.is_readable() and lexeme.tidy
    if not is_readable and _is_certain(turn, turn.blocks.first_wrapper) and turn.suspects(lexeme):
        return State.WRECK
    return start_no_block(turn, lexeme)


def start_no_block(turn: Turn, _lexeme: object) -> State:
    """Wrappers led nowhere. Read them all again as prose, this time without waiting."""
    turn.scouted.for_invoke = turn.tape.start
    turn.tape.rewind(turn.blocks.first_wrapper)
    return turn.prose.section


def cut_after_wrapper(turn: Turn, tag: Tag) -> State:
    tape = turn.tape
    first = tape.tag(turn.blocks.first_wrapper)
    if turn.prose.line.in_code() or not first.marked:
        return start_no_block(turn, tag)
    source = tape.source(turn.blocks.first_wrapper, tape.cursor)
    turn.output.fault(FaultKind.TRUNCATED, first.start, source, "dropped")
    return State.EOS


def open_wrapper(turn: Turn, tag: Tag) -> State:
    blocks, draft = turn.blocks, turn.draft
    if draft is not None and (drafts.yields_to(turn, draft, tag) or _is_outsider(turn, tag)):
        return drafts.refute(turn, tag)
    if blocks.is_open:
        if not tag.tidy and turn.suspects(tag):
            return State.WRECK
        layout.absorb(turn, FaultKind.REPETITION_LOOP, tag)
        return State.TOOL_CALLS
    if blocks.count:
        turn.fault(FaultKind.SEVERAL_BLOCKS, tag)
    if tag.lead != "\n\n":
        turn.output.fault(FaultKind.LOOSE_LAYOUT, tag.start, tag.lead)
    layout.check_spelling(turn, tag, turn.options.wrapper)
    blocks.count += 1
    blocks.is_open = True
    return State.TOOL_CALLS


def open_invoke(turn: Turn, tag: Tag) -> State:
    blocks = turn.blocks
    if blocks.is_open:
        if not tag.is_readable() and turn.suspects(tag):
            return State.WRECK
        layout.check_gap(turn, tag)
    elif _is_outsider(turn, tag):
        return drafts.refute(turn, tag)
    else:
        turn.output.fault(FaultKind.MISSING_WRAPPER, tag.start, tag.source())
        blocks.count += 1
        blocks.is_open = True
    return invokes.open_call(turn, tag)


def wreck(turn: Turn, lexeme: str | Tag) -> State:
    """What is no tag of a block may be a damaged one. If not, it has its own meaning."""
    is_readable = isinstance(lexeme, Tag) and lexeme.is_readable()
    if turn.blocks.is_open and not is_readable and turn.suspects(lexeme):
        return State.WRECK
    if isinstance(lexeme, Tag):
        if lexeme.kind is Kind.PARAMETER or lexeme.kind is Kind.OPENER:
            return invokes.open_nameless(turn, lexeme)
        if lexeme.is_closer():
            return stray_closer(turn, lexeme)
    return prose_in_block(turn, lexeme)


def _is_outsider(turn: Turn, tag: Tag) -> bool:
    """Whether a tag that follows a draft's closed block would be plain text there."""
    return not turn.blocks.is_open and not turn.heeds(tag)


def close_wrapper(turn: Turn, tag: Tag) -> State:
    if not turn.blocks.is_open:
        return stray_closer(turn, tag)
    layout.check_gap(turn, tag)
    layout.check_spelling(turn, tag, turn.options.wrapper)
    turn.blocks.is_open = False
    return _leave(turn) if turn.draft is None else State.TOOL_CALLS


def stray_closer(turn: Turn, tag: Tag) -> State:
    layout.absorb(turn, FaultKind.STRAY_MARKUP, tag)
    return State.TOOL_CALLS


def think_end(turn: Turn, tag: Tag) -> State:
    if turn.drafts_in_reasoning():
        return drafts.end_reasoning(turn, tag)
    layout.absorb(turn, FaultKind.THINK_TAGS, tag)
    return State.TOOL_CALLS


def prose_in_block(turn: Turn, lexeme: object) -> State:
    """Prose ends a block that has no closer, and shows a draft to be text."""
    if turn.draft is not None:
        return drafts.refute(turn, lexeme)
    turn.tape.rewind(turn.tape.after_last_tag())
    turn.output.fault(FaultKind.MISSING_CLOSER, turn.tape.tag(turn.tape.index()).end, "")
    turn.blocks.is_open = False
    return _leave(turn)


def _leave(turn: Turn) -> State:
    turn.prose.line.see(">")  # whatever follows on this line does not begin it
    if turn.blocks.calls_ended or turn.strict:
        turn.prose.section = State.AFTER_CALLS
        return State.AFTER_CALLS
    return State.AFTER_DEBRIS


def stop(turn: Turn, tag: Tag) -> State:
    draft = turn.draft
    if draft is not None:
        if draft.flaw is not None:
            return drafts.show(turn, draft.flaw)
        drafts.accept(turn, draft)
    gap = turn.tape.gap(tag)
    if turn.blocks.is_open:
        turn.output.fault(FaultKind.MISSING_CLOSER, tag.offset - len(gap), gap)
    elif gap:
        turn.output.fault(FaultKind.LOOSE_LAYOUT, tag.offset - len(gap), gap)
    return State.EOS


def cut(turn: Turn, tag: Tag) -> State:
    if turn.draft is not None:
        return drafts.cut(turn, tag)
    layout.absorb(turn, FaultKind.TRUNCATED, tag)
    return State.EOS
