"""What clients make of a Messages stream."""

import json

from anthropic.lib.streaming._messages import accumulate_event
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from pydantic import TypeAdapter
from support import TOOLS, messages_tools

_EVENTS = TypeAdapter(RawMessageStreamEvent)
_DELTAS = {
    "thinking": ("thinking_delta", "signature_delta"),
    "text": ("text_delta",),
    "tool_use": ("input_json_delta",),
}
FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
MESSAGES_TOOLS = messages_tools(TOOLS)


def checked_events(stream):
    """The events in a stream's bytes, each valid by the SDK's types and named as it is typed."""
    *frames, rest = stream.decode("ascii").split("\n\n")
    assert not rest
    events = []
    for frame in frames:
        name, data = frame.split("\n")
        event = json.loads(data.removeprefix("data: "))
        assert name == f"event: {event['type']}"
        if event["type"] == "error":
            ErrorResponse.model_validate(event, strict=True)
        elif event["type"] != "ping":
            _EVENTS.validate_python(event, strict=True)
        events.append(event)
    return events


def closed_blocks(events):
    """What Claude Code keeps of a stream: the blocks that were closed."""
    closed, count = [], 0
    for event in events:
        if event["type"] == "content_block_start":
            block, arguments, count = dict(event["content_block"]), "", count + 1
        if "index" in event:
            assert (event["index"], block is None) == (count - 1, False)
        if event["type"] == "content_block_delta":
            (_, kind), (key, text) = event["delta"].items()
            assert kind in _DELTAS[block["type"]]
            if key == "partial_json":
                arguments += text
            else:
                block[key] += text
        elif event["type"] == "content_block_stop":
            closed.append({**block, "input": json.loads(arguments)} if "input" in block else block)
            block = None
    return closed


def read_with_sdk(stream):
    """The message that the real SDK gathers from a stream's bytes."""
    snapshot, buffers = None, {}
    for event in checked_events(stream):
        if event["type"] != "ping":
            snapshot = accumulate_event(event=event, current_snapshot=snapshot, json_bufs=buffers)
    return snapshot.to_dict()


def message_outcome(message):
    """A message in the shape of a fault vector's `expect`."""
    Message.model_validate(message, strict=True)
    blocks = message["content"]
    return {
        "reasoning_content": "".join(block.get("thinking", "") for block in blocks),
        "content": "".join(block.get("text", "") for block in blocks),
        "tool_calls": [
            {"name": block["name"], "arguments": block["input"]}
            for block in blocks
            if block["type"] == "tool_use"
        ],
        "finish_reason": FINISH_REASONS[message["stop_reason"]],
    }
