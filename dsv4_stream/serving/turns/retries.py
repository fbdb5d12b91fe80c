"""A second try at a call: which call gets one, and the text from which the model goes on."""

from __future__ import annotations

from typing import Any

from dsv4_stream.events import AnyEvent, Fault, FaultKind, ParameterDelta, ToolCallEnd, fields_of
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.calls import CallWriter
from dsv4_stream.prompt.controls import markup
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import EarlierCall, Message
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns.grammar import invoke_opener


def may_rewrite_calls(plan: Plan) -> bool:
    """Not if no call is wanted, or the client has begun the block itself."""
    prefill = plan.request.prefill
    return bool(plan.tools) and not (prefill and DSML in prefill.content)


def name_of_lost_call(events: list[AnyEvent], names: list[str]) -> str:
    """Empty if it is not known. `names` are those of the turn's calls, by index."""
    ends = [event.index for event in events if isinstance(event, ToolCallEnd)]
    for fault in events:
        if not isinstance(fault, Fault) or fault.effect != "dropped":
            continue
        if fault.kind is FaultKind.AFTER_LOST_CALL:
            break
        if fault.index is not None and fault.index > max(ends, default=-1):
            return names[fault.index]
    return ""


def shown_draft(events: list[AnyEvent]) -> str:
    """A last draft that was too damaged to run, and so came out as text; or `""`."""
    shown = [each for each in events if isinstance(each, Fault) and each.effect == "shown"]
    return shown[-1].text if shown else ""


def write_again(plan: Plan, text: str, kept: list[ToolCallEnd]) -> list[Segment]:
    """The answer's text and its good calls, in an open block, with no slip left to imitate."""
    fragments = [text]
    calls = [EarlierCall(call.name, call.arguments) for call in kept]
    CallWriter(fragments, plan.style).write_block(calls, Message("assistant"))
    del fragments[-len(markup(plan.dialect.tags.wrapper_end)) :]
    return to_segments(fragments, mends_surrogates=True)


def write_opener(plan: Plan, name: str | None) -> list[Segment]:
    start = invoke_opener(plan, None)
    fragments = [*markup(start), invoke_opener(plan, name).removeprefix(start)]
    return to_segments(fragments, mends_surrogates=True)


def renumbered(event: Any, first_index: int) -> Any:
    """A new parser counts calls from 0, but a turn uses each index once."""
    if isinstance(event, ParameterDelta):  # nearly all are
        return ParameterDelta(event.index + first_index, event.text)
    fields: dict[str, Any] = fields_of(event)
    if "index" not in fields:
        return event
    return type(event)(**{**fields, "index": fields["index"] + first_index})
