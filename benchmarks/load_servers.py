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
from support import block, invoke, parameter

TOKENS = 150
EVENT_STREAM = {"Content-Type": "text/event-stream"}
# As vLLM writes it when it is asked for running usage.
FRAME = (
    'data: {"id":"cmpl-8a7f6e5d4c3b2a19","object":"text_completion","created":1798268576,'
    '"model":"m","choices":[{"index":0,"text":%s,"logprobs":null,"finish_reason":%s,'
    '"stop_reason":null,"prompt_token_ids":null,"token_ids":null}],'
    '"usage":{"prompt_tokens":300,"total_tokens":%d,"completion_tokens":%d}}\n\n'
)


def closing_tokens(stream):
    call = block(invoke("shell", parameter("command", f"echo {stream}")))
    return ["</think>", *(call[start : start + 4] for start in range(0, len(call), 4))]


def backend(tokens_per_second):
    """A request's seed names its stream. Each token holds that, its number and the time."""

    async def complete(request):
        body = await request.read()
        stream = json.loads(b"{" + body[body.rindex(b'"seed"') :])["seed"]  # not the long prompt
        response = web.StreamResponse(headers=EVENT_STREAM)
        await response.prepare(request)
        await asyncio.sleep(1 + stream % 64 / 64)  # let all connect, and spread them out
        for count, token in enumerate([""] * TOKENS + closing_tokens(stream), 1):
            text = json.dumps(token or f" {stream}:{count - 1}:{time.monotonic_ns()}")
            await response.write((FRAME % (text, "null", 300 + count, count)).encode())
            await asyncio.sleep(1 / tokens_per_second)
        await response.write((FRAME % ('""', '"stop"', 300 + count, count)).encode())
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def models(_):
        return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})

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
