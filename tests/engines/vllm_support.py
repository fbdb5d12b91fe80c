"""What a client makes of vLLM's deltas."""

import json


def accumulate(deltas):
    """Join deltas, given as dicts, into a message in the shape of a fault vector's `expect`."""
    calls = []
    for call in (call for delta in deltas for call in delta.get("tool_calls") or []):
        if call.get("id"):
            assert call["index"] == len(calls)
            calls.append(dict(call["function"]))
        else:
            assert not call["function"].get("name")
            calls[call["index"]]["arguments"] += call["function"]["arguments"]
    return {
        "reasoning_content": "".join(delta.get("reasoning") or "" for delta in deltas),
        "content": "".join(delta.get("content") or "" for delta in deltas),
        "tool_calls": calls,
    }


def runnable(message):
    """The message with its arguments decoded, less the calls whose arguments are not JSON."""
    calls = []
    for call in message["tool_calls"]:
        try:
            calls.append({"name": call["name"], "arguments": json.loads(call["arguments"])})
        except json.JSONDecodeError:
            assert call["arguments"].startswith("{")
    return {**message, "tool_calls": calls}
