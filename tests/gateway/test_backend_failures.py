"""A backend that refuses, fails or stalls never gives a reply that looks whole."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from servers import QUESTION, ask, both_ways, frame, gateway, send, text_frame


@both_ways
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [(400, 400), (401, 502), (307, 502), (404, 404), (429, 429), (500, 502), (503, 503)],
)
def test_a_backend_error(served, new_log, backend, stream, theirs, ours):
    backend.follow(lambda _: (theirs, [b"<html>Sorry</html>"]))
    with pytest.raises(openai.APIStatusError) as raised:
        ask(served, stream)
    assert (raised.value.status_code, raised.value.code) == (ours, "backend_error")
    assert len(backend.requests) == 1
    assert ("refused" if theirs == 401 else f"answered {theirs}") in new_log()
    assert "Sorry" not in new_log()


@both_ways
@pytest.mark.parametrize(
    "ending",
    [
        b"",
        b"data: [DONE]\n\n",
        b'data: {"choices": [{"te',
        b"data: <html>\n\n",
        b'data: {"choices": [{"text": 3}]}\n\n',
        frame({"error": {"message": "out of memory"}}),
        text_frame("", "abort"),
        text_frame("", "stop", matched_stop="NaN happened"),
        text_frame("a", token_ids=[[1]]),
        text_frame("a", logprobs={"content": [{"token": "a", "logprob": 0, "bytes": 10**30}]}),
    ],
)
def test_a_backend_that_dies_never_gives_a_clean_stop(served, backend, stream, ending):
    backend.follow(lambda _: [text_frame("Hm.</think>Half") + ending])
    with pytest.raises(openai.APIError) as raised:
        ask(served, stream)
    assert raised.value.code == "backend_error"


def failure_of(served, stream):
    with pytest.raises(openai.APIError) as raised:
        ask(served, stream)
    return raised.value


@pytest.mark.parametrize("count", [-1, 10**30, 1.5, "many"])
@pytest.mark.parametrize(
    "field",
    [
        "usage.prompt_tokens",
        "usage.completion_tokens",
        "usage.prompt_tokens_details.cached_tokens",
        "timings.cache_n",
    ],
)
def test_an_odd_count_is_named(served, backend, field, count):
    for key in reversed(field.split(".")):
        count = {key: count}
    backend.follow(lambda _: [frame({"choices": [{"text": "Hm.</think>Hi"}], **count})])
    failure = failure_of(served, False)
    assert (failure.status_code, failure.code) == (502, "backend_error")
    assert f"an odd {field}:" in failure.message


def test_a_backend_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with gateway("--backend", url) as served:
            failures = [failure_of(served, stream) for stream in (False, True)]
    assert {(each.status_code, each.code) for each in failures} == {(502, "backend_unreachable")}


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_slow_backend(impatient, backend, has_begun):
    released = threading.Event()

    def stalls(_):
        yield text_frame("Hm")
        released.wait(30)

    backend.follow(stalls if has_begun else lambda _: released.wait(30) and [])
    with ThreadPoolExecutor() as pool:
        failures = list(pool.map(failure_of, [impatient] * 2, [False, True]))
    released.set()
    assert [failure.code for failure in failures] == ["backend_timeout"] * 2


@both_ways
@pytest.mark.parametrize("status", [400, 429, 503])
def test_a_refusal_in_the_first_frame_keeps_its_status(served, backend, stream, status):
    backend.play([b": ping\n\n", frame({"error": {"message": "not now", "code": status}})])
    with pytest.raises(openai.APIStatusError, match="not now") as raised:
        ask(served, stream)
    assert raised.value.status_code == status


@pytest.mark.parametrize(("theirs", "ours"), [("7", "7"), ("7\x1b[0m", None)])
def test_retry_after_is_passed_on(served, backend, theirs, ours):
    backend.play((429, [b"busy"], [("Retry-After", theirs)]))
    assert send(served, QUESTION)[1].headers["Retry-After"] == ours


@pytest.mark.parametrize(
    ("said", "prompt"),
    [
        (
            "This model's maximum context length is 4096 tokens. However, your prompt contains "
            "at least 4097 input tokens, which exceeds this limit even without any output tokens.",
            4097,
        ),
        (
            "This model's maximum context length is 4096 tokens. However, your prompt contains "
            "900000 characters (more than 524288 characters, which is the upper bound for 4096 "
            "input tokens).",
            4097,
        ),
        ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", 5000),
        (
            "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens). "
            "This model's maximum context length is 4096 tokens on this server.",
            5000,
        ),
        ("request (5000 tokens) exceeds the available context size (4096 tokens)", 5000),
    ],
    ids=["vllm", "vllm, uncounted", "vllm's engine", "sglang", "llama-server"],
)
def test_a_prompt_that_is_too_long(served, backend, said, prompt):
    backend.follow(lambda _: (400, [json.dumps({"error": {"message": said}}).encode()]))
    with pytest.raises(openai.BadRequestError) as raised:
        ask(served, stream=True)
    assert raised.value.code == "context_length_exceeded"
    assert f"prompt is too long: {prompt} tokens > 4096 maximum" in raised.value.message
    assert len(backend.requests) == 1


@pytest.mark.parametrize("pause", [0, 0.05], ids=["unread", "awaited"])
def test_broken_chunk_framing_ends_the_reply_at_once(served, backend, pause):
    released = threading.Event()

    def parts():
        first = text_frame("Hm")
        yield b"%x\r\n%b\r\n" % (len(first), first)
        time.sleep(pause)
        yield b"not a length\r\n"
        released.wait(60)

    backend.play((200, parts(), [("Transfer-Encoding", "chunked")]))
    _, response = send(served, QUESTION)  # which gives up long before --timeout
    released.set()
    assert (response.status, json.load(response)["error"]["code"]) == (502, "backend_error")
