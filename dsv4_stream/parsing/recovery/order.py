"""Which of a turn's calls run: the first ones that the model meant, and none after a lost one."""

from __future__ import annotations

import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import ASSISTANT, USER
from dsv4_stream.format.markup import MARKER
from dsv4_stream.parsing.recovery.findings import Call, Finding, Note, Source
from dsv4_stream.parsing.recovery.tags import RESULT_WORD
from dsv4_stream.parsing.recovery.values import may_hide_slip

_MADE_UP = re.compile(rf'(?<=[>\n])<[^<>/"\n]{{0,24}}(?i:{RESULT_WORD})|{USER}|{ASSISTANT}')
_PARAMETER_TAG = re.compile(
    rf"(?:\A|>)\s*<{MARKER} ?param|(</{MARKER}[^<>\n]{{0,16}}param(?!\w*alls))"
)
_NO_SLIPS = {
    FaultKind.CALL_IN_REASONING,
    FaultKind.MIXED_DIALECT,
    FaultKind.SEVERAL_BLOCKS,
    FaultKind.TEXT_AFTER_BLOCK,
    FaultKind.THINK_TAGS,
    FaultKind.TRUNCATED,
}


def choose_calls(source: Source, findings: list[Finding], lost_at: int | None) -> bool:
    """Spoil those that must not run, and say whether one that was meant is lost.

    `lost_at` is where markup that is not among the calls shows a loss, if it does.
    """
    _doubt_calls_before_loose_closer(source.text, findings)
    _doubt_edges(source, findings)
    rules, kept, is_lost, is_invented = source.rules, 0, False, False
    calls = [found for found in findings if isinstance(found, Call)]
    for before, call in zip([None, *calls], calls, strict=False):
        is_lost |= lost_at is not None and lost_at < call.opener and not is_invented
        if before is not None and call.opener > before.end + 1:
            is_invented |= _MADE_UP.search(source.text, before.end, call.opener) is not None
        has_room = rules.has_room_after(kept)
        call.is_refused = bool(call.name) and not (has_room and rules.allows(call.name))
        if call.drop_reason is FaultKind.TRUNCATED:
            pass
        elif call.is_refused:
            call.drop_reason = FaultKind.UNVOUCHED_CALL if has_room else FaultKind.SURPLUS_CALL
        elif is_invented:  # it rests on what the model made up
            call.drop_reason = FaultKind.INVENTED_TURN
        elif is_lost:
            call.spoil(FaultKind.AFTER_LOST_CALL)
        kept += call.drop_reason is None
        is_replaced = call.drop_reason is FaultKind.ABANDONED_VALUE and call is not calls[-1]
        is_lost |= call.drop_reason is not None and not (is_replaced or is_invented)
    return (is_lost or (lost_at is not None and not is_invented)) and rules.has_room_after(kept)


def _doubt_edges(source: Source, findings: list[Finding]) -> None:
    """Some slips leave a block well formed. Beside other trouble, their traces are not trusted."""
    calls = [found for found in findings if isinstance(found, Call)]
    notes = [found for found in findings if isinstance(found, Note)]
    kinds = {note.kind for note in notes + [note for call in calls for note in call.repairs]}
    kinds |= {call.drop_reason for call in calls if call.drop_reason}
    if kinds - _NO_SLIPS or any(call.quotes_markup for call in calls):
        for call in calls:
            for value in call.arguments.values():
                if may_hide_slip(source.text[value.start : value.end]):
                    call.spoil(FaultKind.DAMAGED_TAG)


def _doubt_calls_before_loose_closer(text: str, findings: list[Finding]) -> None:
    """A parameter's closer that closes nothing may be the true end of any value before it."""
    is_in_doubt = False
    for found in reversed(findings):
        if isinstance(found, Call) and found.drop_reason is None:
            found.drop_reason = FaultKind.MISSING_CLOSER if is_in_doubt else None
        elif isinstance(found, Call) or (isinstance(found, Note) and found.effect == "dropped"):
            is_in_doubt = is_in_doubt or _holds_loose_closer(text[found.start : found.end])


def _holds_loose_closer(text: str) -> bool:
    open_values = 0
    for tag in _PARAMETER_TAG.finditer(text):
        open_values += -1 if tag[1] else 1
        if open_values < 0:
            return True
    return False
