"""The other processes of `load.py`: a scripted backend, and a relay that only copies bytes."""

import asyncio
import json
import multiprocessing
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

import aiohttp
import uvloop
from aiohttp import web
from real_tokenizer import encode, tokens_of
from support import block, invoke, parameter

TOKENS = 150
WORD = " word"
EVENT_STREAM = {"Content-Type": "text/event-stream"}
# As vLLM writes it when it is asked for running usage.
FRAME = (
    'data: {"id":"cmpl-8a7f6e5d4c3b2a19","object":"text_completion","created":1798268576,'
    '"model":"m","choices":[{"index":0,"text":%s,"logprobs":null,"finish_reason":%s,'
    '"stop_reason":null,"prompt_token_ids":null,"token_ids":%s}],'
    '"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}}\n\n'
)


def closing_text(stream):
    return "</think>" + block(invoke("shell", parameter("command", f"echo {stream}")))


def stamped_text(stream):
    """Each token holds its stream, its number and the time."""
    for number in range(TOKENS):
        yield f" {stream}:{number}:{time.monotonic_ns()}", None
    yield from ((token, None) for token in tokens_of(closing_text(stream)))


def real_ids(stream):
    text = WORD * TOKENS + closing_text(stream)
    return zip(tokens_of(text), ([each] for each in encode(text)), strict=True)


def backend(tokens_per_second):
    """A request's seed names its stream. One that asks for ids gets real tokens, with no stamp."""
    encode(WORD)  # load the tokenizer before the first request

    async def complete(request):
        prompt, _, options = (await request.read()).rpartition(b'"temperature"')
        options = json.loads(b'{"temperature"' + options)  # without the long prompt
        stream, has_ids = options["seed"], options.get("return_token_ids")
        ids = prompt.partition(b"]")[0].count(b",") + 1
        prompt_tokens = ids if prompt.startswith(b'{"prompt":[') else 300
        response = web.StreamResponse(headers=EVENT_STREAM)
        await response.prepare(request)
        await asyncio.sleep(1 + stream % 64 / 64)  # let all connect, and spread them out

        def frame(text, finish, ids, count):
            counts = prompt_tokens, prompt_tokens + count, count
            return (FRAME % (*map(json.dumps, (text, finish, ids)), *counts)).encode()

        for count, (text, ids) in enumerate((real_ids if has_ids else stamped_text)(stream), 1):
            await response.write(frame(text, None, ids, count))
            await asyncio.sleep(1 / tokens_per_second)
        await response.write(frame("", "stop", None, count))
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def models(_):
        return web.json_response({"data": [{"id": "deepseek-v4", "owned_by": "vllm"}]})

    return [web.post("/v1/completions", complete), web.get("/v1/models", models)]


def relay(url):
    async def copy(request):
        async with (
            aiohttp.ClientSession() as session,
            session.post(f"{url}/completions", data=await request.read()) as source,
        ):
            response = web.StreamResponse(headers=EVENT_STREAM)
            await response.prepare(request)
            while data := await source.content.readany():
                await response.write(data)
            return response

    return [web.post("/v1/completions", copy)]


def serve(listener, routes, argument):
    app = web.Application(client_max_size=64 << 20)
    app.add_routes(routes(argument))
    options = {"print": None, "access_log": None, "handler_cancellation": True, "backlog": 4096}
    web.run_app(app, sock=listener, loop=uvloop.new_event_loop(), **options)


@contextmanager
def running(routes, argument):
    """Serve `routes(argument)` on loopback, in a process of its own."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        arguments = listener, routes, argument
        process = multiprocessing.get_context("spawn").Process(target=serve, args=arguments)
        process.start()
    try:
        yield SimpleNamespace(url=url, process=process)
    finally:
        process.kill()
        process.join()
