"""One choice of a reply: its reasoning, its content and its calls, and what they mean together."""

from collections.abc import Callable, Sequence
from typing import Any

from dsv4_stream.events import EndReason, Fault
from dsv4_stream.repair.calls import Call, HostCalls
from dsv4_stream.repair.objects import changed, fields_of, get
from dsv4_stream.repair.texts import REASONING_KEYS, Text

OnFault = Callable[[Fault], object]

# With any other reason, such as "length" or "content_filter", the model was cut off.
_STOPPED = ("stop", "tool_calls", "function_call", "tool_use", "eos", "eos_token", "end_turn")


class Choice:
    """`part` names what holds the text: "delta" in a stream, and "message" in a whole reply."""

    def __init__(self, tools: Sequence[object], on_fault: OnFault | None, part: str) -> None:
        self.reasoning, self.content = Text(tools, True), Text(tools, False)
        self.host = HostCalls(tools)
        self.is_over = False
        self.ending: EndReason | None = None
        self.finish_reason: object = None  # as the host spelt it
        self.calls: list[Call] = []
        self.faults: list[Fault] = []
        self._on_fault = on_fault
        self._part = part
        self.reasoning_keys: list[str] = []  # some hosts send the same text under both
        self._has_answer = False

    def has_lost_its_call(self) -> bool:
        """Whether the model ended its turn with a call, and no call is left."""
        texts = self.reasoning, self.content
        is_lost = any(text.ends_in_lost_call for text in texts) or bool(self.host.received)
        # Reasoning keeps a call that cannot run, as text. With no answer, the turn ended in it.
        is_lost |= not self._has_answer and any(f.effect == "shown" for f in self.reasoning.faults)
        return is_lost and self.ending == "stop" and not self.calls

    def repair(self, choice: Any, is_last: bool) -> Any:
        """The choice that should have been sent in place of this one: itself, if that is right."""
        part, reason = get(choice, self._part), get(choice, "finish_reason")
        changes = (
            {} if self.is_over else self._read(fields_of(part), reason, is_last or bool(reason))
        )
        if not (changes or reason):
            return choice
        outer = {self._part: changed(part or {}, changes)} if changes else {}
        if self.calls and reason in _STOPPED and self.calls != self.host.received:
            outer["finish_reason"] = "tool_calls"
        elif reason == "tool_calls" and self.faults and not self.calls:
            outer["finish_reason"] = "stop"
        self.finish_reason = outer.get("finish_reason", reason)
        return changed(choice, outer)

    def _read(self, part: dict[str, Any], reason: object, is_last: bool) -> dict[str, Any]:
        """The fields of `part` that must change."""
        changes: dict[str, Any] = {}
        thought = reasoning = content = ""
        said, pieces = part.get("content"), part.get("tool_calls")
        if keys := [key for key in REASONING_KEYS if key in part and _is_text(part[key])]:
            thought = part[keys[0]]
            self.reasoning_keys = keys if part[keys[-1]] == thought else keys[:1]
            reasoning = self.reasoning.feed(thought)
        said = said if isinstance(said, str) else ""
        if said:
            content = self.content.feed(said)
        for piece in pieces or ():
            self.host.add(piece, self._part == "message")
            changes["tool_calls"] = None
        if pieces or said.strip() or (is_last and self._has_answer):
            self._has_answer = True
            reasoning += self.reasoning.end_as_draft()
        if is_last:
            self.ending = None if not reason else "stop" if reason in _STOPPED else "length"
            reasoning += self.reasoning.finish(self.ending)
            content += self.content.finish(self.ending)
            changes = self._settle() or changes
            if self._part == "message" and self.calls == self.host.received:
                changes = {}
        if reasoning != thought:
            changes.update(dict.fromkeys(self.reasoning_keys, reasoning))
        if content != said:
            changes["content"] = content
        return changes

    def _settle(self) -> dict[str, Any]:
        """Decide the calls, report the faults, and give the field that holds the calls, if any."""
        self.is_over = True
        self.calls = self.host.settle(self.reasoning, self.content, self.ending != "stop")
        self.faults = self.reasoning.faults + self.content.faults + self.host.faults
        if self._on_fault is not None:
            for fault in self.faults:
                self._on_fault(fault)
        calls = self.calls if self._part == "message" else self.numbered_calls()
        return {"tool_calls": calls} if calls else {}

    def numbered_calls(self) -> list[Call]:
        """The calls as a chunk holds them."""
        return [{"index": index, **call} for index, call in enumerate(self.calls)]


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""
