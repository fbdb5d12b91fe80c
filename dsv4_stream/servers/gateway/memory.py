"""The reasoning of recent turns with calls, for clients that do not send it back.

Without it the model would lose its plan at every step of a tool loop. It is kept under the random
end of the turn's call ids, which only the client that got them knows.
"""

import re
import sys
import threading
from collections import OrderedDict

from dsv4_stream.prompt.messages import Message
from dsv4_stream.servers import metrics

_OWN_CALL_ID = re.compile(r"(?:call|toolu)_\d+_([0-9a-f]{24})")
_BYTES_PER_ENTRY = 200


class ReasoningMemory:
    """What was used longest ago goes first. Threads can share it."""

    def __init__(self, most_bytes: int) -> None:
        self._free = most_bytes
        self._most = most_bytes
        self._kept: OrderedDict[str, str] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, unique: str, reasoning: str) -> None:
        if _size(reasoning) > self._most:
            return
        with self._lock:
            self._kept[unique] = reasoning
            self._free -= _size(reasoning)
            while self._free < 0:
                self._free += _size(self._kept.popitem(last=False)[1])

    def restore(self, messages: list[Message]) -> None:
        """Fill in the reasoning of each answer that comes back with our calls and without it."""
        for message in messages:
            # Some clients send a space, to get past servers that demand the field.
            if message.calls and (not message.reasoning or message.reasoning.isspace()):
                matches = (_OWN_CALL_ID.fullmatch(call.id) for call in message.calls)
                if own := next(filter(None, matches), None):
                    message.reasoning = self._recall(own[1]) or message.reasoning

    def _recall(self, unique: str) -> str:
        with self._lock:
            if is_kept := unique in self._kept:
                self._kept.move_to_end(unique)
            metrics.reasoning.labels("restored" if is_kept else "missed").inc()
            return self._kept.get(unique, "")


def _size(reasoning: str) -> int:
    return sys.getsizeof(reasoning) + _BYTES_PER_ENTRY
