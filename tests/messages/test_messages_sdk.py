"""The real `anthropic` SDK, through the real gateway."""

import threading

import anthropic
import pytest
from anthropic.types import Message
from messages_support import MESSAGES_TOOLS, checked_events, closed_blocks
from servers import both_ways, gateway, in_step
from support import EOS, block, invoke, parameter

TURN = "Hm.\u2028</think>Both." + block(
    invoke("shell", parameter("command", 'echo "é\n😀"'), parameter("timeout", "5", "false")),
    invoke("finish", "\n"),
)
USER = {"role": "user", "content": "Hi"}
BODY = {"model": "m", "max_tokens": 500, "thinking": {"type": "adaptive"}, "tools": MESSAGES_TOOLS}


@pytest.fixture(scope="module")
def client(backend):
    with gateway("--backend", backend.url, "--keep-alive", 0.05) as served:
        url = served.url.removesuffix("/v1")
        with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as made:
            yield made.messages


def test_every_event_has_its_type(client, backend):
    signs, lines = threading.Semaphore(0), []
    backend.play(in_step(["", *TURN.splitlines(keepends=True)], signs))
    with client.with_streaming_response.create(**BODY, messages=[USER], stream=True) as response:
        for line in response.iter_lines():
            lines.append(line + "\n")
            if '"delta":' in line and line.endswith(':""}}'):
                signs.release()
    events = checked_events("".join(lines).encode())
    kinds = [kept["type"] for kept in closed_blocks(events)]
    assert kinds == ["thinking", "text", "tool_use", "tool_use"]
    assert any("" in event.get("delta", {}).values() for event in events), "no keep-alive"


@both_ways
def test_the_sdks_own_reply_extends_what_was_sampled(client, backend, stream):
    def answer(*messages):
        if not stream:
            return client.create(**BODY, messages=messages)
        with client.stream(**BODY, messages=messages) as events:
            return events.get_final_message()

    backend.play(TURN, "</think>Done.")
    reply = answer(USER)
    Message.model_validate(reply.to_dict(), strict=True)
    results = [
        {"type": "tool_result", "tool_use_id": use.id, "content": use.name}
        for use in reversed(reply.content[2:])
    ]
    last = answer(USER, reply.to_param(), {"role": "user", "content": results})
    assert (reply.stop_reason, last.stop_reason) == ("tool_use", "end_turn")
    first, second = [request.body["prompt"] for request in backend.requests]
    assert second.startswith(f"{first}{TURN}{EOS}<｜User｜><tool_result>shell</tool_result>")
