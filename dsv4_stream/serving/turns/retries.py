"""A second try at a call: which calls deserve one, and the text from which the model goes on."""

from __future__ import annotations

from typing import Any, Final

from dsv4_stream.events import AnyEvent, Fault, FaultKind, ToolCallEnd, fields_of
from dsv4_stream.format.dialects import DSML
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.calls import CallWriter
from dsv4_stream.prompt.controls import markup
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import Message, ToolCall
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns.grammar import invoke_opener

# A call is dropped as one of these, with no index, if not even its name can be read.
_OF_NAMELESS_CALLS: Final = (FaultKind.RUNAWAY_NAME, FaultKind.UNREADABLE_CALL)
# Markup that is shown as one of these may well be an example.
_OF_EXAMPLES: Final = (FaultKind.STRAY_MARKUP, FaultKind.UNVOUCHED_CALL)


def may_rewrite_calls(plan: Plan) -> bool:
    """Not if no call is wanted, or the client has begun the block itself."""
    prefill = plan.request.prefill
    return bool(plan.tools) and not (prefill and DSML in prefill.content)


def first_lost_call(events: list[AnyEvent], names: list[str]) -> tuple[int, str] | None:
    """Its offset, and its name or `""`. `names` are those of the turn's calls, by index."""
    ends = [event for event in events if isinstance(event, ToolCallEnd)]
    for fault in events:
        if not isinstance(fault, Fault) or fault.effect != "dropped":
            continue
        index, kind = fault.index, fault.kind
        if index is None:
            if kind in _OF_NAMELESS_CALLS:  # a call to a tool that is not allowed is no loss
                return fault.offset, ""
            continue
        # A model that abandons a value may have tried again by itself.
        comes_again = any(end.index > index and end.name == names[index] for end in ends)
        if not (
            kind is FaultKind.SURPLUS_CALL or (kind is FaultKind.ABANDONED_VALUE and comes_again)
        ):
            return fault.offset, names[index]
    return None


def damaged_draft(plan: Plan, events: list[AnyEvent]) -> str:
    """A whole block for the request's tools that only its damage kept from running, or `""`."""
    closer = plan.dialect.tags.wrapper_end
    for fault in events:
        if not isinstance(fault, Fault) or fault.effect != "shown" or fault.kind in _OF_EXAMPLES:
            continue
        names_a_tool = any(f'name="{tool.shown.name}"' in fault.text for tool in plan.tools)
        if names_a_tool and fault.text.endswith(closer):
            return fault.text
    return ""


def write_again(plan: Plan, text: str, kept: list[ToolCallEnd], name: str | None) -> list[Segment]:
    """The answer's text, its good calls and the next opener, with no slip left to imitate."""
    fragments = [text]
    calls = [ToolCall(call.name, call.arguments) for call in kept]
    CallWriter(fragments, plan.style).write_block(calls, Message("assistant"))
    del fragments[-len(markup(plan.dialect.tags.wrapper_end)) :]
    start = invoke_opener(plan, None)
    fragments += [*markup(start), invoke_opener(plan, name).removeprefix(start)]
    return to_segments(fragments, mends_surrogates=True)


def renumbered(event: Any, first_index: int) -> Any:
    """A new parser counts calls from 0, but a turn uses each index once."""
    fields: dict[str, Any] = fields_of(event)
    if "index" not in fields:
        return event
    return type(event)(**{**fields, "index": fields["index"] + first_index})
