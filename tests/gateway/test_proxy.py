"""`dsv4-stream proxy`, between the real SDK and a scripted host."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import openai
import pytest
from hosts import CLOSERS, USAGE, chunk, chunks, completion, seen, serve, sse
from servers import QUESTION, Backend, both_ways, gateway, metrics, send, wait_until
from support import TOOLS, block, invoke, parameter

LS = ("shell", {"command": "ls"})
BLOCK = block(invoke("shell", parameter("command", "ls")))
GONE = completion("Let me look.\n" + CLOSERS, reasoning_content="Private plan.")
STREAMED = {**QUESTION, "tools": TOOLS, "stream": True}


def ask(proxy, stream, **fields):
    """What the client sees, and the usage."""
    body = {**QUESTION, "tools": TOOLS, "stream": stream, **fields}
    reply = proxy.client.chat.completions.create(**body)
    reply = [each.to_dict() for each in reply] if stream else reply.to_dict()
    return seen(reply), (reply[-1] if stream else reply)["usage"]


@both_ways
def test_the_history_is_cleaned_and_the_reply_repaired(proxy, backend, stream):
    serve(backend, completion("Hi" + BLOCK))
    messages = [{"role": role, "content": "So" + CLOSERS} for role in ("assistant", "user")]
    result, usage = ask(proxy, stream, messages=messages, extra_body={"own": [1]})
    assert (result["content"], result["calls"], result["finish"]) == ("Hi", [LS], "tool_calls")
    (request,) = backend.requests
    assert [each["content"] for each in request.body["messages"]] == ["So", "So" + CLOSERS]
    assert (request.body["own"], usage) == ([1], USAGE)


@both_ways
def test_a_clean_reply_comes_byte_for_byte(proxy, backend, stream):
    reply = completion("Grüße, world")
    parts = [b": wait\n\n", *sse(chunks(reply))] if stream else [json.dumps(reply).encode()]
    serve(backend, (200, parts, [("X-RateLimit-Remaining", "9")]))
    headers = {"Authorization": "Bearer mine", "X-Title": "app", "Cookie": "local=1"}
    path = "/v1/chat/completions?a=%2F"
    _, response = send(proxy, {**STREAMED, "stream": stream}, path, headers=headers)
    assert response.read().replace(b": keep-alive\n\n", b"") == b"".join(parts)
    (request,) = backend.requests
    assert [request.headers[key] for key in headers] == ["Bearer mine", "app", None]
    assert (request.path, response.headers["X-RateLimit-Remaining"]) == (path, "9")
    assert request.headers["X-Request-Id"] == response.headers["X-Request-Id"]


def test_events_may_be_framed_and_split_anyhow(proxy, backend):
    stream = chunks(completion("Hi" + BLOCK))
    text = "".join(f"id: 1\r\ndata:{json.dumps(c, ensure_ascii=False)}\r\n\r\n" for c in stream)
    serve(backend, [bytes([byte]) for byte in text.rstrip().encode()])
    result, usage = ask(proxy, True)
    assert (result["content"], result["calls"], usage) == ("Hi", [LS], USAGE)


@both_ways
def test_with_tool_choice_none_nothing_is_a_call(proxy, backend, stream):
    serve(backend, completion("Hi" + BLOCK))
    assert ask(proxy, stream, tool_choice="none")[0]["content"] == "Hi" + BLOCK


@both_ways
@pytest.mark.parametrize("again", ["Let me look.", "I will list the files.", ""])
def test_a_lost_call_is_asked_for_again(proxy, backend, stream, again):
    serve(backend, GONE, completion(again + BLOCK, reasoning_content="Another plan."))
    before = metrics(proxy)
    result, usage = ask(proxy, stream)
    assert (result["calls"], result["finish"]) == ([LS], "tool_calls")
    texts = ("Private plan.", "Let me look.") if stream else ("Another plan.", again)
    assert (result["reasoning"], result["content"]) == texts
    assert (usage["total_tokens"], usage["completion_tokens_details"]["reasoning_tokens"]) == (
        36,
        4,
    )
    assert backend.requests[0].body == backend.requests[1].body
    assert (metrics(proxy) - before)["retries_total"] == 1


@both_ways
@pytest.mark.parametrize("calls", [[], [("shell", {})]])
def test_a_call_that_is_lost_in_the_reasoning_is_asked_for_again(proxy, backend, stream, calls):
    lost = completion("", calls, reasoning_content="Hm\n" + parameter("command", "pwd"))
    serve(backend, lost, completion(BLOCK))
    assert ask(proxy, stream)[0]["calls"] == [LS]


@pytest.mark.parametrize(
    ("again", "content"),
    [("Let me look. No need.", "Let me look. No need."), ("No.", "Let me look.\n\nNo.")],
)
def test_a_second_try_may_answer_in_words(proxy, backend, again, content):
    serve(backend, GONE, completion(again))
    result, _ = ask(proxy, True)
    assert (result["content"], result["calls"], result["finish"]) == (content, [], "stop")


def test_a_second_try_in_another_form_is_not_used(proxy, backend):
    whole = 200, [json.dumps(GONE).encode()], [("Content-Type", "application/json")]
    serve(backend, whole, completion(BLOCK))
    _, response = send(proxy, STREAMED, "/v1/chat/completions")
    assert (response.status, json.load(response)["error"]["code"]) == (502, "lost_call")


def test_a_repeated_finish_reason_repeats_no_call(proxy, backend):
    twice = [*chunks(GONE)[:-1], {**chunk({"content": ""}, "stop"), "usage": USAGE}]
    serve(backend, sse(twice), completion("", [LS]))
    result, usage = ask(proxy, True)
    assert (result["calls"], result["finish"], usage["total_tokens"]) == ([LS], "tool_calls", 36)


@both_ways
@pytest.mark.parametrize(
    "second",
    [
        GONE,
        completion("I wi", finish="length"),
        (200, [b"data: {"]),
        (200, [b"data: {"], [("Content-Length", "99")]),
    ],
)
def test_if_the_second_try_fails_too_the_error_names_the_lost_call(proxy, backend, stream, second):
    serve(backend, GONE, second)
    with pytest.raises(openai.APIError) as caught:
        ask(proxy, stream)
    assert (caught.value.code, len(backend.requests)) == ("lost_call", 2)


def test_the_refusal_of_a_second_try_keeps_its_status(proxy, backend):
    serve(backend, GONE, (429, [b"{}"], [("Retry-After", "7")]))
    with pytest.raises(openai.RateLimitError) as caught:
        ask(proxy, False)
    assert caught.value.response.headers["Retry-After"] == "7"


def test_after_blank_lines_an_error_is_the_body(proxy, backend):
    has_heard = threading.Event()

    def queued():
        yield b"\n"
        assert has_heard.wait(20)
        yield json.dumps(GONE).encode()

    serve(backend, queued(), GONE)
    _, response = send(proxy, {**STREAMED, "stream": False})
    has_heard.set()
    assert json.load(response)["error"]["code"] == "lost_call"


def test_a_loop_is_cancelled_and_asked_for_again(proxy, backend):
    def looping():
        while True:
            yield sse([chunk({"reasoning_content": "Wait, let me check that again. "})])[0]

    serve(backend, looping(), completion(BLOCK))
    before = metrics(proxy)
    assert ask(proxy, True)[0]["calls"] == [LS]
    assert backend.hung_up.wait(20)
    assert (metrics(proxy) - before)["faults_total reasoning-loop"] == 1


def test_reasoning_is_restored_for_the_client_that_got_it_and_no_other(proxy, backend):
    serve(
        backend,
        completion("", [LS], reasoning_content="Mine."),
        *[completion("Done.")] * 2,
        is_strict=True,
    )
    asked, before = {**STREAMED, "stream": False}, metrics(proxy)
    reply = json.load(send(proxy, asked, headers={"api-key": "one"})[1])["choices"][0]["message"]
    del reply["reasoning_content"]
    result = {"role": "tool", "tool_call_id": "host-0", "content": "ok"}
    asked["messages"] = [*asked["messages"], reply, result]
    for key, reasoning in [("one", "Mine."), ("other", " ")]:
        assert send(proxy, asked, headers={"api-key": key})[1].status == 200
        assert backend.requests[-1].body["messages"][1]["reasoning_content"] == reasoning
    counts = metrics(proxy) - before
    assert [counts[f"missing_reasoning_total {each}"] for each in ("restored", "missed")] == [1, 1]


@both_ways
@pytest.mark.parametrize(
    "reply",
    [
        completion("Hi" + CLOSERS, [LS]),
        completion("Hi" + BLOCK[:70], finish="length"),
        completion(f"Hi{CLOSERS}\nHere is the answer."),
        completion("The answer.", reasoning_content="Hm" + CLOSERS),
        completion("The answer.", reasoning_content="Hm\n" + parameter("command", "ls")),
    ],
)
def test_other_faults_cost_no_second_request(proxy, backend, stream, reply):
    serve(backend, reply, reply)
    ask(proxy, stream)
    assert len(backend.requests) == 1


def test_the_options_for_retries_and_loops(backend):
    looping = completion("", finish="length", reasoning_content="Let me check that again. " * 900)
    serve(backend, GONE, GONE, completion(BLOCK), looping)
    options = ["--upstream", backend.url, "--retries", 2, "--allow-loops"]
    with gateway(*options, command="proxy") as served:
        assert ask(served, True)[1]["total_tokens"] == 18 * 3
        assert ask(served, False)[0]["finish"] == "length"


@both_ways
@pytest.mark.parametrize("status", [307, 401, 429, 500])
def test_a_refusal_or_a_redirect_passes_through(proxy, backend, stream, status):
    serve(backend, (status, [b"no, not JSON"], [("Retry-After", "7")]))
    _, response = send(proxy, {**STREAMED, "stream": stream})
    assert (response.status, response.read()) == (status, b"no, not JSON")
    assert (response.headers["Retry-After"], len(backend.requests)) == ("7", 1)


def test_an_error_in_the_stream_passes_through_and_no_call_follows_it(proxy, backend):
    *start, finish, _ = chunks(completion(BLOCK))
    serve(backend, sse([*start, {"error": {"message": "overloaded"}}, finish]))
    frames = send(proxy, STREAMED)[1].read()
    assert b"overloaded" in frames
    assert b'"shell"' not in frames


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
@pytest.mark.parametrize("odd", [7, "x", [7], {"a": 7}])
def test_a_field_of_the_wrong_type_is_never_the_proxy_s_failure(proxy, backend, path, odd):
    call = {"index": 0, "id": "1", "function": {"name": "shell", "arguments": "{}"}}
    calls = [odd, *[call | {key: odd} for key in call]]
    calls += [call | {"function": call["function"] | {key: odd}} for key in call["function"]]
    deltas = [odd, *[{key: odd} for key in ("content", "reasoning", "reasoning_details")]]
    deltas += [{"tool_calls": each} for each in [odd, *[[call] for call in calls]]]
    choices = [odd, *[{"delta": each, "message": each, "finish_reason": "stop"} for each in deltas]]
    choices += [{"delta": {}, key: odd} for key in ("index", "finish_reason")]
    replies = [odd, {"choices": odd}, {"usage": odd}, *[{"choices": [each]} for each in choices]]
    tools = TOOLS if "chat" in path else [{"name": "shell", "input_schema": {}}]
    asked = {**QUESTION, "model": "deepseek", "tools": tools}
    if "responses" in path:
        asked = {
            "model": "deepseek",
            "input": "Hi",
            "tools": [{"type": "function", "name": "shell"}],
        }
    for reply in replies:
        for stream, parts in [(True, sse([reply])), (False, [json.dumps(reply).encode()])]:
            serve(backend, parts, parts)
            answer = send(proxy, {**asked, "stream": stream}, path)[1].read()
            assert b"the server failed" not in answer, reply
            assert backend.requests


def test_other_routes_pass_through(proxy, backend):
    assert [model.id for model in proxy.client.models.list()] == ["served"]
    serve(backend, [BLOCK.encode()])
    assert send(proxy, STREAMED, "/v1/completions")[1].read() == BLOCK.encode()
    assert send(proxy, STREAMED, "/v1/%2e%2e/admin")[1].status == 404
    assert [request.path for request in backend.requests] == ["/v1/completions"]


def test_a_foreign_page_is_refused(proxy, backend):
    assert send(proxy, STREAMED, headers={"Origin": "https://app.example"})[1].status == 403
    assert backend.requests == []


def test_a_held_call_is_kept_alive(proxy, backend):
    has_heard = threading.Event()

    def slowly():
        frames = sse(chunks(completion(BLOCK)))
        yield from frames[:9]
        has_heard.wait(20)
        yield from frames[9:]

    serve(backend, slowly())
    _, response = send(proxy, STREAMED)
    assert b": keep-alive\n" in iter(response.readline, b"")
    has_heard.set()
    assert b'"finish_reason":"tool_calls"' in response.read()


@pytest.mark.parametrize("earlier", [[], [GONE]], ids=["first try", "second try"])
def test_a_client_that_leaves_cancels_the_request(proxy, backend, earlier):
    def endless():
        while True:
            time.sleep(0.005)
            yield sse([chunk({"content": "more "})])[0]

    serve(backend, *earlier, endless())
    before = metrics(proxy)
    connection, response = send(proxy, STREAMED)
    wait_until(lambda: len(backend.requests) > len(earlier))
    response.close()
    connection.close()
    assert backend.hung_up.wait(20)
    wait_until(lambda: (metrics(proxy) - before)["requests_total client_left proxy"])


def test_a_stream_that_is_read_to_its_last_event_counts_as_ok(proxy, backend):
    def lingering():
        yield from sse([chunk({"content": "Hi"}, "stop")])
        time.sleep(2)

    serve(backend, lingering())
    before = metrics(proxy)
    assert len(list(proxy.client.chat.completions.create(**STREAMED))) == 1
    wait_until(lambda: (metrics(proxy) - before)["requests_total ok proxy"])


def test_what_follows_the_last_event_passes_through(proxy, backend):
    frames = [*sse([chunk({"content": "Hi"}, "stop")]), b'data: {"cost": 1}\n\n']
    serve(backend, iter(frames))
    assert send(proxy, STREAMED)[1].read().endswith(b"".join(frames[-2:]))


def test_an_upstream_that_is_silent_or_gone():
    options = ["--timeout", 0.3, "--upstream"]
    with Backend() as host, gateway(*options, host.url, command="proxy") as served:
        host.follow(lambda _: time.sleep(1) or [])
        assert send(served, STREAMED)[1].status == 504
        host.__exit__()
        assert send(served, STREAMED)[1].status == 502


def test_faults_are_recorded_but_no_key_or_text_is_logged(proxy, backend, records):
    serve(backend, GONE, completion(BLOCK))
    send(proxy, STREAMED, headers={"Authorization": "Bearer my-secret"})[1].read()
    lost, leaked = map(json.loads, records.read_text().splitlines()[-2:])
    assert lost["text"] == "Private plan.</think>Let me look.\n" + CLOSERS
    assert leaked["faults"] == ["leaked-call"]
    assert "stray-markup" in proxy.log()
    assert not any(word in proxy.log() for word in ("my-secret", "Private", "Let me"))


def test_a_log_that_version_0_3_recorded_still_opens():
    log = Path(__file__).with_name("faults-0.3.jsonl")
    command = [sys.executable, "-m", "dsv4_stream", "parse", "--jsonl", log]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (call,) = json.loads(done.stdout)["tool_calls"]
    assert call["function"] == {"name": "shell", "arguments": '{"command": "ls"}'}
    assert "misspelt-closer" in done.stderr


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://key@127.0.0.1/v1"])
def test_a_bad_upstream_is_named(url):
    command = [sys.executable, "-m", "dsv4_stream", "proxy", "--upstream", url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "--upstream must" in done.stderr
