"""A Chat request on its way to a host: what it lets the model call, and the reasoning it lacks.

It is the host's to check, so any shape is read, and what is not understood is left as it is.
"""

import hashlib
import json
from typing import Any

from dsv4_stream.memory import ReasoningMemory, Remembered
from dsv4_stream.repair.calls import read_call
from dsv4_stream.repair.history import repair_history
from dsv4_stream.repair.objects import fields_of
from dsv4_stream.repair.reasoning import DETAILS, REASONING_KEYS
from dsv4_stream.repair.texts import Offer

Json = dict[str, Any]

_BLANK = " "  # some hosts take an empty string for none


def read_offer(request: Json) -> Offer:
    tools, choice = request.get("tools"), request.get("tool_choice")
    if not isinstance(tools, list) or choice == "none":
        return Offer([])
    fields, allowed = fields_of(choice), None
    listed = fields_of(fields.get("allowed_tools") or fields).get("tools")
    if named := read_call(fields).name:
        allowed = [named]
    elif isinstance(listed, list):
        allowed = [read_call(fields_of(each)).name for each in listed]
    takes_one = named or request.get("parallel_tool_calls") is False
    return Offer(tools, allowed, 1 if takes_one else None)


def cleaned_history(request: Json) -> list[Any]:
    """A conversation that has never had tools is not about calls, whatever it quotes."""
    messages, tools = request["messages"], request.get("tools")
    tools = tools if isinstance(tools, list) and tools else None
    if tools is None and not any(fields_of(each).get("tool_calls") for each in messages):
        return list(messages)
    end = -1 if request.get("continue_final_message") else len(messages)
    return [*repair_history(messages[:end], tools), *messages[end:]]


def with_blank_reasoning(messages: list[Any]) -> list[Any]:
    """For a host that demands the reasoning of every answer, whether or not anyone has it."""
    key, other = REASONING_KEYS
    return [
        {**each, key: each.get(other) or _BLANK}
        if fields_of(each).get("role") == "assistant" and not each.get(key)
        else each
        for each in messages
    ]


class ClientMemory:
    """One client's part of a memory. Hosts may number their call ids, so an id is no key alone."""

    def __init__(self, memory: ReasoningMemory, client_key: str) -> None:
        self.restored = self.missed = 0
        self._memory = memory
        self._client_key = client_key

    def keep(self, messages: list[Any], calls: list[Json], entry: Remembered) -> None:
        for key in self._keys(messages, len(messages), calls[0]):
            self._memory.keep(key, entry)

    def restore(self, messages: list[Any]) -> None:
        """Put a copy with its reasoning in place of each answer that has calls, and lacks it."""
        for index, message in enumerate(messages):
            calls = fields_of(message).get("tool_calls")
            if not (calls and isinstance(calls, list)) or _has_reasoning(message):
                continue
            found = map(self._memory.recall, self._keys(messages, index, fields_of(calls[0])))
            if entry := next(filter(None, found), None):
                messages[index] = {**message, entry.field: entry.reasoning}
            self.restored += entry is not None
            self.missed += entry is None

    def _keys(self, messages: list[Any], index: int, call: Json) -> list[str]:
        """The first tells apart two like calls of one conversation. The second survives edits."""
        _, name, text, arguments = read_call(call)
        own = [self._client_key, call.get("id"), name, text if arguments is None else arguments]
        place = [index, fields_of(messages[index - 1]).get("content") if index else None]
        spelt = (json.dumps(each, sort_keys=True, default=str) for each in (own + place, own))
        return [hashlib.sha256(each.encode()).hexdigest() for each in spelt]


def _has_reasoning(message: Json) -> bool:
    """Some clients send a space, to get past hosts that demand the field."""
    return any(str(message.get(key) or "").strip() for key in (*REASONING_KEYS, DETAILS))
