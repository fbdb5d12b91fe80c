"""A real gateway process under load, on loopback: `make bench-load`.

Every reply is checked. Name some of the runs as arguments to leave out the rest.
"""

import asyncio
import io
import json
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import psutil
import uvloop
from load_servers import TOKENS, WORD, backend, closing_text, relay, running
from real_tokenizer import encode
from servers import gateway
from support import TOOLS, tokenizer_path

from dsv4_stream.servers.server import streams_within_file_limit

CHAT = "/chat/completions"
ROUNDS = 5


def request_body(stream, content="Go", **options):
    messages = [{"role": "user", "content": content}]
    body = {"model": "m", "messages": messages, "tools": TOOLS, "stream": True}
    return json.dumps({**body, "temperature": 1, "seed": stream, **options}).encode()


async def read_stream(session, url, stream, on_token=lambda: None, **options):
    """How one reply ended, and the delay of each of its tokens in milliseconds."""
    delays, arguments, finish, error, is_done = [], "", None, None, False
    async with session.post(url, data=request_body(stream, **options)) as response:
        if response.status != 200:
            code = (await response.json())["error"]["code"]
            assert code != "overloaded" or response.headers["Retry-After"]
            return SimpleNamespace(ending=f"{response.status} {code}", delays=[])
        async for line in response.content:
            is_done |= line == b"data: [DONE]\n"
            chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            error = chunk.get("error", error)
            for choice in chunk.get("choices", []):
                delta, finish = choice.get("delta", {}), choice["finish_reason"]
                for call in delta.get("tool_calls", []):
                    arguments += call["function"]["arguments"]
                text = delta.get("reasoning_content") or choice.get("text", "")
                for token in text.split() if len(delays) < TOKENS else []:
                    if token == WORD.strip():  # a real token, which has no room for a stamp
                        token = f"{stream}:{len(delays)}:{time.monotonic_ns()}"
                    owner, number, sent = map(int, token.split(":"))
                    assert (owner, number) == (stream, len(delays))
                    delays.append((time.monotonic_ns() - sent) / 1e6)
                    on_token()
    if error:
        assert (finish, is_done) == (None, False)
        return SimpleNamespace(ending=f"{error['code']} in the stream", delays=delays)
    assert (len(delays), is_done) == (TOKENS, True)
    if url.endswith(CHAT):
        assert (json.loads(arguments), finish) == ({"command": f"echo {stream}"}, "tool_calls")
    return SimpleNamespace(ending="whole", delays=delays)


def new_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def wave(url, streams, **options):
    async with new_session() as session:
        replies = [read_stream(session, url, number, **options) for number in range(streams)]
        return await asyncio.gather(*replies)


def endings(replies):
    return ", ".join(f"{n} {ending}" for ending, n in Counter(r.ending for r in replies).items())


def delays(replies):
    assert endings(replies) == f"{len(replies)} whole"
    return [delay for reply in replies for delay in reply.delays]


async def cpu_per_token(server, path, streams, **options):
    """In microseconds, with the replies that it was spent on."""
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    replies = await wave(server.url + path, streams, **options)
    tokens = len(delays(replies)) + streams * len(encode(closing_text(0)))
    return (sum(process.cpu_times()[:2]) - before) / tokens * 1e6, replies


async def cost(*flags):
    """CPU for each token, at 64 streams and one token a frame, beside a relay of bytes"""
    print("| Round | Relay | Gateway | Ratio |\n|---|---|---|---|")
    with (
        running(backend, 40) as source,
        running(relay, source.url) as copying,
        gateway("--backend", source.url, *flags) as served,
    ):
        ratios = []
        for number in range(ROUNDS + 1):
            theirs, _ = await cpu_per_token(
                copying, "/completions", 64, return_token_ids=bool(flags)
            )
            ours, _ = await cpu_per_token(served, CHAT, 64)
            if number:  # the first round warms both up
                ratios.append(ours / theirs)
                print(f"| {number} | {theirs:.0f} µs | {ours:.0f} µs | {ratios[-1]:.2f} |")
    print(f"\nMedian ratio: {statistics.median(ratios):.2f}")


async def cost_with_ids():
    """The same with --tokenizer, so that prompts and completions are ids"""
    await cost("--tokenizer", tokenizer_path())


async def delay():
    """Delay at 256 streams, over that of reading the backend directly"""
    print("| Wave | CPU per token | Added delay, median | 99th percentile | Memory |")
    print("|---|---|---|---|---|")
    with running(backend, 15) as source, gateway("--backend", source.url) as served:
        direct = statistics.quantiles(delays(await wave(f"{source.url}/completions", 256)), n=100)
        for number in range(1, 4):
            cpu, replies = await cpu_per_token(served, CHAT, 256)
            ours = statistics.quantiles(delays(replies), n=100)
            added = f"{ours[49] - direct[49]:.2f} ms | {ours[98] - direct[98]:.2f} ms"
            memory = psutil.Process(served.process.pid).memory_info().rss / 2**20
            print(f"| {number} | {cpu:.0f} µs | {added} | {memory:.1f} MiB |")


async def killed():
    """1,000 streams, with the backend killed half way"""
    with running(backend, 8) as source, gateway("--backend", source.url) as served:
        left = iter(range(1000 * TOKENS // 2))

        def kill_half_way():
            if next(left, None) is None:
                source.process.kill()

        replies = await wave(served.url + CHAT, 1000, on_token=kill_half_way)
    assert all(reply.ending != "whole" for reply in replies)
    print(endings(replies))


async def files():
    """900 streams on a limit of 1,024 open files"""
    print("| Hard limit | Workers | Prompts | Replies |\n|---|---|---|---|")
    ids = ["--tokenizer", tokenizer_path()]
    for hard, workers, more in ((4096, 1, []), (4096, 1, ids), (1024, 1, []), (1024, 3, [])):
        flags = ["--workers", workers, *more]
        with (
            running(backend, 10) as source,
            gateway("--backend", source.url, *flags, files=(1024, hard)) as served,
        ):
            replies = await wave(served.url + CHAT, 900)
        assert {reply.ending for reply in replies} <= {"whole", "503 overloaded"}
        print(f"| {hard:,} | {workers} | {'ids' if more else 'text'} | {endings(replies)} |")


async def huge():
    """Eight messages of a million tokens at once, with --tokenizer"""
    prose = (Path(__file__).parent / "texts" / "english.md").read_text(encoding="utf-8")
    bodies = [request_body(0, f"{n} {prose * (4_600_000 // len(prose))}") for n in range(8)]

    async def seconds_to_status(body):
        began = time.monotonic()
        async with session.post(served.url + CHAT, data=io.BytesIO(body)) as response:
            assert response.status == 200
            return time.monotonic() - began

    with (
        running(backend, 15) as source,
        gateway("--backend", source.url, "--tokenizer", tokenizer_path()) as served,
    ):
        async with new_session() as session:
            alone = await seconds_to_status(request_body(0))
            large = asyncio.gather(*map(seconds_to_status, bodies))
            streams = asyncio.ensure_future(wave(served.url + CHAT, 8))
            waits = []
            while not large.done():
                waits.append(await seconds_to_status(request_body(0)))
            print(f"The last is under way after {max(await large):.1f} s.")
            print(f"Meanwhile a short request waits at most {max(waits) - alone:.2f} s longer,")
            print(
                f"and a token of another stream at most {max(delays(await streams)) / 1e3:.2f} s."
            )


async def main(names):
    streams_within_file_limit()  # the clients need files too
    for run in (cost, cost_with_ids, delay, killed, files, huge):
        if run.__name__ in names or not names:
            print(f"\n## {run.__doc__}\n")
            await run()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
