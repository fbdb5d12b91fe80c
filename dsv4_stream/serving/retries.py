"""Second tries at dropped calls: which deserve one, and what the client has seen of it."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream.events import AnyEvent, Fault, FaultKind, Finish, ToolCallEnd, ToolCallStart
from dsv4_stream.serving.grammar import invoke_opener
from dsv4_stream.serving.plan import Plan

# A call is dropped as one of these, with no index, if not even its name can be read.
_OF_NAMELESS_CALLS: Final = (
    FaultKind.ATTRIBUTE_SYNTAX,
    FaultKind.RUNAWAY_NAME,
    FaultKind.UNREADABLE_CALL,
)


@final
class Retries:
    """Those of one turn."""

    def __init__(self, plan: Plan, most: int) -> None:
        self.count = 0
        self.last_call = ToolCallStart(-1, "")  # the caller keeps it up to date
        self.is_pending = False  # until the call that is tried again begins
        self._plan = plan
        self._most = most
        self._index = 0  # of that call
        self._offset = 0

    def is_deserved(self, fault: Fault, rest: list[AnyEvent]) -> bool:
        """`rest` is the events that came with `fault`, from it on."""
        is_of_a_call = fault.index is not None or fault.kind in _OF_NAMELESS_CALLS
        if not (fault.effect == "dropped" and is_of_a_call and self.count < self._most):
            return False
        prefill = self._plan.request.prefill
        if not self._plan.tools or (prefill and invoke_opener(self._plan, None) in prefill.content):
            return False  # no call is wanted, or the client has begun this one
        # A model that abandons a value may have tried again by itself.
        is_replaced = fault.kind is FaultKind.ABANDONED_VALUE and any(
            isinstance(event, ToolCallEnd) for event in rest
        )
        return not is_replaced

    def begin(self, fault: Fault) -> str:
        """Count a try at the call that `fault` dropped, and return the opener to go on from."""
        plan, call, is_named = self._plan, self.last_call, fault.index is not None
        self.count += 1
        self.is_pending = True
        self._index, self._offset = call.index if is_named else call.index + 1, fault.offset
        is_declared = is_named and any(tool.shown.name == call.name for tool in plan.tools)
        return invoke_opener(plan, call.name if is_declared else None)

    def skip_repeats(self, events: list[AnyEvent]) -> list[AnyEvent]:
        """The new parser may still hold what the old one gave out before the retried call."""
        for at, event in enumerate(events):
            if (
                (isinstance(event, ToolCallStart) and event.index >= self._index)
                or (isinstance(event, Fault) and event.offset >= self._offset)
                or isinstance(event, Finish)
            ):
                self.is_pending = False
                return events[at:]
        return []
