"""Messages and Responses through `dsv4-stream proxy`, between the real SDKs and a Chat host."""

import json
import threading

import anthropic
import openai
import pytest
from hosts import USAGE, chunk, chunks, completion, refusal, serve, sse
from servers import both_ways, gateway, send
from support import block, invoke, parameter

MODEL = "DeepSeek-V4-Flash"
HI = [{"role": "user", "content": "Hi"}]
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
SHELL = {"name": "shell", "input_schema": SCHEMA}
MESSAGE = {"model": MODEL, "max_tokens": 99, "messages": HI, "tools": [SHELL]}
RESPONSE = {"model": MODEL, "input": HI}
ROUTES = [("/v1/messages", MESSAGE), ("/v1/responses", RESPONSE)]
LEAKED = completion(
    "Looking." + block(invoke("shell", parameter("command", "ls"))), reasoning_content="Hm."
)
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def message(proxy, stream, **fields):
    url = proxy.url.removesuffix("/v1")
    with anthropic.Anthropic(base_url=url, api_key="mine", max_retries=0, timeout=60) as client:
        if not stream:
            return client.messages.create(**MESSAGE | fields)
        with client.messages.stream(**MESSAGE | fields) as events:
            return events.get_final_message()


def response(proxy, stream, **fields):
    reply = proxy.client.responses.create(**RESPONSE | fields, stream=stream)
    return list(reply)[-1].response if stream else reply


def shown(reply):
    """Its blocks, less the empty ones of keep-alives."""
    blocks = [each.to_dict() for each in reply.content]
    return [text for each in blocks if (text := each.get(each["type"], each.get("input")))]


@both_ways
def test_a_leaked_call_becomes_a_tool_use(proxy, backend, stream):
    serve(backend, LEAKED)
    reply = message(proxy, stream, thinking={"type": "adaptive"})
    assert shown(reply) == ["Hm.", "Looking.", {"command": "ls"}]
    assert (reply.stop_reason, reply.model, reply.usage.output_tokens) == ("tool_use", MODEL, 7)
    (request,) = backend.requests
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", MODEL)
    headers = map(request.headers.get, ["Authorization", "X-Api-Key", "anthropic-version"])
    assert list(headers) == ["Bearer mine", None, None]


@both_ways
def test_calls_come_back_as_the_client_s_kind_of_tool(proxy, backend, stream):
    serve(backend, completion("", [("patch", {"input": "+a\n"}), ("git__log", "")]))
    group = {"type": "namespace", "name": "git", "tools": [{"type": "function", "name": "log"}]}
    reply = response(proxy, stream, tools=[{"type": "custom", "name": "patch"}, group])
    patch, log = reply.output
    assert (patch.type, patch.input) == ("custom_tool_call", "+a\n")
    assert (log.namespace, log.name, log.arguments) == ("git", "log", "{}")


@both_ways
def test_a_leaked_call_of_a_custom_tool_comes_back_as_one(proxy, backend, stream):
    serve(backend, completion(block(invoke("patch", parameter("input", "+a\n")))))
    (patch,) = response(proxy, stream, tools=[{"type": "custom", "name": "patch"}]).output
    assert (patch.type, patch.input) == ("custom_tool_call", "+a\n")


@both_ways
def test_bad_json_of_the_host_goes_on_for_the_agent_to_report(proxy, backend, stream):
    bad = "{'command': 'ls'}"
    serve(backend, *[completion("", [("shell", bad)])] * 2)
    assert shown(message(proxy, stream)) == [{"__unparsedToolInput": {"raw": bad, "len": 17}}]
    tools = [{"type": "function", "name": "shell"}]
    assert response(proxy, stream, tools=tools).output[0].arguments == bad


@pytest.mark.parametrize(
    "cached", [{"prompt_cache_hit_tokens": 8}, {"prompt_tokens_details": {"cached_tokens": 8}}]
)
def test_usage_is_the_host_s(proxy, backend, cached):
    serve(backend, *[sse([chunk({"content": "Hi"}, "stop") | {"usage": USAGE | cached}])] * 2)
    usage = message(proxy, True).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (3, 8)
    usage = response(proxy, True).usage
    assert (usage.input_tokens_details.cached_tokens, usage.total_tokens) == (8, 18)


def test_reasoning_that_the_client_drops_is_restored(proxy, backend):
    serve(backend, LEAKED, completion("Done."), is_strict=True)
    call = message(proxy, True, thinking={"type": "adaptive"}).content[-1].to_dict()
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "ok"}
    turns = [*HI, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    assert shown(message(proxy, True, messages=turns, thinking={"type": "adaptive"})) == ["Done."]
    assert backend.requests[1].body["messages"][1]["reasoning_content"] == "Hm."


def test_how_the_turn_ended(proxy, backend):
    stopped = sse([chunk({"content": "Hi"}, "stop", stop_reason="END")])
    serve(backend, completion("Hi", finish="length"), stopped)
    assert message(proxy, True).stop_reason == "max_tokens"
    assert message(proxy, True, stop_sequences=["END"]).stop_sequence == "END"


@pytest.mark.parametrize("finish", [None, "content_filter", "insufficient_system_resource"])
def test_a_turn_that_the_host_gave_up_is_no_success(proxy, backend, finish):
    serve(backend, *[sse([chunk({"content": "Hi"}), chunk({}, finish)])] * 2)
    with pytest.raises(anthropic.APIError, match=finish or "ended before"):
        message(proxy, True)
    assert response(proxy, True).status == "failed"


def test_content_in_parts_is_not_lost(proxy, backend):
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hello."}]
    serve(backend, completion(parts), sse([chunk({"content": parts}, "stop")]))
    assert shown(message(proxy, False)) == shown(message(proxy, True)) == ["Hm.", "Hello."]


@both_ways
def test_a_call_with_no_name_is_an_error_that_agents_retry(proxy, backend, stream):
    serve(backend, *[completion("", [(None, {"command": "ls"})])] * 2)
    with pytest.raises(anthropic.APIError, match="call with no name"):
        message(proxy, stream)


def test_a_host_may_answer_a_stream_whole(proxy, backend):
    serve(backend, (200, [json.dumps(LEAKED).encode()], [("Content-Type", "application/json")]))
    assert shown(message(proxy, True))[-1] == {"command": "ls"}


@both_ways
@pytest.mark.parametrize("status", [401, 402, 429, 503])
def test_a_refusal_takes_the_client_s_protocol(patient_proxy, backend, stream, status):
    serve(backend, *[refusal(status, "Not now.", [("Retry-After", "7")])] * 2)
    for ask, kind in [(message, anthropic.APIStatusError), (response, openai.APIStatusError)]:
        with pytest.raises(kind, match=r"Not now\.") as caught:
            ask(patient_proxy, stream)
        answer = caught.value.response
        assert (answer.status_code, answer.headers["Retry-After"]) == (status, "7")
        assert (answer.json().get("type") == "error") == (ask is message)


@pytest.mark.parametrize(("path", "body"), ROUTES)
@pytest.mark.parametrize(
    "answer",
    [
        refusal(400, "This model's maximum context length is 1048576 tokens. However, you ..."),
        refusal(400, "Your input exceeds the context window of this model."),
        refusal(422, "`inputs` tokens + `max_new_tokens` must be <= 131073."),
        sse([{"error": {"code": 400, "message": "The prompt is too long."}}]),
    ],
)
def test_an_overflow_has_the_words_and_the_code_that_agents_compact_on(
    patient_proxy, backend, path, body, answer
):
    serve(backend, answer)
    _, reply = send(patient_proxy, {**body, "stream": True}, path)
    error = json.load(reply)["error"]
    assert (reply.status, error["code"]) == (400, "context_length_exceeded")
    assert error["message"].startswith("prompt is too long")


@pytest.mark.parametrize(
    ("route", "sign"), [(ROUTES[0], b'_delta","text":""'), (ROUTES[1], b"response.in_progress")]
)
def test_each_agent_gets_its_own_keep_alives(proxy, backend, route, sign):
    has_heard = threading.Event()

    def queued():
        yield b": keep-alive\n\n"
        assert has_heard.wait(20)
        yield from sse(chunks(completion("Hello.")))

    serve(backend, queued())
    _, reply = send(proxy, {**route[1], "stream": True}, route[0])
    signs = (line for line in iter(reply.readline, b"") if sign in line)
    assert all(next(signs) for _ in range(4))
    has_heard.set()
    assert b"Hel" in reply.read()


def test_counting_tokens_is_an_estimate_that_needs_no_host(proxy, backend):
    messages = [{"role": "user", "content": "word " * 1000}]
    for path, key in [
        ("/v1/messages/count_tokens", "messages"),
        ("/responses/input_tokens", "input"),
    ]:
        count = json.load(send(proxy, {"model": MODEL, key: messages}, path)[1])["input_tokens"]
        assert 1000 <= count <= 2000
    assert backend.requests == []


@pytest.mark.parametrize(("path", "body"), ROUTES)
def test_another_vendor_s_model_is_passed_on_unless_a_model_is_set(proxy, backend, path, body):
    body = {**body, "model": "other"}
    serve(backend, [b"native"], completion("Hello."))
    assert send(proxy, body, path)[1].read() == b"native"
    with gateway("--upstream", backend.url, "--model", "v4", command="proxy") as served:
        assert json.load(send(served, body, path)[1])["model"] == "other"
        assert send(served, "{", path)[1].status == 400
    first, second = backend.requests
    assert (first.path, first.body, second.body["model"]) == (path, body, "v4")


def test_a_model_that_cannot_see_does_not_end_the_conversation(patient_proxy, backend):
    blind = refusal(400, "This model does not support image input.")
    call = {"type": "tool_use", "id": "1", "name": "shell", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [PNG]}
    turns = [*HI, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    serve(backend, blind, completion("I cannot see it."), blind)
    assert shown(message(patient_proxy, True, messages=turns)) == ["I cannot see it."]
    first, second = [request.body["messages"][-1]["content"] for request in backend.requests]
    assert (first[0]["type"], second) == ("image_url", "[Unsupported Image]")
    with pytest.raises(anthropic.BadRequestError, match=r"content\[0\].*takes no images"):
        message(patient_proxy, True, messages=[{"role": "user", "content": [PNG]}])
