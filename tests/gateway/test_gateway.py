"""The gateway, through the real `openai` SDK over loopback."""

import http.client
import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import openai
import pytest
from servers import (
    USAGE,
    Backend,
    accumulate,
    frame,
    frames,
    gateway,
    send,
    summarize,
    text_frame,
    wait_until,
)
from support import EOS, TOOLS, block, case_id, dsml, invoke, parameter, tokenizer_path, vectors

from dsv4_stream import PromptTokenizer, Segment

QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
KEYS = {"DSV4_STREAM_API_KEY": "front-secret", "DSV4_STREAM_BACKEND_KEY": "back-secret"}
LIST_FILES = block(
    invoke("shell", parameter("command", "ls"), parameter("timeout", "2.50", "false"))
)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def backend():
    with Backend() as server:
        yield server


@pytest.fixture(scope="module")
def served(backend):
    with gateway("--backend", backend.url, "--keep-alive", 0.05, **KEYS) as running:
        yield running


def ask(served, stream=False, **body):
    reply = served.client.chat.completions.create(**QUESTION, stream=stream, extra_body=body)
    return accumulate(c.to_dict() for c in reply) if stream else summarize(reply.to_dict())


def test_a_whole_reply(served, backend):
    backend.say("Hm.</think>Hello." + EOS)
    reply = served.client.chat.completions.create(**QUESTION, temperature=0.5, seed=3, stop="END")
    assert (reply.object, reply.model) == ("chat.completion", "m")
    assert reply.choices[0].message.reasoning_content == "Hm."
    assert reply.choices[0].message.content == "Hello."
    assert reply.usage.to_dict().items() >= USAGE.items()
    (sent,) = backend.requests
    assert sent.path == "/v1/completions"
    assert sent.body["prompt"] == "<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜><think>"
    assert (sent.body["temperature"], sent.body["seed"], sent.body["max_tokens"]) == (
        0.5,
        3,
        65_536,
    )
    assert "stop" not in sent.body


@pytest.mark.parametrize("flags", [[], ["--live-arguments"]], ids=["whole calls", "live"])
def test_a_tool_loop_extends_the_sampled_text(backend, flags):
    turns = [
        "Look.</think>Listing." + LIST_FILES,
        "Again.</think>" + LIST_FILES,
        "Ok.</think>Two files.",
    ]
    replies = iter(turns)
    backend.follow(lambda _: frames(next(replies)))
    messages = list(QUESTION["messages"])
    with gateway("--backend", backend.url, *flags) as served:
        for _ in turns:
            with served.client.chat.completions.stream(
                model="m", messages=messages, tools=TOOLS
            ) as stream:
                message = stream.get_final_completion().choices[0].message
            messages.append(message.model_dump())
            for call in message.tool_calls or []:
                assert call.function.arguments == '{"command": "ls", "timeout": 2.50}'
                messages.append({"role": "tool", "tool_call_id": call.id, "content": "a b"})
    assert message.content == "Two files."
    prompts = [request.body["prompt"] for request in backend.requests]
    for earlier, sampled, later in zip(prompts[:2], turns[:2], prompts[1:], strict=True):
        assert later.startswith(earlier + sampled + EOS)


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_streamed_and_whole_agree_on_each_fault(served, backend, case):
    backend.say(case["text"], case["finish"], size=5)
    thinking = {"type": "enabled" if case["thinking_mode"] == "thinking" else "disabled"}
    whole = ask(served, tools=case["tools"], thinking=thinking)
    assert ask(served, True, tools=case["tools"], thinking=thinking) == whole
    for call in whole["tool_calls"]:
        call["arguments"] = json.loads(call["arguments"])
    assert whole == case["expect"]


def test_faults_are_logged_by_kind_without_text(served, backend):
    backend.say("</think>" + LIST_FILES + "\nA private remark.")
    ask(served, tools=TOOLS)
    assert "text-after-block=1" in served.log()
    assert "private" not in served.log()


def test_routes(served):
    assert [model.id for model in served.client.models.list()] == ["served"]
    assert send(served, QUESTION, "/chat/completions")[1].status == 200
    assert send(served, None, "/health", "GET", headers={})[1].status == 200
    _, missing = send(served, QUESTION, "/v1/embeddings")
    assert (missing.status, json.load(missing)["error"]["code"]) == (404, "no_such_route")
    assert served.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer front", "Basic front-secret", "Bearer é"]
)
@pytest.mark.parametrize(("method", "path"), [("POST", "/chat/completions"), ("GET", "/v1/models")])
def test_a_wrong_key_is_refused(served, backend, header, method, path):
    backend.say("never")
    _, response = send(served, QUESTION, path, method, {"Authorization": header} if header else {})
    assert (response.status, json.load(response)["error"]["code"]) == (401, "invalid_api_key")
    assert backend.requests == []


def test_keys_stay_on_their_own_side(served, backend):
    backend.follow(lambda _: (500, [b'{"error": {"message": "no good: back-secret"}}']))
    with pytest.raises(openai.InternalServerError, match="no good") as raised:
        ask(served)
    assert backend.requests[0].headers["Authorization"] == "Bearer back-secret"
    assert "front-secret" not in str(backend.requests[0])
    assert "secret" not in served.log() + str(raised.value)


@both_ways
@pytest.mark.parametrize(
    ("theirs", "ours"), [(400, 400), (401, 502), (307, 502), (404, 404), (429, 429), (503, 502)]
)
def test_a_backend_error(served, backend, stream, theirs, ours):
    backend.follow(lambda _: (theirs, [b"<html>Sorry</html>"]))
    with pytest.raises(openai.APIStatusError) as raised:
        ask(served, stream)
    assert (raised.value.status_code, raised.value.code) == (ours, "backend_error")
    assert len(backend.requests) == 1
    assert ("refused" if theirs == 401 else f"answered {theirs}") in served.log()
    assert "Sorry" not in served.log()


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
        text_frame("a", token_ids=[[1]]),
    ],
)
def test_a_backend_that_dies_never_gives_a_clean_stop(served, backend, stream, ending):
    backend.follow(lambda _: [text_frame("Hm.</think>Half") + ending])
    with pytest.raises(openai.APIError) as raised:
        ask(served, stream)
    assert raised.value.code == "backend_error"


@both_ways
def test_a_backend_that_is_down(stream):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with gateway("--backend", url) as served, pytest.raises(openai.APIStatusError) as raised:
            ask(served, stream)
    assert (raised.value.status_code, raised.value.code) == (502, "backend_unreachable")


def test_a_slow_backend(backend):
    released = threading.Event()

    def stalls(_):
        yield text_frame("Hm")
        released.wait(30)

    with gateway("--backend", backend.url, "--timeout", 0.3) as served:
        for script, stream in itertools.product(
            [stalls, lambda _: released.wait(30) and []], [False, True]
        ):
            backend.follow(script)
            with pytest.raises(openai.APIError) as raised:
                ask(served, stream)
            assert raised.value.code == "backend_timeout"
    released.set()


def endless(text, pause=0.005, sent=None):
    def script(_):
        while True:
            time.sleep(pause)
            if sent is not None:
                sent.append(len(text))
            yield text_frame(text)

    return script


@both_ways
def test_a_client_that_leaves_cancels_the_backend(served, backend, stream):
    backend.follow(endless("word "))
    connection = http.client.HTTPConnection(urlsplit(served.url).netloc)
    body = json.dumps({**QUESTION, "stream": stream})
    connection.request(
        "POST", "/v1/chat/completions", body, {"Authorization": "Bearer front-secret"}
    )
    wait_until(lambda: backend.requests)
    connection.close()
    assert backend.hung_up.wait(20)


@both_ways
def test_a_reply_that_outlasts_the_shutdown_ends_in_an_error(backend, stream):
    backend.follow(endless("word "))
    with gateway("--backend", backend.url, "--shutdown-timeout", 0.1) as served:
        threading.Thread(
            target=lambda: wait_until(lambda: backend.requests) and served.process.terminate()
        ).start()
        with pytest.raises(openai.APIError) as raised:
            ask(served, stream)
        served.process.wait(20)
    assert raised.value.code == "shutting_down"


def test_a_slow_client_holds_the_backend_back(served, backend):
    sent = []
    backend.follow(endless("word " * 4000, 0, sent))
    connection, response = send(served, {**QUESTION, "stream": True})

    def has_stalled():
        before = len(sent)
        time.sleep(0.5)
        return len(sent) == before or sum(sent) > 100 << 20

    wait_until(has_stalled)
    stalled_at = len(sent)
    assert sum(sent) < 100 << 20  # only the sockets' buffers are full
    response.read(sum(sent))
    wait_until(lambda: len(sent) > stalled_at)
    response.close()
    connection.close()
    assert backend.hung_up.wait(20)


@both_ways
def test_a_stop_string_ends_the_reply_and_the_backend(served, backend, stream):
    backend.follow(
        lambda body: itertools.chain([text_frame("END?</think>One E")], endless("ND")(body))
    )
    reply = ask(served, stream, stop=["END"])
    assert (reply["reasoning_content"], reply["content"]) == ("END?", "One ")
    assert reply["finish_reason"] == "stop"
    assert backend.hung_up.wait(20)


def test_comments_cover_held_text(served, backend):
    draft = dsml('\n<§invoke name="shell">\n<§parameter name="command" string="true">')
    backend.follow(lambda body: itertools.chain([text_frame(draft)], endless("held ")(body)))
    connection, response = send(served, {**QUESTION, "stream": True})
    lines = [response.readline() for _ in range(5)]
    connection.close()
    assert lines[2] == lines[4] == b": keep-alive\n"
    assert backend.hung_up.wait(20)


@pytest.mark.parametrize(
    ("body", "param"),
    [(b"{", "body"), (b"[" * 100_000, "body"), (b"[]", "body"), ({**QUESTION, "n": 2}, "n")],
    ids=["cut", "deep", "list", "n"],
)
def test_a_bad_request(served, body, param):
    _, response = send(served, body)
    assert (response.status, json.load(response)["error"]["param"]) == (400, param)


def test_an_oversized_body_is_refused_unread(served):
    headers = {"Authorization": "Bearer front-secret", "Content-Length": str(1 << 30)}
    assert send(served, b"{", headers=headers)[1].status == 413
    assert send(served, iter([b" " * (1 << 20)] * 32 + [b" "]))[1].status == 413
    assert send(served, {"messages": [{}] * 600_000})[1].status == 413


def test_a_million_token_conversation_is_accepted(served, backend):
    backend.say("</think>Read.")
    messages = [{"role": "user", "content": '漢"[,' * 1_000_000}]
    assert json.load(send(served, {"messages": messages})[1])["model"] == "served"
    assert backend.requests[0].body["model"] == "served"


def conversation_with(text):
    call = {"id": "a", "function": {"name": "shell", "arguments": json.dumps({"command": text})}}
    return [
        {"role": "user", "content": text},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": text},
    ]


@pytest.mark.parametrize("as_ids", [False, True], ids=["defused", "ids"])
def test_typed_markers_never_become_control_tokens(backend, as_ids):
    added = {
        t["content"]: t["id"] for t in json.loads(tokenizer_path().read_bytes())["added_tokens"]
    }
    backend.say("</think>No.")
    flags = ["--tokenizer", tokenizer_path()] if as_ids else []
    with gateway("--backend", backend.url, *flags) as served:
        for text in ("plain", "".join(added) + " ｜DSML｜DSML｜ <<think>"):
            ask(served, messages=conversation_with(text))
    plain, typed = (request.body["prompt"] for request in backend.requests)
    for spelling, token_id in added.items():
        token = token_id if as_ids else spelling
        assert typed.count(token) == plain.count(token)
    if as_ids:
        assert plain[:3] == [
            0,
            128803,
            *PromptTokenizer(tokenizer_path()).encode([Segment("plain", False)]),
        ]


def test_replay(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps({"text": "A.</think>" + LIST_FILES}) + '\n\n"B.</think>Done here."\n')
    with gateway("--replay", log, "--reasoning-key", "reasoning") as served:
        create = served.client.chat.completions.create
        assert create(**QUESTION).choices[0].message.tool_calls[0].function.name == "shell"
        assert create(**QUESTION).choices[0].message.reasoning == "B."
        assert create(**QUESTION, max_tokens=1).choices[0].finish_reason == "length"


def probe_reply(prompt):
    """What a model that behaves well would write in each of the probe's scenarios."""
    question = prompt.rpartition("<｜User｜>")[2]
    if question.endswith('get_weather">\n'):
        return parameter("city", "Lisbon") + dsml("</§invoke>\n</§tool_calls>")

    def weather(city):
        return invoke("get_weather", parameter("city", city))

    event = invoke(
        "create_event",
        parameter("title", "Design review"),
        parameter("start", "2026-10-01T15:00:00Z"),
        parameter("attendees", '[{"name": "Ana", "email": "ana@example.com"}]', "false"),
        parameter("location", '{"city": "Berlin", "room": "4.12"}', "false"),
    )
    note = invoke("save_note", parameter("title", "Grüße"), parameter("body", "東京 🚀"))
    replies = {
        "<tool_result>": "It is 18 degrees and clear.",
        "Tokyo": block(weather("Paris"), weather("Tokyo")),
        "Paris": block(weather("Paris")),
        "17 + 25": "42",
        "Design review": block(event),
        "Zürich": block(note),
        "What time": block(invoke("get_server_time")),
        "9.11": block(invoke("record_answer", parameter("answer", "9.9"))),
    }
    return "Let me see.</think>" + next(text for cue, text in replies.items() if cue in question)


@pytest.mark.parametrize("flags", [[], ["--live-arguments"]], ids=["whole calls", "live"])
def test_the_canitoolcall_probe_passes(backend, flags):
    backend.follow(lambda body: frames(probe_reply(body["prompt"])))
    with gateway("--backend", backend.url, *flags) as served:
        command = [sys.executable, "-m", "canitoolcall", "probe", "--base-url", served.url]
        done = subprocess.run(
            [*command, "--model", "m", "--json", "-"], capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert "27 pass, 0 fail, 0 error, 0 skip" in done.stderr
