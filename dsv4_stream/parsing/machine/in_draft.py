"""Actions while text is held outside a live block. They only decide when to let it go.

A model that means a call stops after it, and one that quotes goes on. So a draft is let go once
enough plain text has followed its last tag, unless that text may be a value. A look-alike with no
marker has no values, unless it begins a line and names a declared tool.
"""

from __future__ import annotations

import re
from typing import Final

from dsv4_stream.errors import FormatError
from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import ASSISTANT
from dsv4_stream.format.markup import Role, classify
from dsv4_stream.parsing.lexing.tags import Tag, TagKind
from dsv4_stream.parsing.machine import in_block, settling
from dsv4_stream.parsing.machine.turn_state import Draft, TurnState
from dsv4_stream.parsing.states import State

ENOUGH_PROSE: Final = 48  # characters: more than is left of a damaged tag
_MOST_IDLE_TAGS: Final = 3  # before a call names its tool

_HIDES_VALUE: Final = re.compile(r'\A\s*\{|name="|" string')  # JSON, or an opener with no head
_NAME_IN_JSON: Final = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"]+"?)')


def begin_or_show(turn: TurnState, tag: Tag) -> State:
    prose, found = turn.prose, classify(tag.text)
    prose.line.see(tag.line_breaks)
    is_idle = tag.kind is TagKind.MARKUP and not (found.has_marker or prose.line.is_blank())
    if is_idle or prose.quotes(tag.line_breaks, tag.text, found.looks_like_wrapper()):
        return turn.pass_on(tag.source())
    return begin(turn, tag, found.looks_like_wrapper() and prose.may_open_block(tag.line_breaks))


def begin(turn: TurnState, tag: Tag, is_in_place: bool = False) -> State:
    turn.draft = Draft(turn.prose.copy(), is_in_place)
    turn.is_well_formed = False
    return markup(turn, tag)


def hold(turn: TurnState, lexeme: str | Tag) -> State:
    turn.hold(lexeme if isinstance(lexeme, str) else lexeme.source())
    return turn.state


def text(turn: TurnState, plain: str) -> State:
    draft = _draft(turn)
    # Recovery must see the same text however it was split.
    wanted = 0 if draft.open_values else ENOUGH_PROSE - len(draft.since_tag)
    draft.since_tag += plain[:wanted]
    if 0 < wanted <= len(plain):
        if not (turn.rules.takes_calls() and _may_be_value(turn, draft)):
            turn.held.add(plain[:wanted])
            rest = plain[wanted:]
            if not settling.let_go(turn):
                turn.held.add(rest)
                return State.INVENTED_TURN
            return turn.pass_on(rest) if rest else turn.section()
        draft.open_values = 1
    draft.prose.see(plain)
    turn.held.add(plain)
    return State.DRAFT


def markup(turn: TurnState, tag: Tag) -> State:
    draft, found = _draft(turn), classify(tag.text)
    if draft.tags >= _MOST_IDLE_TAGS and tag.kind is TagKind.MARKUP and not draft.may_be_call():
        return begin_or_show(turn, tag) if _let_go_before(turn, tag) else State.INVENTED_TURN
    draft.prose.line.see(tag.line_breaks)
    is_invented = _invents_turn(draft, tag)
    follows_tag = draft.tags > 0 and not draft.since_tag.strip()
    draft.is_at_line_start = draft.prose.line.is_blank() or (follows_tag and draft.is_at_line_start)
    names_tool = found.name is not None and turn.rules.may_be_tool(found.name)
    draft.tags += 1
    draft.has_marker |= found.has_marker
    if draft.is_at_line_start and found.role is not Role.PARAMETER:
        # A host may learn the tools only later.
        draft.names_tool |= names_tool and (turn.rules.tools is not None or turn.rules.is_hosted)
    if found.is_closer and tag.kind is TagKind.MARKUP:
        draft.open_values = max(0, draft.open_values - 1)
    elif (follows_tag or draft.is_at_line_start) and draft.may_be_call() and found.opens_value():
        # A look-alike's closer may have been taken for text, so its values do not nest.
        depth = draft.open_values if found.has_marker else 0
        draft.open_values = depth + 1 if turn.rules.takes_calls() else 0
    is_mention = tag.text == ASSISTANT and draft.prose.may_mention()
    draft.last_tag, draft.since_tag = "" if is_mention else tag.text, ""
    draft.prose.see(tag.text)
    turn.hold(tag.source())
    if is_invented:
        return State.INVENTED_TURN
    return State.IN_DOUBT if draft.began_as_block and names_tool else State.DRAFT


def wrapper(turn: TurnState, tag: Tag) -> State:
    """A block in its proper place shows that a look-alike before it was no call."""
    draft = _draft(turn)
    draft.prose.line.see(tag.line_breaks)
    may_open = draft.prose.may_open_block(tag.line_breaks) and turn.rules.takes_calls()
    if draft.has_marker:  # only recovery can tell whether that was a call, and lost
        state = markup(turn, tag)
        return State.IN_DOUBT if may_open and not draft.open_values else state
    if not (may_open or tag.line_breaks == "\n\n"):
        return markup(turn, tag)
    if not _let_go_before(turn, tag):
        return State.INVENTED_TURN
    turn.prose.only_drafts = turn.prose.only_drafts or draft.open_values > 0
    turn.prose.line.see(tag.line_breaks)
    if may_open and not draft.open_values:
        return in_block.open_block(turn, tag)
    return begin(turn, tag)


def think_end(turn: TurnState, tag: Tag) -> State:
    """The first one ends the reasoning, even in the value of a draft."""
    draft = _draft(turn)
    if not turn.prose.is_reasoning:
        return markup(turn, tag)
    turn.held.add(tag.source())
    is_damaged = draft.has_marker and (draft.open_values > 0 or ">" in draft.since_tag)
    is_whole = not (draft.open_values or draft.since_tag.strip())
    return State.AFTER_DRAFT if is_whole or is_damaged else let_go(turn, tag)


def let_go(turn: TurnState, _tag: Tag) -> State:
    return State.CONTENT if settling.let_go(turn) else State.INVENTED_TURN


def eos(turn: TurnState, tag: Tag) -> State:
    """In code, a sentence or a value, it ends the turn only if nothing follows."""
    draft = _draft(turn)
    draft.prose.line.see(tag.line_breaks)
    in_value = draft.open_values > 0 or "{" in draft.since_tag
    is_data = in_value or draft.prose.may_be_code() or draft.prose.may_mention()
    return markup(turn, tag) if is_data else end_turn(turn, tag)


def end_turn(turn: TurnState, tag: Tag) -> State:
    if tag.line_breaks:
        _hold_after_calls(turn, tag.line_breaks, len(tag.text))
    return settling.end_turn(turn, "stop", len(tag.text))


def after_calls(turn: TurnState, lexeme: str | Tag) -> State:
    """Any of it may show that the block's end was only quoted, so all of it is kept."""
    _hold_after_calls(turn, lexeme if isinstance(lexeme, str) else lexeme.source(), 0)
    draft = turn.draft = turn.draft or Draft(turn.prose.copy(), False)
    if isinstance(lexeme, str):
        draft.last_tag = draft.last_tag if lexeme.isspace() else ""
        return State.AFTER_CALLS
    if lexeme.kind is TagKind.NEXT_TURN or _invents_turn(draft, lexeme):
        return State.INVENTED_TURN
    draft.last_tag = lexeme.text
    is_markup = lexeme.kind is TagKind.MARKUP or lexeme.kind is TagKind.WRAPPER
    return State.IN_DOUBT if is_markup else State.AFTER_CALLS


def _hold_after_calls(turn: TurnState, source: str, read_since: int) -> None:
    if turn.is_strict:
        start = turn.lexer.offset() - read_since - len(source)
        raise FormatError(FaultKind.TEXT_AFTER_BLOCK, start, source)
    turn.held.add(source)
    turn.is_well_formed = False


def _invents_turn(draft: Draft, tag: Tag) -> bool:
    is_think_tag = tag.kind is TagKind.THINK or tag.kind is TagKind.THINK_END
    follows_header = draft.last_tag == ASSISTANT and not draft.since_tag.strip()
    is_quoted = draft.open_values > 0 or draft.prose.may_be_code() or draft.prose.is_reasoning
    return is_think_tag and follows_header and not is_quoted


def _let_go_before(turn: TurnState, tag: Tag) -> bool:
    if not settling.let_go(turn):
        turn.hold(tag.source())
        return False
    return True


def _may_be_value(turn: TurnState, draft: Draft) -> bool:
    if name := _NAME_IN_JSON.match(draft.since_tag):  # which may be cut
        draft.names_tool |= any(f'{each}"'.startswith(name[1]) for each in turn.rules.tool_names())
    return draft.may_be_call() and _HIDES_VALUE.search(draft.since_tag) is not None


def _draft(turn: TurnState) -> Draft:
    assert turn.draft is not None
    return turn.draft
