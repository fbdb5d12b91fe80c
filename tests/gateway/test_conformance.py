"""`llm-comply` against both servers, on loopback. docs/conformance.md explains the exceptions."""

import json
from functools import cache

import hosts
import llm_comply
import pytest
from llm_comply.tests import get_tests
from real_tokenizer import encode
from servers import Backend, frames, gateway, id_frames, write_v41_tokenizer
from support import TOOLS, block, dsml, invoke, messages_tools, package_file, parameter, run

from dsv4_stream.messages import MessagesRequest
from dsv4_stream.responses import ResponsesRequest

pytestmark = pytest.mark.filterwarnings("ignore:.*RefResolver:DeprecationWarning")

# Each format's specification, and a name for which no case of reasoning is skipped.
FORMATS = {
    "openai-chat": ("openai_chat.json", "gpt-5"),
    "anthropic": ("anthropic.json", "claude-opus"),
    "open-responses": ("openresponses.json", "gpt-5"),
}
CALL = block(invoke("get_weather", parameter("location", "San Francisco")))
SDK_EVENTS = {f"unknown SSE event type: response.reasoning_text.{end}" for end in ("delta", "done")}
ACCEPTED = {"HTTP 200 (expected [400, 422])"}
EXCEPTIONS = {
    "streaming-response": SDK_EVENTS,
    "streaming-usage": SDK_EVENTS,
    "error-handling": ACCEPTED,
    "chat-error-handling": ACCEPTED,
}
IMAGE_CASES = {"image-input", "chat-image-input", "anth-image-input"}


@cache
def specification(name):
    return llm_comply.SpecLoader(str(package_file("llm_comply", "specs", FORMATS[name][0])))


def failures(served):
    """The errors of each case that did not pass."""
    results = []
    for name, (_, model) in FORMATS.items():
        config = llm_comply.ComplianceConfig(served.url, served.client.api_key, model)
        runner = llm_comply.TestRunner(config, get_tests(name), specification(name))
        results += runner.run_all().results
    assert len(results) == 31
    return {each.id: set(each.errors) for each in results if each.status.value != "passed"}


def engine(body):
    """Reasons if it may, and completes a call that the prompt has opened."""
    if "token_ids" in body:
        return id_frames([*encode("Hm.</think>A cat."), 1])
    prompt = body["prompt"]
    if prompt.endswith(dsml("tool_calls>\n")):
        return frames(CALL.partition("tool_calls>\n")[2])
    return frames("Hm.</think>Hello." if prompt.endswith("<think>") else "Hello.")


def host(body):
    """Its own replies conform, but it leaks its calls."""
    if "model" not in body:
        return 400, [b'{"error": {"message": "no model"}}']
    text = CALL if "tools" in body else "Hello."
    reply = hosts.completion(text, reasoning_content="Hm.", refusal=None)
    reply["choices"][0]["logprobs"] = None
    if body.get("stream"):
        return 200, hosts.sse(hosts.chunks(reply)), [("Content-Type", "text/event-stream")]
    return 200, [json.dumps(reply).encode()], [("Content-Type", "application/json")]


def test_the_gateway(served, backend):
    backend.follow(engine)
    failed = failures(served)
    assert all("HTTP 400 (expected [200])" in failed.pop(case) for case in IMAGE_CASES)
    assert failed == EXCEPTIONS


def test_the_gateway_with_a_model_that_sees(tmp_path, prompt_tokenizer):
    def engine_of_ids(body):
        ids = body.get("token_ids") or body["prompt"]
        end = prompt_tokenizer.vocabulary.decode(ids[-5:])
        if end.endswith("calls>\n"):
            return id_frames([*encode(call.partition("calls>\n")[2]), 1])
        return id_frames([*encode("Hm.</think>Hi." if end.endswith("<think>") else "Hi."), 1])

    call = CALL.replace("｜tool_calls", "｜calls").replace(dsml("§"), dsml("§ "))
    with Backend(owned_by="vllm", root="DeepSeek-V4.1", max_model_len=100_000) as backend:
        backend.follow(engine_of_ids)
        with gateway("--backend", backend.url, "--tokenizer", write_v41_tokenizer(tmp_path)) as v41:
            assert failures(v41) == EXCEPTIONS


def test_the_proxy(backend):
    backend.follow(host)
    with gateway("--upstream", backend.url, "--model", "deepseek-v4", command="proxy") as proxy:
        failed = failures(proxy)
    assert failed == {case: EXCEPTIONS[case] for case in EXCEPTIONS if not case.startswith("chat")}


def test_a_response_repeats_the_sampling_that_the_engine_got(served, backend):
    keys = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
    tools = [{"type": "function", **TOOLS[0]["function"]}]
    for fields in ({}, {"tools": tools}, {"top_p": 0.5, "frequency_penalty": 0.25}):
        reply = served.client.responses.create(model="m", input="Hi", extra_body=fields).to_dict()
        sent = backend.requests[-1].body
        assert [reply[key] for key in keys] == [sent.get(key, 0) for key in keys]


# The suite streams no call, and checks no event of Messages. Its specifications can.
EVENTS = run("Hm.</think>Looking." + block(invoke("finish")), "thinking", tools=TOOLS)
CUT = run(("Hm.</think>" + block(invoke("shell", parameter("command", "ls"))))[:-60], "thinking")


@pytest.mark.parametrize("events", [EVENTS, CUT, EVENTS[:2]], ids=["a call", "cut", "failed"])
@pytest.mark.parametrize("summary", [None, "auto"])
def test_each_event_of_a_response(summary, events):
    body = {"input": "Hi", "reasoning": {"summary": summary}}
    request = ResponsesRequest.parse({**body, "tools": [{"type": "function", "name": "finish"}]})
    writer = request.writer(whole_calls=False)
    stream = writer.chunks(events)
    stream += map(json.loads, writer.error(500, "failed", "Oh.").split(b"data: ")[1:])
    for event in stream:
        if not event["type"].startswith(
            ("response.reasoning_text", "response.reasoning_summary_t")
        ):
            assert specification("open-responses").validate_sse_event(event["type"], event) == []
    last = stream[-1]["response"]
    assert (last["completed_at"] is None) == (last["status"] != "completed")


def test_each_event_of_a_message():
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": messages_tools(TOOLS)}
    for event in MessagesRequest.parse(body).writer().chunks(EVENTS):
        if event["type"] != "ping":
            assert specification("anthropic").validate(event, "MessageStreamEvent") == []
