"""Actions while text is held outside a live block. They only decide when to let it go.

A model that means a call stops after it, and one that quotes goes on. So a draft is let go once
enough plain text has followed its last tag, unless that text may be a value.
"""

from __future__ import annotations

import re
from typing import Final

from dsv4_stream.errors import FormatError
from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import ASSISTANT
from dsv4_stream.parsing.lexing.patterns import looks_like_wrapper
from dsv4_stream.parsing.lexing.tags import Kind, Tag
from dsv4_stream.parsing.machine import in_block, settling
from dsv4_stream.parsing.machine.turn import Draft, Turn
from dsv4_stream.parsing.states import State

ENOUGH_PROSE: Final = 48  # characters: more than is left of a damaged tag

_OPENS_VALUE: Final = re.compile(r"<(?!/|[^｜]*/>)(?:.*param.*name|.*string=)")
_HIDES_VALUE: Final = re.compile(r'\A\s*\{|name="|" string')  # JSON, or an opener with no head
_QUOTED_NAME: Final = re.compile(r'"([^"]+)')


def begin(turn: Turn, tag: Tag) -> State:
    is_certain = looks_like_wrapper(tag.text) and turn.prose.may_open_block(tag.lead)
    turn.draft = Draft(turn.prose.copy(), is_certain)
    turn.is_well_formed = False
    return markup(turn, tag)


def hold(turn: Turn, lexeme: str | Tag) -> State:
    turn.hold(lexeme if isinstance(lexeme, str) else lexeme.source())
    return turn.state


def text(turn: Turn, plain: str) -> State:
    draft = _draft(turn)
    # Recovery must see the same text however it was split.
    wanted = 0 if draft.open_values else ENOUGH_PROSE - len(draft.since_tag)
    draft.since_tag += plain[:wanted]
    if 0 < wanted <= len(plain):
        if not (_HIDES_VALUE.search(draft.since_tag) and turn.rules.takes_calls()):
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


def markup(turn: Turn, tag: Tag) -> State:
    draft = _draft(turn)
    draft.prose.line.see(tag.lead)
    is_invented = _invents_turn(draft, tag)
    follows_tag = draft.last_tag != "" and not draft.since_tag.strip()
    if tag.text.startswith("</") and tag.kind is Kind.MARKUP:
        draft.open_values = max(0, draft.open_values - 1)
    elif (follows_tag or draft.prose.line.is_blank()) and turn.rules.takes_calls():
        draft.open_values += 1 if _OPENS_VALUE.match(tag.text) else 0
    is_mention = tag.text == ASSISTANT and draft.prose.may_mention()
    draft.last_tag, draft.since_tag = "" if is_mention else tag.text, ""
    draft.prose.see(tag.text)
    turn.hold(tag.source())
    if is_invented:
        return State.INVENTED_TURN
    return State.IN_DOUBT if draft.began_as_block and _names_tool(turn, tag) else State.DRAFT


def wrapper(turn: Turn, tag: Tag) -> State:
    """A block in its proper place shows that the draft before it was none."""
    draft = _draft(turn)
    draft.prose.line.see(tag.lead)
    is_repeated = draft.began_as_block and not draft.since_tag.strip()
    if (
        draft.open_values
        or is_repeated
        or not (draft.prose.may_open_block(tag.lead) and turn.rules.takes_calls())
    ):
        return markup(turn, tag)
    if not settling.let_go(turn):
        turn.hold(tag.source())
        return State.INVENTED_TURN
    turn.prose.line.see(tag.lead)
    return in_block.open_block(turn, tag)


def think_end(turn: Turn, tag: Tag) -> State:
    """The first one ends the reasoning, even in the value of a draft."""
    draft = _draft(turn)
    if not turn.prose.is_reasoning:
        return markup(turn, tag)
    turn.held.add(tag.source())
    may_be_a_call = not (draft.open_values or draft.since_tag.strip())
    return State.AFTER_DRAFT if may_be_a_call else let_go(turn, tag)


def let_go(turn: Turn, _tag: Tag) -> State:
    return State.CONTENT if settling.let_go(turn) else State.INVENTED_TURN


def eos(turn: Turn, tag: Tag) -> State:
    """In code, a sentence or a value, it ends the turn only if nothing follows."""
    draft = _draft(turn)
    draft.prose.line.see(tag.lead)
    in_value = draft.open_values > 0 or "{" in draft.since_tag
    is_data = in_value or draft.prose.in_code() or draft.prose.may_mention()
    return markup(turn, tag) if is_data else end_turn(turn, tag)


def end_turn(turn: Turn, tag: Tag) -> State:
    if tag.lead:
        _hold_after_calls(turn, tag.lead, len(tag.text))
    return settling.end_turn(turn, "stop", len(tag.text))


def after_calls(turn: Turn, lexeme: str | Tag) -> State:
    """Any of it may show that the block's end was only quoted, so all of it is kept."""
    _hold_after_calls(turn, lexeme if isinstance(lexeme, str) else lexeme.source(), 0)
    draft = turn.draft = turn.draft or Draft(turn.prose.copy(), False)
    if isinstance(lexeme, str):
        draft.last_tag = draft.last_tag if lexeme.isspace() else ""
        return State.AFTER_CALLS
    if lexeme.kind is Kind.NEXT_TURN or _invents_turn(draft, lexeme):
        return State.INVENTED_TURN
    draft.last_tag = lexeme.text
    is_markup = lexeme.kind is Kind.MARKUP or lexeme.kind is Kind.WRAPPER
    return State.IN_DOUBT if is_markup else State.AFTER_CALLS


def _hold_after_calls(turn: Turn, source: str, read_since: int) -> None:
    if turn.is_strict:
        start = turn.lexer.offset() - read_since - len(source)
        raise FormatError(FaultKind.TEXT_AFTER_BLOCK, start, source)
    turn.held.add(source)
    turn.is_well_formed = False


def _invents_turn(draft: Draft, tag: Tag) -> bool:
    is_think_tag = tag.kind is Kind.THINK or tag.kind is Kind.THINK_END
    follows_header = draft.last_tag == ASSISTANT and not draft.since_tag.strip()
    is_quoted = draft.open_values > 0 or draft.prose.in_code() or draft.prose.is_reasoning
    return is_think_tag and follows_header and not is_quoted


def _names_tool(turn: Turn, tag: Tag) -> bool:
    name = _QUOTED_NAME.search(tag.text)
    return name is not None and turn.rules.may_be_tool(name[1])


def _draft(turn: Turn) -> Draft:
    assert turn.draft is not None
    return turn.draft
