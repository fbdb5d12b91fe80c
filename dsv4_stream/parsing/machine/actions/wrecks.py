"""Actions in a wreck: what stands where a block needs a tag, and is not readable as one.

It is gathered up to the next readable tag, its *anchor*, and then read as the nearest
tag that the grammar allows there. If there is none it is read again as it is.
"""

from __future__ import annotations

from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import ASSISTANT, DSML
from dsv4_stream.parsing.lexing import debris, nearest
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine.actions import invokes
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.states import State


def gather(turn: Turn, _lexeme: object) -> State:
    is_full = turn.tape.end - turn.wreck.offset >= nearest.LONGEST_WRECK
    return _read(turn, None) if is_full else State.WRECK


def tag(turn: Turn, tag: Tag) -> State:
    is_anchor = (tag.is_readable() or tag.kind is Kind.NEXT_TURN) and tag.offset > turn.wreck.offset
    return anchor(turn, tag) if is_anchor else gather(turn, tag)


def think_end(turn: Turn, tag: Tag) -> State:
    return anchor(turn, tag) if turn.drafts_in_reasoning() else gather(turn, tag)


def anchor(turn: Turn, tag: Tag) -> State:
    turn.tape.reread()
    return _read(turn, tag)


def _read(turn: Turn, anchor: Tag | None) -> State:
    wreck, tape = turn.wreck, turn.tape
    text = tape.source(wreck.start, tape.cursor).lstrip()[: nearest.LONGEST_WRECK]
    follows = Kind.TEXT if anchor is None else anchor.kind
    if wreck.place is State.AFTER_WRAPPER:
        return _after_wrapper(turn, text, anchor)
    state = None
    if follows is not Kind.CUT and wreck.place is State.INVOKE:
        state = _in_invoke(turn, text, follows)
    elif follows is not Kind.CUT:
        state = _between_invokes(turn, text, follows)
    if state is None:
        tape.rewind(wreck.start)
    return state or wreck.place


def _after_wrapper(turn: Turn, text: str, anchor: Tag | None) -> State:
    """Only say whether a block has begun. If so, the wreck is read again inside it."""
    is_block = anchor is not None and (
        (anchor.lead != "" and anchor.kind in (Kind.PARAMETER, Kind.INVOKE_END))
        or (anchor.kind is Kind.INVOKE and _is_junk(text))
        or (anchor.kind is not Kind.CUT and _nearest_invoke(turn, text) is not None)
    )
    turn.tape.rewind(turn.blocks.first_wrapper)
    if is_block:
        turn.scouted.for_wreck = 0
        return State.TOOL_CALLS
    turn.scouted.for_invoke = turn.wreck.offset
    return turn.prose.section


def _between_invokes(turn: Turn, text: str, follows: Kind) -> State | None:
    # A closer or a result may bear a tool's name too. Only a parameter shows that it is a call.
    may_be_other = text.startswith("</") or "result" in text.partition("=")[0]
    invoke = None if may_be_other and follows is not Kind.PARAMETER else _nearest_invoke(turn, text)
    if invoke is not None and (follows is not Kind.TEXT or invoke.text != text.rstrip()):
        _report(turn, invoke, invokes.next_index(turn))
        invoke.spelling = turn.options.invoke
        return invokes.open_mended_call(turn, invoke, _pass(turn, invoke.end).strip())
    if follows in (Kind.PARAMETER, Kind.INVOKE_END) and not turn.wreck.begins_with_tag:
        return invokes.open_unreadable(turn, _as_tag(turn, text))
    if turn.draft is not None:
        return None  # it may be the prose that refutes the draft
    if nearest.is_near(text, Kind.WRAPPER_END) and follows is not Kind.TEXT:
        turn.output.fault(FaultKind.MISSPELT_CLOSER, turn.wreck.offset, text)
        return State.TOOL_CALLS
    if follows in (Kind.INVOKE, Kind.WRAPPER_END) and _is_junk(text):
        turn.output.fault(FaultKind.DAMAGED_TAG, turn.wreck.offset, text)
        return State.TOOL_CALLS
    return None


def _in_invoke(turn: Turn, text: str, follows: Kind) -> State | None:
    call, offset = turn.call, turn.wreck.offset
    opener = nearest.nearest_opener(text, Kind.PARAMETER, call.listed_names(), call.allows)
    if opener is not None:
        _report(turn, opener, call.index)
        opener.spelling = turn.options.parameter
        return invokes.begin_value(turn, opener, _pass(turn, opener.end))
    if call.is_empty and text.startswith("{"):
        return None
    is_no_value = text.rstrip() == ASSISTANT or (len(text.split()) == 1 and not _has_letter(text))
    if follows in (Kind.PARAMETER, Kind.INVOKE_END) and is_no_value:
        turn.output.fault(FaultKind.DAMAGED_TAG, offset, text)
        return State.INVOKE
    first = turn.tape.tag_after(turn.wreck.start - 1)
    if first is not None and first.kind is Kind.CLOSER and first.is_readable():
        rest = text.removeprefix(first.text).strip()
        if turn.tools is not None and nearest.nearest_opener(rest, Kind.INVOKE, (), turn.may_call):
            _pass(turn, first.end)  # two wrecks: this invoke's closer, and the next one's opener
            text, follows = first.text, Kind.INVOKE
    ends_invoke = follows in (Kind.INVOKE, Kind.WRAPPER_END, Kind.EOS, Kind.STOP, Kind.THINK_END)
    if ends_invoke and turn.tools is not None and nearest.is_near(text, Kind.INVOKE_END):
        is_bare = call.is_empty and text.rstrip() == f"</{DSML}>"
        kind = FaultKind.BARE_INVOKE_CLOSER if is_bare else FaultKind.MISSPELT_CLOSER
        turn.output.fault(kind, offset, text)
        return invokes.end_call(turn, turn.tape.cursor)
    if debris.resembles_opener(text) and not (turn.wreck.is_named and turn.tools is None):
        # The call is lost, but what follows is still a value, and calls quoted in it are data.
        call.mark_broken(FaultKind.UNREADABLE_CALL, offset, text)
        opener = _as_tag(turn, text[0])
        opener.spelling = turn.options.parameter
        return invokes.begin_value(turn, opener, _pass(turn, opener.end))
    return None


def _nearest_invoke(turn: Turn, text: str) -> Tag | None:
    """The invoke that the whole wreck is nearest to, or else its first tag."""
    tools = turn.tools
    names = [] if tools is None else tools.names()
    first = turn.tape.tag_after(turn.wreck.start - 1)
    for wreck in [text.rstrip()] + ([] if first is None else [first.text]):
        found = nearest.nearest_opener(wreck, Kind.INVOKE, names, turn.may_call)
        if found is not None:
            return found
    return None


def _report(turn: Turn, mended: Tag, call_index: int) -> None:
    _place(turn, mended)
    turn.output.concern(call_index)
    turn.fault(nearest.name_damage(mended), mended)


def _as_tag(turn: Turn, text: str) -> Tag:
    unreadable = Tag(Kind.OPENER, text, "")
    _place(turn, unreadable)
    return unreadable


def _place(turn: Turn, made: Tag) -> None:
    made.lead, made.offset = "", turn.wreck.offset
    made.start, made.end = turn.tape.tag(turn.wreck.start - 1).end, made.offset + len(made.text)


def _pass(turn: Turn, offset: int) -> str:
    return turn.tape.seek(turn.wreck.start, offset)


def _is_junk(text: str) -> bool:
    """Whether it is no more than a stray token. A header with more may begin an invented turn."""
    is_one = len(text.split()) == 1 or not _has_letter(text)
    return is_one and (ASSISTANT not in text or text.rstrip() == ASSISTANT)


def _has_letter(text: str) -> bool:
    return any(character.isalnum() for character in text)
