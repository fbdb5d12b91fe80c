"""The `openai` SDK with our HTTP clients, against a strict host on loopback that leaks."""

import asyncio
import gc
import gzip
import inspect
import itertools
import json
import threading
import uuid

import httpx2
import openai
import pydantic
import pytest
from damage import TOOLS
from hosts import CLOSERS, USAGE, chunk, chunks, completion, refusal, seen, serve, sse
from servers import both_ways
from support import block, invoke, parameter

from dsv4_stream.repair import async_http_client, http_client

LS = ("shell", {"command": "ls"})
USER = {"role": "user", "content": "Go"}
LEAK = completion(
    "On it." + block(invoke("shell", parameter("command", "ls"))), reasoning_content="Plan."
)
LOST = completion("On it.\n" + CLOSERS)
HELLO = completion("Hello.", reasoning_content="Hm.")
EVENTS = [("Content-Type", "text/event-stream")]


class User:
    """A program that uses the SDK. One script does for both of its clients."""

    def __init__(self, url, loop):
        self.url, self.loop, self.key, self.clients = url, loop, uuid.uuid4().hex, []

    def connect(self, url=None, key=None, **options):
        self.faults = []
        sdk, http = (
            (openai.AsyncOpenAI, async_http_client) if self.loop else (openai.OpenAI, http_client)
        )
        http = http(**{"on_fault": self.faults.append, **options})
        self.clients.append(
            sdk(base_url=url or self.url, api_key=key or self.key, http_client=http)
        )
        self.sdk = self.clients[-1]
        return self

    def wait(self, result):
        return self.loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def each(self, stream):
        if not self.loop:
            yield from stream
        while self.loop and (item := self.wait(anext(stream, None))) is not None:
            yield item

    def create(self, stream, **fields):
        fields = {"model": "m", "messages": [USER], "tools": TOOLS, "stream": stream, **fields}
        return self.wait(self.sdk.chat.completions.create(**fields))

    def ask(self, stream, **fields):
        reply = self.create(stream, **fields)
        self.got = [each.to_dict() for each in (self.each(reply) if stream else [reply])]
        return seen(self.got)

    def raw(self, stream):
        fields = {"model": "m", "messages": [USER], "tools": TOOLS, "stream": stream}
        raw = self.wait(self.sdk.chat.completions.with_raw_response.create(**fields))
        self.wait(raw.http_response.aread() if self.loop else raw.http_response.read())
        return raw


@pytest.fixture(params=["sync", "async"])
def user(request, backend):
    loop, problems = asyncio.new_event_loop() if request.param == "async" else None, []
    if loop:
        loop.set_exception_handler(lambda _, problem: problems.append(problem))
    user = User(backend.url, loop)
    yield user.connect()
    for client in user.clients:
        user.wait(client.close())
    if loop:
        gc.collect(1)
        user.wait(asyncio.sleep(0))
        user.wait(loop.shutdown_asyncgens())
        loop.close()
    assert not problems


def next_step(call_id):
    """As a client that drops the reasoning sends it."""
    function = {"name": "shell", "arguments": '{"command":"ls"}'}
    call = {"id": call_id, "type": "function", "function": function}
    answer = {"role": "assistant", "content": "On it.", "tool_calls": [call]}
    return [USER, answer, {"role": "tool", "tool_call_id": call_id, "content": "ok"}]


def reasoning_sent(backend):
    return backend.requests[-1].body["messages"][1].get("reasoning_content")


@both_ways
@pytest.mark.parametrize("first", [LEAK, completion("On it.", [LS], reasoning_content="Plan.")])
def test_create_finishes_a_tool_loop(user, backend, stream, first):
    serve(backend, first, HELLO, is_strict=True)
    step = user.ask(stream)
    assert (step["content"], step["calls"], step["finish"]) == ("On it.", [LS], "tool_calls")
    assert [str(fault.kind) for fault in user.faults] == ["leaked-call"] * (first is LEAK)
    assert user.ask(stream, messages=next_step(step["ids"][0])) == seen(HELLO)
    assert (len(backend.requests), reasoning_sent(backend)) == (2, "Plan.")


class Shell(pydantic.BaseModel):
    command: str


class Verdict(pydantic.BaseModel):
    is_done: bool


@pytest.mark.parametrize("helper", ["stream", "parse"])
def test_the_helpers_finish_a_tool_loop(user, backend, helper):
    def ask(messages):
        tools = [openai.pydantic_function_tool(Shell, name="shell")]
        fields = {"model": "m", "messages": messages, "tools": tools, "response_format": Verdict}
        reply = getattr(user.sdk.chat.completions, helper)(**fields)
        if helper == "stream":
            reply = user.wait(reply.__aenter__() if user.loop else reply.__enter__())
            reply = reply.get_final_completion()
        return user.wait(reply).choices[0].message

    leak = completion(block(invoke("shell", parameter("command", "ls"))), reasoning_content="Plan.")
    serve(backend, leak, completion('{"is_done": true}'), is_strict=True)
    (call,) = ask([USER]).tool_calls
    assert call.function.parsed_arguments == Shell(command="ls")
    assert ask(next_step(call.id)).parsed == Verdict(is_done=True)
    assert reasoning_sent(backend) == "Plan."


def test_reasoning_is_restored_only_for_the_same_host_and_credentials(user, backend):
    serve(
        backend, completion("On it.", [LS], reasoning_content="Plan."), *[HELLO] * 4, is_strict=True
    )
    user.ask(False)
    others = [{"key": "other"}, {"url": backend.url + "/other"}, {"auth": ("name", "word")}]
    for options, expected in [({}, "Plan."), *((each, " ") for each in others)]:
        assert user.connect(**options).ask(False, messages=next_step("host-0")) == seen(HELLO)
        assert reasoning_sent(backend) == expected


@both_ways
def test_a_400_for_reasoning_that_nobody_has_is_mended(user, backend, stream):
    serve(backend, HELLO, is_strict=True)
    assert user.ask(stream, messages=next_step("old")) == seen(HELLO)
    assert (len(backend.requests), reasoning_sent(backend)) == (2, " ")


@both_ways
def test_a_second_try_is_part_of_the_same_turn(user, backend, stream):
    serve(backend, LOST, LEAK)
    result = user.ask(stream)
    assert (result["content"], result["calls"]) == ("On it.", [LS])
    assert user.got[-1]["usage"]["total_tokens"] == 2 * USAGE["total_tokens"]
    assert {each.headers["authorization"] for each in backend.requests} == {f"Bearer {user.key}"}


CUT = (200, [b"data: {"], [*EVENTS, ("Content-Length", "100")])


@both_ways
@pytest.mark.parametrize("second", [LOST, CUT], ids=["lost", "cut"])
def test_a_call_that_stays_lost_is_an_error_that_the_sdk_does_not_retry(
    user, backend, stream, second
):
    serve(backend, LOST, second)
    with pytest.raises(openai.APIError, match="tool call was lost") as raised:
        user.ask(stream)
    assert (raised.value.code, len(backend.requests)) == ("lost_call", 2)
    assert user.faults


def test_the_sdk_waits_out_a_rate_limit_on_a_second_try(user, backend):
    serve(backend, LOST, refusal(429, "slow", [("retry-after-ms", "1")]), LEAK)
    assert user.ask(False)["calls"] == [LS]


def test_a_stream_names_the_refusal_of_a_second_try(user, backend):
    serve(backend, LOST, refusal(402, "pay"))
    with pytest.raises(openai.APIError, match="answered 402 to a second try"):
        user.ask(True)


def test_an_answer_that_breaks_off_in_a_second_try_is_an_error(user, backend):
    half = (200, sse([chunk({"content": "Half of"})])[:-1], [*EVENTS, ("Content-Length", 999)])
    serve(backend, completion(reasoning_content="Hm."), half)
    with pytest.raises(openai.APIError, match="broke off"):
        user.ask(True)


def endless(delta):
    return 200, itertools.repeat(sse([chunk(delta)])[0]), EVENTS


def test_a_loop_is_cancelled(user, backend):
    loop = endless({"reasoning_content": "Let me check that again.\n" * 8})
    serve(backend, loop, HELLO)
    assert user.ask(True)["content"] == "Hello."
    assert backend.hung_up.wait(20)
    assert [str(fault.kind) for fault in user.faults] == ["reasoning-loop"]
    serve(backend, loop)
    with pytest.raises(openai.APIError, match="fell into a loop"):
        user.connect(retries=0).ask(True)
    assert backend.hung_up.wait(20)


def test_loops_can_be_allowed(user, backend):
    reply = completion(reasoning_content="Let me check that again.\n" * 1000, finish="length")
    serve(backend, reply)
    assert user.connect(end_loops=False).ask(False) == seen(reply)


@pytest.mark.parametrize(
    "tries", [[], [completion(reasoning_content="Hm.")]], ids=["first", "second"]
)
def test_closing_the_stream_hangs_up(user, backend, tries):
    serve(backend, *tries, endless({"content": "On it. More. "}))
    stream = user.connect(retries=5).create(True)
    items = user.each(stream)
    assert len(list(itertools.islice(items, 50))) == 50
    user.wait(stream.close())
    assert backend.hung_up.wait(20)
    assert len(backend.requests) == len(tries) + 1


@pytest.mark.parametrize("tries", [[], [LOST]], ids=["first", "second"])
def test_chunks_still_come_while_a_long_call_is_held(user, backend, tries):
    call = ("shell", {"command": "ls " * 320})
    serve(backend, *tries, completion("", [call]))
    assert user.ask(True)["calls"] == [call]
    blanks = [each for each in user.got if each["choices"] and not each["choices"][0]["delta"]]
    assert 20 <= len(blanks) < 50


def test_closing_a_stream_that_was_never_read_hangs_up(user, backend):
    serve(backend, endless({"content": "More. "}))
    stream = user.create(True)
    user.wait(stream.close())
    assert backend.hung_up.wait(20)


def test_a_stream_can_be_closed_while_another_task_waits_in_it(backend):
    left = threading.Event()

    def parts():
        yield sse([chunk({"content": "Hi"})])[0]
        left.wait(30)

    async def leave():
        client = openai.AsyncOpenAI(
            base_url=backend.url, api_key="k", http_client=async_http_client()
        )
        async with client:
            stream = await client.chat.completions.create(model="m", messages=[USER], stream=True)
            await anext(stream)
            waiting = asyncio.ensure_future(anext(stream, None))
            await asyncio.sleep(0)
            await stream.close()
            with pytest.raises(openai.APIConnectionError):
                await waiting

    serve(backend, (200, parts(), EVENTS))
    asyncio.run(leave())
    left.set()


def test_the_stream_ends_at_done_though_the_host_stays(user, backend):
    left = threading.Event()

    def parts():
        yield from sse(chunks(LEAK))
        left.wait(30)
        left.set()

    serve(backend, (200, parts(), EVENTS))
    assert user.ask(True)["calls"] == [LS]
    assert not left.is_set()
    left.set()


@both_ways
def test_a_clean_reply_keeps_its_bytes_and_loses_its_encoding(user, backend, stream):
    events = b"".join([b": keep-alive\n\n", *sse(chunks(HELLO))])
    body = events if stream else b"\n\n" + json.dumps(HELLO, indent=1).encode()
    packed = gzip.compress(body)
    headers = [("Content-Encoding", "gzip"), ("Content-Length", len(packed)), ("X-Request-Id", "r")]
    serve(backend, (200, [packed], headers))
    raw = user.raw(stream)
    assert (raw.content, raw.request_id, raw.headers.get("content-encoding")) == (body, "r", None)
    assert raw.headers.get("content-length") == (None if stream else str(len(body)))
    assert raw.elapsed.total_seconds() > 0


def test_a_stream_with_a_mark_odd_line_ends_and_half_a_pair_is_repaired(user, backend):
    halves = [chunk({"content": half}) for half in ("\ud83d", "\ude00")]
    body = b"".join(sse([*halves, *chunks(LEAK)[3:]])).replace(b"\n", b"\r")
    serve(backend, (200, [b"\xef\xbb\xbf", body], EVENTS))
    result = user.ask(True)
    assert (result["content"], result["calls"]) == ("\ud83d\ude00On it.", [LS])


def test_a_host_may_ignore_that_a_stream_was_asked_for(user, backend):
    serve(backend, (200, [json.dumps(LEAK).encode()], [("Content-Type", "application/json")]))
    assert seen(json.loads(user.raw(True).content))["calls"] == [LS]


@both_ways
def test_the_hosts_errors_are_the_sdks_as_ever(user, backend, stream):
    serve(backend, refusal(429, "slow", [("retry-after-ms", "1")]), refusal(401, "bad key"))
    with pytest.raises(openai.AuthenticationError, match="bad key"):
        user.ask(stream)
    assert len(backend.requests) == 2


@pytest.mark.parametrize("ending", [sse([{"error": {"message": "overloaded"}}]), []])
def test_no_call_is_given_from_a_stream_that_fails(user, backend, ending):
    parts = [*sse(chunks(LEAK)[:-2])[:-1], *ending]
    serve(backend, (200, parts, [*EVENTS, ("Content-Length", "1000000")]))
    got = []
    with pytest.raises(openai.APIError, match="overloaded" if ending else "Connection"):
        got.extend(each.to_dict() for each in user.each(user.create(True)))
    assert (seen(got)["content"], seen(got)["calls"]) == ("On it.", [])


@both_ways
def test_a_reply_without_end_is_refused(user, backend, stream):
    serve(backend, (200, itertools.repeat(b" " * (1 << 20)), EVENTS))
    with pytest.raises(openai.APIError, match="over 64 MiB") as raised:
        user.ask(stream)
    assert (raised.value.code, len(backend.requests)) == ("backend_error", 1)
    assert backend.hung_up.wait(20)


def test_a_hook_may_read_the_hosts_response(user, backend):
    serve(backend, LEAK)
    read = httpx2.Response.aread if user.loop else httpx2.Response.read
    assert user.connect(event_hooks={"response": [read]}).ask(True)["calls"] == [LS]


def test_other_requests_pass_untouched(user, backend):
    backend.follow(lambda _: (200, [json.dumps(LEAK).encode()]))
    body = {"messages": [USER], "tools": TOOLS}
    assert user.wait(user.sdk.post("/messages", cast_to=httpx2.Response, body=body)).json() == LEAK


@pytest.mark.parametrize("way", ["transport", "mounts", "proxy", "environment"])
def test_every_way_to_the_host_is_repaired(user, backend, way, monkeypatch):
    serve(backend, LOST, LEAK)
    origin = backend.url.removesuffix("/v1")  # the mock is its own proxy
    transport = (httpx2.AsyncHTTPTransport if user.loop else httpx2.HTTPTransport)(proxy=origin)
    options = {"transport": transport, "mounts": {"http://": transport}, "proxy": origin}
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", origin if way == "environment" else "")
    assert user.connect(**{k: v for k, v in options.items() if k == way}).ask(True)["calls"] == [LS]
    assert [each.path for each in backend.requests] == [f"{backend.url}/chat/completions"] * 2
