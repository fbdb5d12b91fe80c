"""Tools in the shape of Responses, and the checks that every stream must pass."""

import json
from collections import defaultdict

import pytest
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter
from support import TOOLS, tool

EVENT = TypeAdapter(ResponseStreamEvent)


def flat(tools):
    return [{"type": "function", **each["function"]} for each in tools]


FUNCTIONS = flat(TOOLS)
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
PATCH = {"type": "custom", "name": "apply_patch", "description": "Edit.", "format": GRAMMAR}
SPAWN, MAIL, QUERY = flat(
    [
        tool("spawn", task="string"),
        tool("mail", to="string"),
        tool("q", query="string", limit="number"),
    ]
)
TEAM = {"type": "namespace", "name": "team", "description": "Work together.", "tools": [SPAWN]}
SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Find tools.",
    "parameters": QUERY["parameters"],
}


def text_of(item):
    parts = item.get("content") or item.get("summary")
    return "".join(part["text"] for part in parts) if parts else item.get("input")


def check(stream):
    """Each event has the SDK's type, deltas add up to their item, and no cut call can run."""
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    deltas = defaultdict(str)
    for event in stream:
        EVENT.validate_python(event, strict=True)
        if "delta" in event:
            deltas[event["item_id"]] += event["delta"]
        if event["type"] != "response.output_item.done":
            continue
        item = event["item"]
        if item["type"] != "tool_search_call":
            assert deltas[item["id"]] == item.get("arguments", text_of(item))
        if "call_id" in item and item["status"] != "completed":
            with pytest.raises(json.JSONDecodeError):
                json.loads(item["arguments"])
    return stream


def sdk_response(stream):
    """The last response, after the SDK's accumulator has accepted every event."""
    state = ResponseStreamState(input_tools=omit, text_format=omit)
    for event in stream:
        state.handle_event(EVENT.validate_python(event))
    return stream[-1]["response"]


def without_ids(output):
    return [{k: v for k, v in item.items() if k not in ("id", "call_id")} for item in output]


def outcome_of(response):
    """A response in the shape of a fault vector's `expect`."""
    items = defaultdict(list)
    for item in response["output"]:
        items[item["type"]].append(item)
    calls = [
        {"name": call["name"], "arguments": json.loads(call["arguments"])}
        for call in items["function_call"]
    ]
    reasons = {"incomplete": "length", "completed": "tool_calls" if calls else "stop"}
    return {
        "reasoning_content": "".join(map(text_of, items["reasoning"])),
        "content": "".join(map(text_of, items["message"])),
        "tool_calls": calls,
        "finish_reason": reasons[response["status"]],
    }
