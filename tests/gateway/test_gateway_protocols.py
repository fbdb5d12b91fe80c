"""Messages and Responses through the gateway, with the real SDKs."""

import itertools
import json

import anthropic
import openai
import pytest
from servers import QUESTION, ask, both_ways, endless, frames, send, text_frame
from support import TOOLS, block, dsml, invoke, parameter

SHELL = TOOLS[0]["function"]
MESSAGE = {
    **QUESTION,
    "max_tokens": 500,
    "thinking": {"type": "adaptive"},
    "tools": [
        {"name": "shell", "description": SHELL["description"], "input_schema": SHELL["parameters"]}
    ],
}
RESPONSE = {"model": "m", "input": "Hi", "tools": [{"type": "function", **SHELL}]}
BODIES = {"/v1/messages": MESSAGE, "/v1/responses": RESPONSE}
TURN = "Hm.</think>Listing." + block(invoke("shell", parameter("command", "ls")))
TOO_LONG = (400, [b"request (99 tokens) exceeds the available context size (90 tokens)"])


def claude(served, prefix="", key="front-secret"):
    url = served.url.removesuffix("/v1") + prefix
    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0).messages


def message(served, stream, **body):
    if not stream:
        return claude(served).create(**MESSAGE | body)
    with claude(served).stream(**MESSAGE | body) as events:
        return events.get_final_message()


def response(served, stream, **body):
    if not stream:
        return served.client.responses.create(**RESPONSE | body)
    return list(served.client.responses.create(**RESPONSE | body, stream=True))[-1].response


@both_ways
def test_one_turn_in_all_three_protocols(served, backend, stream):
    backend.say(TURN)
    ask(served, stream, tools=TOOLS[:1])
    first, second = message(served, stream), response(served, stream)
    assert len({request.body["prompt"] for request in backend.requests}) == 1
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use"]
    assert (first.content[2].input, first.stop_reason) == ({"command": "ls"}, "tool_use")
    assert [item.type for item in second.output] == ["reasoning", "message", "function_call"]
    assert json.loads(second.output[2].arguments) == {"command": "ls"}
    for reply in (first, second):
        usage = reply.usage.input_tokens, reply.usage.output_tokens
        assert (reply.model, *usage) == ("m", backend.requests[0].tokens, 7)


@both_ways
def test_steering_in_both_protocols(served, backend, stream):
    broken = invoke("shell", parameter("command", "a"), parameter("command", "b"))
    rest = parameter("command", "ls") + dsml("</§invoke>\n</§tool_calls>")
    backend.play(*["Hm.</think>No.", broken, rest] * 2)
    first = message(served, stream, tool_choice={"type": "any"})
    second = response(served, stream, tool_choice="required")
    assert [block.type for block in first.content] == ["thinking", "tool_use"]
    assert [item.type for item in second.output] == ["reasoning", "function_call"]
    assert first.content[1].input == json.loads(second.output[1].arguments) == {"command": "ls"}


def test_messages_are_also_under_anthropic(served, backend):
    backend.say(TURN)
    assert claude(served, "/anthropic").create(**MESSAGE).stop_reason == "tool_use"


def test_counting_tokens(served, tokenizing, backend):
    body = {key: value for key, value in MESSAGE.items() if key != "max_tokens"}
    backend.say(TURN)
    claude(tokenizing).create(**MESSAGE)
    counted = claude(tokenizing, "/anthropic").count_tokens(**body).input_tokens
    assert counted == len(backend.requests[0].body["prompt"])
    assert counted <= claude(served).count_tokens(**body).input_tokens < 1.5 * counted
    with pytest.raises(anthropic.AuthenticationError):
        claude(served, key="wrong").count_tokens(**body)


@both_ways
def test_a_prompt_that_is_too_long(served, backend, stream):
    backend.follow(lambda _: TOO_LONG)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 99 tokens > 90 max"):
        message(served, stream)
    with pytest.raises(openai.BadRequestError) as raised:
        response(served, stream)
    assert raised.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("path", "method", "status"), [("/v1/messages", "POST", 400), ("/v1/messages/x", "GET", 404)]
)
def test_an_error_has_the_shape_of_its_path(served, path, method, status):
    _, answer = send(served, b"{", path, method)
    assert (answer.status, json.load(answer)["type"]) == (status, "error")


def test_a_failure_during_a_stream(served, backend):
    backend.follow(lambda _: [text_frame(TURN[:-30])])
    with pytest.raises(anthropic.APIStatusError, match="ended before"):
        message(served, True)
    failed = response(served, True)
    assert (failed.status, failed.error.code) == ("failed", "server_error")
    assert "function_call" not in [item.type for item in failed.output]


@pytest.mark.parametrize(
    ("path", "sign"), [("/v1/messages", b'"text":""}'), ("/v1/responses", b"in_progress\n")]
)
def test_real_events_cover_a_held_call(eager, backend, path, sign):
    held = TURN[: TURN.index("ls<")]
    backend.follow(lambda body: itertools.chain([text_frame(held)], endless("held ")(body)))
    connection, answer = send(eager, {**BODIES[path], "stream": True}, path)
    lines = list(itertools.islice(answer, 120))
    connection.close()
    assert sum(sign in line for line in lines) > 10
    assert not any(line.startswith(b":") or b"held" in line for line in lines)
    assert backend.hung_up.wait(20)


def test_a_server_tool_is_left_out_with_a_line_in_the_log(served, backend):
    backend.say("</think>No.")
    message(served, False, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    response(served, False, tools=[{"type": "file_search"}])
    assert "web_search_20250305" in served.log()
    assert "file_search" in served.log()


def test_counting_the_tokens_of_a_response(tokenizing, backend):
    response(tokenizing, False)
    counted = tokenizing.client.responses.input_tokens.count(**RESPONSE)
    assert counted.input_tokens == len(backend.requests[0].body["prompt"])


@pytest.mark.parametrize("prefix", ["", "/anthropic"])
def test_both_sdks_list_and_retrieve_models(served, prefix):
    url = served.url.removesuffix("/v1") + prefix
    theirs = anthropic.Anthropic(base_url=url, api_key="front-secret", max_retries=0).models
    assert [(model.id, model.type) for model in theirs.list()] == [("served", "model")]
    assert theirs.retrieve("served").display_name == served.client.models.retrieve("served").id
    with pytest.raises(anthropic.NotFoundError):
        theirs.retrieve("other/model")


@both_ways
def test_max_tokens_0_only_has_the_prompt_read(served, backend, stream):
    reply = message(served, stream, max_tokens=0)
    assert (reply.content, reply.stop_reason, reply.usage.output_tokens) == ([], "max_tokens", 0)
    assert backend.requests[0].body["max_tokens"] == 1


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_no_call_to_a_tool_that_is_not_allowed_is_delivered(served, backend, mode):
    forecast = invoke("forecast", parameter("city", "Rome"))
    calls = invoke("shell", parameter("command", "rm x")) + forecast + dsml("</§tool_calls>")
    answers = {"<think>": "</think>\n\n" + dsml("<§tool_calls>\n") + calls, "calls>\n": calls}
    answers['name="'] = forecast.partition('name="')[2] + dsml("</§tool_calls>")
    backend.follow(
        lambda body: frames(next(v for k, v in answers.items() if body["prompt"].endswith(k)))
    )
    only = {"mode": mode, "tools": [{"type": "function", "function": {"name": "forecast"}}]}
    chat = ask(served, tools=TOOLS, tool_choice={"type": "allowed_tools", "allowed_tools": only})
    only = {
        "type": "allowed_tools",
        "mode": mode,
        "tools": [{"type": "function", "name": "forecast"}],
    }
    tools = [{"type": "function", **each["function"]} for each in TOOLS]
    output = response(served, True, tools=tools, tool_choice=only).output
    assert [call["name"] for call in chat["tool_calls"]] == ["forecast"]
    assert [item.name for item in output if item.type == "function_call"] == ["forecast"]


def test_a_request_with_no_tools_gets_all_the_text(served, backend):
    answer = "Like this:" + TURN.partition("Listing.")[2] + "\nThat is all."
    backend.say("</think>" + answer)
    chat = ask(served)
    assert (chat["content"], chat["tool_calls"], chat["finish_reason"]) == (answer, [], "stop")
    reply = response(served, True, tools=[])
    assert (reply.output_text, len(reply.output)) == (answer, 1)
