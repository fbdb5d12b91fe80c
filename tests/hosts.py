"""A stand-in for a hosted chat endpoint: its replies, the ways in which it leaks, and a client."""

import json
import re

from support import DSML

ENVELOPE = {"id": "chat-1", "created": 1, "model": "m", "provider": "unknown to the SDK"}
USAGE = {
    **{"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    "completion_tokens_details": {"reasoning_tokens": 2},
}
CLOSERS = f"</{DSML}parameter>\n</{DSML}invoke>\n</{DSML}tool_calls>"


def completion(content="", calls=(), finish=None, **fields):
    """A whole reply. Each call is a name, and its arguments as a dict or as text."""
    message = {"role": "assistant", "content": content, **fields}
    for n, (name, given) in enumerate(calls):
        function = {
            "name": name,
            "arguments": given if isinstance(given, str) else json.dumps(given),
        }
        call = {"id": f"host-{n}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    finish = finish or ("tool_calls" if calls else "stop")
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE}


def chunk(delta, finish=None, index=0, **fields):
    choice = {"index": index, "delta": delta, "finish_reason": finish, **fields}
    return {**ENVELOPE, "object": "chat.completion.chunk", "choices": [choice]}


def chunks(whole, split=lambda text: re.findall("(?s).{1,3}", text)):
    """The same reply as a stream, with its usage in a last chunk."""
    (choice,) = whole["choices"]
    message, deltas = choice["message"], [{"role": "assistant", "content": ""}]
    for key in ("reasoning_content", "reasoning", "content"):
        deltas += [{key: piece} for piece in split(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        pieces = [{**call, "function": {**call["function"], "arguments": ""}}]
        pieces += [
            {"function": {"arguments": text}} for text in split(call["function"]["arguments"])
        ]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    usage = {**chunk({}), "choices": [], "usage": USAGE}
    return [*map(chunk, deltas), chunk({}, choice["finish_reason"]), usage]


def sse(stream):
    return [*(f"data: {json.dumps(each)}\n\n".encode() for each in stream), b"data: [DONE]\n\n"]


def refusal(status, text, headers=()):
    return status, [json.dumps({"error": {"message": text}}).encode()], headers


def serve(backend, *replies, is_strict=False):
    """Have a `servers.Backend` give these in turn: whole replies, or answers in its own form.

    A strict host, like DeepSeek, refuses a history whose calls lack their reasoning.
    """
    left = iter(replies)

    def script(body):
        calling = [each for each in body["messages"] if each.get("tool_calls")] if is_strict else []
        if any(each.get("reasoning_content") is None for each in calling):
            problem = "The `reasoning_content` in the thinking mode must be passed back to the API."
            return refusal(400, problem)
        reply = next(left)
        if not isinstance(reply, dict):
            return reply
        if body.get("stream"):
            return 200, sse(chunks(reply)), [("Content-Type", "text/event-stream")]
        return 200, [json.dumps(reply).encode()], [("Content-Type", "application/json")]

    backend.follow(script)


def seen(reply, index=0):
    """What a client makes of one choice of a whole reply, or of a list of chunks."""
    result = {"reasoning": "", "content": "", "calls": [], "ids": [], "finish": None}
    for each in reply if isinstance(reply, list) else [reply]:
        for choice in [choice for choice in each["choices"] if choice["index"] == index]:
            part = choice.get("delta") or choice.get("message") or {}
            result["reasoning"] += part.get("reasoning_content") or part.get("reasoning") or ""
            result["content"] += part.get("content") or ""
            result["finish"] = choice.get("finish_reason") or result["finish"]
            for call in part.get("tool_calls") or []:  # each must be whole
                assert call.get("index", len(result["ids"])) == len(result["ids"])
                function = call["function"]
                result["calls"].append(
                    (function["name"], json.loads(function["arguments"] or "{}"))
                )
                result["ids"].append(call["id"])
    return result
