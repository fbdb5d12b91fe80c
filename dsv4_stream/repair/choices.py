"""One choice of a reply: its reasoning, its content and its calls, and what they mean together."""

from collections.abc import Callable
from typing import Any, Final

from dsv4_stream.events import EndReason, Fault, FaultKind
from dsv4_stream.format.dialects import THINK_END
from dsv4_stream.format.records import Record
from dsv4_stream.repair.calls import HostCalls, new_call_id
from dsv4_stream.repair.joining import join_calls
from dsv4_stream.repair.objects import changed, fields_of, is_object
from dsv4_stream.repair.reasoning import ReasoningFields
from dsv4_stream.repair.texts import Offer, Text

OnFault = Callable[[Fault], object]

# With any other reason, such as "length" or "content_filter", the model was cut off.
STOPPED: Final = ("stop", "tool_calls", "function_call", "tool_use", "eos", "eos_token", "end_turn")


class ChoiceRepair:
    """`part` names what holds the text: "delta" in a stream, and "message" in a whole reply."""

    def __init__(self, offer: Offer, on_fault: OnFault | None, part: str) -> None:
        self.reasoning, self.content = ReasoningFields(offer), Text(offer, False)
        self.host = HostCalls(offer)
        self.has_answer = False  # the host has sent content or a call
        self.has_failed = False  # the host has sent an error, so no call is passed on
        self.is_over = False
        self.ending: EndReason | None = None
        self.finish_reason: object = None  # as the host spelt it
        self.calls: list[dict[str, Any]] = []
        self.faults: list[Fault] = []
        self.lost_call = False
        self._offer = offer
        self._on_fault = on_fault
        self._part = part

    def repair(self, choice: Any, is_last: bool) -> Any:
        """The choice that should have been sent in place of this one: itself, if that is right."""
        fields = fields_of(choice)
        part, reason = fields.get(self._part), fields.get("finish_reason")
        changes: dict[str, Any] = {}
        if not self.is_over:
            self.has_failed = self.has_failed or reason == "error"
            self._read(fields_of(part), changes, reason, is_last or bool(reason))
        if not (changes or reason):
            return choice
        outer: dict[str, Any] = {}
        if changes:
            outer[self._part] = changed(part if is_object(part) else {}, changes)
        if self.calls and reason in STOPPED and self.calls != self.host.received:
            outer["finish_reason"] = "tool_calls"
        elif reason == "tool_calls" and self.faults and not self.calls:
            outer["finish_reason"] = "stop"
        self.finish_reason = outer.get("finish_reason", reason)
        return changed(choice, outer)

    def _read(
        self, part: dict[str, Any], changes: dict[str, Any], reason: object, is_last: bool
    ) -> None:
        is_whole = self._part == "message"
        self.reasoning.read(part, changes, is_whole)
        said, pieces = part.get("content"), part.get("tool_calls")
        is_answer = bool(said) or bool(part.get("refusal")) or bool(part.get("function_call"))
        content = said = said if isinstance(said, str) else ""
        if said:
            content, is_answer = self.content.feed(said), not said.isspace()
        if pieces and isinstance(pieces, list) and all(map(is_object, pieces)):
            is_answer = True
            for piece in pieces:
                self.host.add(piece, is_whole)
            if self._offer.tools:
                changes["tool_calls"] = None
        if is_answer or (is_last and self.has_answer):
            self.has_answer = True
            self.reasoning.end(part, changes, None, False)
        if is_last:
            self.ending = None if not reason else "stop" if reason in STOPPED else "length"
            self.reasoning.end(part, changes, self.ending, True)
            content += self.content.finish(self.ending, bool(self.host.received))
            self._settle(changes, reason)
        if content != said:
            changes["content"] = content
        if is_last and is_whole:
            for key in [key for key, value in changes.items() if value == part.get(key)]:
                del changes[key]

    def _settle(self, changes: dict[str, Any], reason: object) -> None:
        """Decide the calls, report the faults, and set the field that holds the calls."""
        self.is_over = True
        host, reasoning, most = self.host, self.reasoning.main, self._offer.max_calls
        calls, is_lost = join_calls(host, reasoning, self.content, self.ending != "stop")
        if not self._offer.tools:
            self.calls = host.received
            return
        if most is not None and (self.content.calls or reasoning.calls):
            for call in calls[most:]:
                host.drop(call, FaultKind.SURPLUS_CALL)
            calls = calls[:most]
        for call in [] if self.has_failed else calls:
            self.calls.append(call.fields)
        is_lost = is_lost or (reason == "tool_calls" and not calls)
        self.lost_call = is_lost and self.ending == "stop" and len(calls) != most
        self.faults = reasoning.faults + self.content.faults + host.faults
        if self._on_fault is not None:
            for fault in self.faults:
                self._on_fault(fault)
        is_whole = self._part == "message"
        if is_whole and self.calls == host.received:
            changes.pop("tool_calls", None)
        elif self.calls:
            self.calls = [{**call, "id": call["id"] or new_call_id()} for call in self.calls]
            changes["tool_calls"] = self.calls if is_whole else self.numbered_calls()

    def numbered_calls(self) -> list[dict[str, Any]]:
        """The calls as a chunk holds them."""
        return [{"index": index, **call} for index, call in enumerate(self.calls)]

    def record(self) -> Record:
        """The turn as the model may have written it, for `dsv4-stream parse --jsonl`."""
        reasoning = "".join(self.reasoning.main.received)
        answer = "".join(self.content.received) + self.host.written
        text = reasoning + THINK_END * bool(reasoning and answer) + answer
        tools = list(self._offer.tools)
        return Record(text, self.ending, "thinking" if reasoning else "chat", None, tools)
