"""What a client makes of an engine's replies."""

import json

from scripted.play import MODEL
from support import TOOLS

QUESTION = [{"role": "user", "content": "Go on."}]


def message(reasoning="", content="", calls=()):
    return {"reasoning_content": reasoning, "content": content, "tool_calls": list(calls)}


def without_finish(expected):
    return {key: value for key, value in expected.items() if key != "finish_reason"}


def reasoning_of(delta):
    return delta.get("reasoning") or delta.get("reasoning_content") or ""


def chunks(response):
    assert response.ok, response.text
    lines = response.content.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def choices(response):
    return [choice for chunk in chunks(response) for choice in chunk["choices"]]


def chat_body(mode="thinking", **options):
    switch = {"thinking": mode == "thinking"}
    body = {"messages": QUESTION, "tools": TOOLS, "chat_template_kwargs": switch, **options}
    return {"model": MODEL, "max_tokens": 1000, **body}


def chat(engine, mode="thinking", **options):
    """The message and the finish reason, which have to be the same whole and streamed."""
    body = chat_body(mode, **options)
    response = engine.post("chat/completions", body)
    assert response.ok, response.text
    [choice] = response.json()["choices"]
    sent = choice["message"]
    calls = [call["function"] for call in sent.get("tool_calls") or []]
    whole = decoded(message(reasoning_of(sent), sent["content"] or "", calls))
    found = choices(engine.post("chat/completions", {**body, "stream": True}))
    streamed = decoded(accumulate([choice["delta"] for choice in found]))
    assert (streamed, found[-1]["finish_reason"]) == (whole, choice["finish_reason"])
    return whole, choice["finish_reason"]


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
        "reasoning_content": "".join(map(reasoning_of, deltas)),
        "content": "".join(delta.get("content") or "" for delta in deltas),
        "tool_calls": calls,
    }


def decoded(message):
    """The message with its arguments decoded. A call that is cut short raises."""
    calls = [
        {"name": call["name"], "arguments": json.loads(call["arguments"])}
        for call in message["tool_calls"]
    ]
    return {**message, "tool_calls": calls}
