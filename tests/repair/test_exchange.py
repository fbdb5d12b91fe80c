"""An exchange, driven by hand against scripted replies, whole and streamed."""

import json

import pytest
from damage import TOOLS
from hosts import CLOSERS, USAGE, chunks, completion, seen
from support import block, invoke, parameter

from dsv4_stream.errors import ReplyError
from dsv4_stream.memory import ReasoningMemory
from dsv4_stream.repair.exchange import Exchange

LS, FINISH = ("shell", {"command": "ls"}), ("finish", {})
BLOCK = block(invoke("shell", parameter("command", "ls")))
BOTH = block(invoke("shell", parameter("command", "ls")), invoke("finish"))
USER = {"role": "user", "content": "Go"}
LOOP = completion(reasoning_content="Let me check that again.\n" * 2000, finish="length")
LOST = completion("On it.\n" + CLOSERS)
EMPTY = completion(reasoning_content="Hm.")
NOT_PASSED_BACK = (400, "The `reasoning_content` in the thinking mode must be passed back")


class Client:
    def __init__(self, is_stream):
        self.is_stream, self.memory = is_stream, ReasoningMemory()

    def ask(self, *replies, key="a", retries=1, end_loops=True, **fields):
        """Each reply is whole, a refusal, or None for a connection that fails."""
        request = {"messages": [USER], "tools": TOOLS, **fields}
        self.exchange = exchange = Exchange(request, self.memory, key, retries, end_loops)
        self.sent, self.got, self.read = [], [], 0
        for body in exchange:
            reply = replies[len(self.sent)]
            self.sent.append(body)
            if isinstance(reply, tuple) and exchange.refuse(*reply):
                return reply
            if isinstance(reply, dict):
                self._read({**reply, "id": f"try-{len(self.sent)}"})
            self.got += exchange.finish()
        assert len(self.sent) == len(replies)
        assert len({each["id"] for each in self.got}) == 1
        assert sum(bool(c["finish_reason"]) for each in self.got for c in each["choices"]) == 1
        return seen(self.got)

    def _read(self, reply):
        if not self.is_stream:
            return self.exchange.feed_whole(reply)
        for chunk in chunks(reply):
            self.read += 1
            self.got += self.exchange.feed({**chunk, "id": reply["id"]})
            if self.exchange.done:
                break

    def tokens(self):
        (usage,) = [each["usage"] for each in self.got if each.get("usage")]
        return usage["total_tokens"] / USAGE["total_tokens"]

    def kinds(self):
        return [str(fault.kind) for faults, _ in self.exchange.reports() for fault in faults]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def client(request):
    return Client(request.param)


def test_a_clean_exchange_changes_nothing(client):
    reply = completion("Hi", reasoning_content="Hm.")
    assert client.ask(reply) == seen(reply)
    assert (client.sent, client.kinds()) == ([{"messages": [USER], "tools": TOOLS}], [])


@pytest.mark.parametrize(
    "first",
    [
        LOST,
        completion("On it.", finish="tool_calls"),
        completion("On it.", [("shell", '{"command": "l')]),
        completion("On it." + BOTH.replace('"finish">', '"finish">?')),
    ],
)
def test_a_lost_call_is_asked_for_again(client, first):
    result = client.ask(first, completion("On it." + BOTH))
    assert (result["content"].strip(), result["calls"]) == ("On it.", [LS, FINISH])
    assert (result["finish"], client.tokens()) == ("tool_calls", 2)


def test_other_words_before_the_call_are_not_sent_twice():
    assert Client(True).ask(LOST, completion("Listing.", [LS]))["content"] == "On it."
    assert Client(True).ask(LOST, completion("No need."))["content"] == "On it.\n\nNo need."


@pytest.mark.parametrize("second", [LOST, None, completion("On", finish="length")])
def test_a_call_that_stays_lost_is_an_error(client, second):
    with pytest.raises(ReplyError, match="tool call was lost") as raised:
        client.ask(LOST, second)
    assert raised.value.code == "lost_call"
    assert not seen(client.got)["finish"]


@pytest.mark.parametrize("first", [LOST, EMPTY])
def test_the_refusal_of_a_second_try_is_the_answer(client, first):
    assert client.ask(first, (402, "no")) == (402, "no")


def test_an_empty_answer_is_no_success_if_the_second_try_cannot_be_sent(client):
    with pytest.raises(ReplyError, match="broke off"):
        client.ask(EMPTY, None)


def test_the_calls_before_a_lost_one_stand_if_no_try_does_better(client):
    partly = completion(BOTH.replace('"finish">', '"finish">?'))
    assert client.ask(partly, LOST)["calls"] == [LS]


def test_a_loop_is_cancelled_and_asked_for_again(client):
    result = client.ask(LOOP, completion("Done.", reasoning_content="Easy."), seed=7)
    assert (result["content"], result["finish"]) == ("Done.", "stop")
    assert result["reasoning"].endswith("Easy.")
    assert client.read < len(chunks(LOOP)) / 2
    assert (client.kinds(), client.sent[1]["seed"]) == (["reasoning-loop"], 8)


@pytest.mark.parametrize("tools", [TOOLS, None])
def test_a_loop_with_no_try_left_is_an_error(client, tools):
    with pytest.raises(ReplyError, match="loop"):
        client.ask(LOOP, LOOP, tools=tools)
    with pytest.raises(ReplyError, match="loop"):
        client.ask(LOOP, retries=0, tools=tools)
    assert client.ask(LOOP, end_loops=False, tools=tools) == seen(LOOP)


def test_an_answer_may_repeat_itself(client):
    reply = completion("Again.\n" * 5000)
    assert client.ask(reply) == seen(reply)


def test_an_empty_answer_is_asked_for_again_and_may_be_meant(client):
    assert client.ask(EMPTY, completion("Hi", reasoning_content="Hm."))["content"] == "Hi"
    assert client.ask(EMPTY, EMPTY) == seen(EMPTY)
    assert client.tokens() == 2


@pytest.mark.parametrize(("second", "code"), [(LOST, "lost_call"), (LOOP, "reasoning_loop")])
def test_a_failure_after_an_empty_answer_is_no_success(client, second, code):
    with pytest.raises(ReplyError) as raised:
        client.ask(EMPTY, second)
    assert raised.value.code == code


def test_half_an_answer_after_an_empty_one_keeps_its_ending(client):
    result = client.ask(EMPTY, completion("Half of", finish="error"))
    assert (result["content"], result["finish"]) == ("Half of", "error")


def history(calls, **fields):
    message = completion(None, calls, **fields)["choices"][0]["message"]
    for call in message["tool_calls"]:  # as clients respell it
        arguments = json.loads(call["function"]["arguments"])
        call["function"]["arguments"] = json.dumps(arguments, separators=(",", ":"))
    return [USER, message, {"role": "tool", "tool_call_id": "host-0", "content": "ok"}]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_is_restored_for_its_own_client_and_call(client, field):
    client.ask(completion(None, [LS], **{field: "Plan."}))
    for key, calls, expected in [("a", [LS], "Plan."), ("b", [LS], None), ("a", [FINISH], None)]:
        client.ask(completion("Ok"), key=key, messages=history(calls))
        assert client.sent[0]["messages"][1].get(field) == expected
    client.ask(completion("Ok"), messages=history([LS], reasoning="Mine."))
    assert client.sent[0]["messages"] == history([LS], reasoning="Mine.")


def test_like_calls_of_one_conversation_keep_their_own_reasoning(client):
    client.ask(completion(None, [LS], reasoning_content="One."))
    client.ask(completion(None, [LS], reasoning_content="Two."), messages=history([LS]))
    client.ask(completion("Ok"), messages=history([LS]) + history([LS])[1:])
    restored = [each.get("reasoning_content") for each in client.sent[0]["messages"]]
    assert restored == [None, "One.", None, "Two.", None]


def test_a_host_that_demands_reasoning_gets_blanks_once(client):
    result = client.ask(NOT_PASSED_BACK, LOST, completion(BLOCK), messages=history([LS]))
    assert result["calls"] == [LS]
    assert [each["messages"][1].get("reasoning_content") for each in client.sent] == [
        None,
        " ",
        " ",
    ]
    assert client.ask(*[NOT_PASSED_BACK] * 2, messages=history([LS])) == NOT_PASSED_BACK
    assert client.ask(NOT_PASSED_BACK) == NOT_PASSED_BACK
    assert client.ask((400, "too long"), messages=history([LS])) == (400, "too long")


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"parallel_tool_calls": False}, [LS]),
        ({"tool_choice": named("shell")}, [LS]),
        ({"tool_choice": "required"}, [LS, FINISH]),
        ({"tool_choice": "none"}, []),
    ],
)
def test_a_leak_is_held_to_the_request(client, fields, calls):
    assert client.ask(completion(BOTH), **fields)["calls"] == calls
    assert client.kinds().count("leaked-call") == len(calls)


def test_a_leak_to_a_tool_that_is_not_allowed_does_not_run(client):
    allowed = {"type": "allowed_tools", "allowed_tools": {"tools": [named("finish")]}}
    for choice in (allowed, named("finish")):
        result = client.ask(completion(BOTH), completion("", [FINISH]), tool_choice=choice)
        assert result["calls"] == [FINISH]


def test_the_memory_is_bounded():
    client = Client(False)
    client.memory = ReasoningMemory(3000)
    for command in "abcdefgh":
        client.ask(completion(None, [("shell", {"command": command})], reasoning="x" * 500))
    for command, is_kept in [("a", False), ("h", True)]:
        client.ask(completion("Ok"), messages=history([("shell", {"command": command})]))
        assert client.exchange.memory.restored == is_kept
