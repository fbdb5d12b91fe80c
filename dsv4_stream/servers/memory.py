"""Restoring reasoning. Its key is the random end of the turn's call ids, which no other id has."""

import re

from dsv4_stream.memory import ReasoningMemory
from dsv4_stream.prompt.messages import Message
from dsv4_stream.servers import metrics

_OWN_CALL_ID = re.compile(r"(?:call|toolu)_\d+_([0-9a-f]{24})")


def restore_reasoning(memory: ReasoningMemory, messages: list[Message]) -> None:
    """Fill in the reasoning of each answer that comes back with our calls and without it."""
    for message in messages:
        # Some clients send a space, to get past servers that demand the field.
        if message.calls and (not message.reasoning or message.reasoning.isspace()):
            matches = (_OWN_CALL_ID.fullmatch(call.id) for call in message.calls)
            if own := next(filter(None, matches), None):
                entry = memory.recall(own[1])
                metrics.reasoning.labels("restored" if entry else "missed").inc()
                message.reasoning = entry.reasoning if entry else message.reasoning
