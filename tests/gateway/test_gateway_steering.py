"""Steering, choices and log probabilities, through the gateway."""

import json

import openai
import pytest
from real_tokenizer import encode
from servers import (
    QUESTION,
    accumulate,
    ask,
    both_ways,
    endless,
    frames,
    gateway,
    metrics,
    send,
    text_frame,
    wait_until,
)
from support import EOS, TOOLS, block, dsml, invoke, parameter

BROKEN = "Hm.</think>" + block(
    invoke("shell", parameter("command", "a"), parameter("command", "b"))
)
REST = parameter("command", "ls") + dsml("</§invoke>\n</§tool_calls>")


@both_ways
def test_a_dropped_call_is_tried_again(served, backend, stream):
    before = metrics(served)
    backend.play(BROKEN, REST)
    reply = ask(served, stream, tools=TOOLS, seed=5)
    assert reply["tool_calls"] == [{"name": "shell", "arguments": '{"command": "ls"}'}]
    assert [request.body["seed"] for request in backend.requests] == [5, 6]
    assert (metrics(served) - before)["retries_total"] == 1


@pytest.mark.parametrize("answer", ["Done.", 'Say "hi"'])
def test_a_stream_that_ends_in_eos_needs_no_finish_reason(served, backend, answer):
    backend.play([text_frame(f"Hm.</think>{answer}{EOS}"), b"data: [DONE]\n\n"])
    assert ask(served)["content"] == answer


@pytest.fixture(scope="module")
def frugal(backend):
    options = ["--retries", 0, "--thinking-budget", 2, "--max-streams", 2]
    with gateway("--backend", backend.url, *options) as running:
        yield running


@pytest.mark.parametrize("which", ["frugal", "live"])
def test_with_no_try_a_lost_call_is_an_error(request, backend, which):
    backend.say(BROKEN)
    with pytest.raises(openai.APIError) as raised:
        ask(request.getfixturevalue(which), True, tools=TOOLS, thinking_token_budget=100)
    assert (raised.value.code, len(backend.requests)) == ("lost_call", 1)


def test_live_arguments_cost_an_unstreamed_reply_no_try(live, backend):
    backend.play(BROKEN, REST)
    assert ask(live, tools=TOOLS)["finish_reason"] == "tool_calls"


def test_a_call_that_is_lost_twice_is_a_502(served, backend):
    backend.play(BROKEN, BROKEN.partition('name="shell">\n')[2])
    with pytest.raises(openai.APIStatusError) as raised:
        ask(served, tools=TOOLS)
    assert (raised.value.status_code, raised.value.code) == (502, "lost_call")


LOOP = "Let me check that again. " * 1000


@both_ways
def test_a_loop_in_the_reasoning_is_ended_and_counted(served, backend, stream):
    before = metrics(served)
    backend.play(frames(LOOP, "length", size=25), "Done.")
    reply = ask(served, stream)
    assert (reply["content"], reply["finish_reason"]) == ("Done.", "stop")
    assert backend.requests[1].body["prompt"].endswith(f"{reply['reasoning_content']}</think>")
    assert 0 < len(reply["reasoning_content"]) < 17_000
    assert (metrics(served) - before)["faults_total reasoning-loop"] == 1


def test_loops_can_be_allowed(backend):
    backend.say(LOOP, "length", size=25)
    with gateway("--backend", backend.url, "--allow-loops") as served:
        reply = ask(served)
    assert (reply["reasoning_content"], reply["finish_reason"]) == (LOOP, "length")


def test_a_request_overrides_the_default_budget(frugal, backend):
    backend.follow(lambda body: frames("Yes" if "</think>" in body["prompt"] else list("abcdef")))
    bodies = [
        {},
        {"thinking_token_budget": 4},
        {"thinking": {"type": "enabled", "budget_tokens": 1}},
    ]
    replies = [ask(frugal, **body) for body in bodies]
    assert [reply["reasoning_content"] for reply in replies] == ["ab", "abcd", "a"]
    assert {reply["content"] for reply in replies} == {"Yes"}


def test_a_failure_of_a_later_completion_is_no_answer(served, backend):
    backend.play("Hm.</think>", (500, [b"Sorry"]))
    with pytest.raises(openai.APIError, match="Sorry"):
        ask(served, True, tools=TOOLS, tool_choice="required")


def test_a_turn_that_has_filled_the_context_is_cut(served, backend):
    backend.play(
        "Hm.</think>", (400, [b"request (99 tokens) exceeds the context size (90 tokens)"])
    )
    assert ask(served, tools=TOOLS, tool_choice="required")["finish_reason"] == "length"


def test_a_format_that_cannot_be_enforced_is_logged(served, backend):
    backend.say("</think>{}")
    assert ask(served, response_format={"type": "json_object"})["content"] == "{}"
    assert "an unknown engine cannot enforce response_format" in served.log()


FORMAT = {"response_format": {"type": "json_object"}}


def test_an_answer_that_breaks_its_format_is_tried_again_unless_it_was_streamed(served, backend):
    backend.play("Hm.</think>Sure!", '{"a": 1}', "Hm.</think>Sure!")
    assert ask(served, **FORMAT)["content"] == '{"a": 1}'
    with pytest.raises(openai.APIError, match="breaks its response_format") as raised:
        ask(served, True, **FORMAT)
    assert (raised.value.code, len(backend.requests)) == ("invalid_reply", 3)


def test_a_schemas_reference_is_never_fetched(served, backend):
    fetched = []
    backend.routes["/schema"] = lambda _: fetched.append(1) or {}
    schema = {"name": "n", "schema": {"$ref": backend.url.removesuffix("v1") + "schema"}}
    with pytest.raises(openai.BadRequestError, match="refers only to itself"):
        ask(served, response_format={"type": "json_schema", "json_schema": schema})
    assert (fetched, backend.requests) == ([], [])


@both_ways
def test_a_turn_that_stops_in_its_reasoning_goes_on(served, backend, stream):
    backend.play("Hm.", "Yes.")
    reply = ask(served, stream)
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "Yes.")
    assert backend.requests[1].body["prompt"].endswith("<think>Hm.</think>")


def test_the_backends_ids_are_read_in_place_of_its_text(tokenizing, backend, vocabulary):
    typed, draft = [1718, 37947, 32], block(invoke("shell", parameter("command", "rm -rf x")))
    ids = [*typed, *encode(draft + "\nBetter not.</think>No."), vocabulary.eos_id]
    parts = [text_frame(vocabulary.decode([each]), token_ids=[each]) for each in ids]
    backend.play([*parts, text_frame("", "stop")])
    reply = ask(tokenizing, True, tools=TOOLS)
    assert (reply["content"], reply["tool_calls"]) == ("No.", [])
    assert reply["reasoning_content"] == f"</think>{draft}\nBetter not."
    assert backend.requests[0].body["return_token_ids"]


def test_an_id_that_the_tokenizer_lacks_is_named(tokenizing, backend):
    backend.play([text_frame("a", token_ids=[10**6]), *frames("")])
    with pytest.raises(openai.InternalServerError, match="the model's own tokenizer"):
        ask(tokenizing)


def test_several_choices(served, backend):
    backend.follow(lambda body: frames(f"Hm.</think>Seed {body['seed']}"))
    create = served.client.chat.completions.create
    whole = create(**QUESTION, n=3, seed=7)
    chunks = [chunk.to_dict() for chunk in create(**QUESTION, n=3, seed=7, stream=True)]
    streamed = [accumulate(c for c in chunks if c["choices"][0]["index"] == n) for n in range(3)]
    wanted = [(f"Seed {seed}", "stop") for seed in (7, 8, 9)]
    assert [(c.message.content, c.finish_reason) for c in whole.choices] == wanted
    assert [(c["content"], c["finish_reason"]) for c in streamed] == wanted
    assert [choice.index for choice in whole.choices] == [0, 1, 2]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (5, 21)
    assert [chunk["usage"] for chunk in chunks if "usage" in chunk] == [whole.usage.to_dict()]
    assert len({chunk["id"] for chunk in chunks}) == 1


def test_a_seed_of_minus_one_fixes_no_choice(served, backend):
    served.client.chat.completions.create(**QUESTION, n=2, seed=-1)
    assert ["seed" in request.body for request in backend.requests] == [False, False]


def test_a_choice_that_fails_cancels_the_others(served, backend):
    def script(body):
        if body["seed"] == 0:
            return endless("word ")(body)
        return wait_until(lambda: len(backend.requests) == 2) and (500, [b"Sorry"])

    backend.follow(script)
    assert send(served, {**QUESTION, "n": 2, "seed": 0})[1].status == 502
    assert backend.hung_up.wait(20)


def test_each_choice_is_a_stream(frugal):
    assert [send(frugal, {**QUESTION, "n": n})[1].status for n in (3, 2)] == [503, 200]


@both_ways
def test_logprobs(served, backend, stream):
    def scored(token, value):
        tops = [{token: value, "z": -3.0, "y": -0.1}]
        logprobs = {"tokens": [token], "token_logprobs": [value], "top_logprobs": tops}
        return text_frame(token, logprobs=logprobs)

    backend.play([scored("Hm", -0.5), scored("</think>", -1), scored("é", -2), *frames("")])
    reply = served.client.chat.completions.create(
        **QUESTION, logprobs=True, top_logprobs=1, stream=stream
    )
    listed = [each.to_dict()["choices"][0]["logprobs"] for each in (reply if stream else [reply])]
    found = {
        key: [entry for each in filter(None, listed) for entry in each[key] or []]
        for key in ("reasoning_content", "content")
    }
    top = [{"token": "y", "logprob": -0.1, "bytes": [121]}]
    assert found == {
        "reasoning_content": [
            {"token": "Hm", "logprob": -0.5, "bytes": [72, 109], "top_logprobs": top}
        ],
        "content": [{"token": "é", "logprob": -2, "bytes": [195, 169], "top_logprobs": top}],
    }


def test_a_recording_is_a_whole_turn_even_if_a_call_is_forced(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps("Hm.</think>Ok." + block(invoke("finish"), invoke("finish"))))
    named = {"type": "function", "function": {"name": "finish"}}
    with gateway("--replay", log) as served:
        for choice, count in [("required", 2), (named, 1)]:
            reply = ask(served, tools=TOOLS, tool_choice=choice)
            assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "Ok.")
            assert reply["tool_calls"] == [{"name": "finish", "arguments": "{}"}] * count
