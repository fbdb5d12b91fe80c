"""Clients that do not send reasoning back."""

import anthropic
import pytest
from servers import QUESTION, both_ways, metrics
from support import EOS, TOOLS, block, invoke, messages_tools, parameter

from dsv4_stream.memory import ReasoningMemory, Remembered
from dsv4_stream.prompt.messages import EarlierCall, Message
from dsv4_stream.servers.memory import restore_reasoning

TURN = "My plan.</think>" + block(invoke("shell", parameter("command", "ls")))
(USER,) = QUESTION["messages"]


def assert_extends(backend):
    first, second = [request.body["prompt"] for request in backend.requests]
    assert second.startswith(first + TURN + EOS)


def answer_with(call_id):
    function = {"name": "shell", "arguments": '{"command": "ls"}'}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "a"},
    ]


@both_ways
def test_chat(served, backend, stream):
    backend.play(TURN, "</think>Done.")
    create = served.client.chat.completions.create
    reply = create(**QUESTION, tools=TOOLS, stream=stream)
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    (call,) = [call for part in parts for call in part.tool_calls or []]
    before = metrics(served)
    create(model="m", messages=[USER, *answer_with(call.id)], tools=TOOLS)
    assert_extends(backend)
    assert (metrics(served) - before)["missing_reasoning_total restored"] == 1


def test_messages(served, backend):
    backend.play(TURN, "</think>Done.")
    url = served.url.removesuffix("/v1")
    create = anthropic.Anthropic(base_url=url, api_key="front-secret").messages.create
    body = {"model": "m", "max_tokens": 99, "thinking": {"type": "adaptive"}}
    body["tools"] = messages_tools(TOOLS)
    _, use = create(**body, messages=[USER]).content
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use.id}]}
    create(**body, messages=[USER, {"role": "assistant", "content": [use]}, result])
    assert_extends(backend)


def test_responses_carry_it_themselves(served, eager, backend):
    backend.play(TURN, "</think>Done.")
    body = {"model": "m", "tools": [{"type": "function", **TOOLS[0]["function"]}]}
    thought, call = served.client.responses.create(**body, input=[USER]).output
    bare = {"type": "reasoning", "summary": [], "encrypted_content": thought.encrypted_content}
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "a"}
    eager.client.responses.create(**body, input=[USER, bare, call, result])  # another gateway
    assert_extends(backend)


def test_an_id_that_is_not_known_is_a_miss_and_gets_no_other_turns_reasoning(served, backend):
    backend.say(TURN)
    create = served.client.chat.completions.create
    create(**QUESTION, tools=TOOLS)
    before = metrics(served)
    history = [USER, *answer_with("call_00_" + "a" * 24), *answer_with("another servers")]
    create(model="m", messages=history, tools=TOOLS)
    assert "My plan" not in backend.requests[1].body["prompt"]
    assert (metrics(served) - before)["missing_reasoning_total missed"] == 1


def test_the_memory_is_bounded_and_keeps_what_is_in_use():
    def recalled(letter):
        message = Message("assistant", calls=[EarlierCall("f", None, "call_00_" + letter * 24)])
        restore_reasoning(memory, [message])
        return message.reasoning[:1]

    memory = ReasoningMemory(25_000)
    for letter in "abc":
        memory.keep(letter * 24, Remembered(letter * 10_000))
        assert recalled("a") == "a"
    memory.keep("d" * 24, Remembered("d" * 30_000))
    assert [recalled(letter) for letter in "abcd"] == ["a", "", "c", ""]


@pytest.mark.parametrize("sent", ["", " ", "\n"])
def test_blank_reasoning_is_restored_by_any_of_the_answers_calls(sent):
    memory = ReasoningMemory(1000)
    memory.keep("a" * 24, Remembered("My plan"))
    calls = [EarlierCall("f", None, call_id) for call_id in ("the clients", "call_01_" + "a" * 24)]
    message = Message("assistant", reasoning=sent, calls=calls)
    restore_reasoning(memory, [message])
    assert message.reasoning == "My plan"
