"""256 streams at once through a real gateway process, on loopback: `make bench-load`.

Each token of the scripted backend holds its number and the time it was sent. The same
load is also run straight against the backend, and the difference is the gateway's latency.
"""

import asyncio
import json
import statistics
import time

import aiohttp
import psutil
from aiohttp import web
from servers import frames, gateway, text_frame
from support import TOOLS, block, invoke, parameter

STREAMS = 256
TOKENS = 150
TOKENS_PER_SECOND = 15  # of each stream
WAVES = 4


def closing_frames(stream):
    return frames(
        "</think>" + block(invoke("shell", parameter("command", f"echo {stream}"))), size=4
    )


async def complete(request):
    stream = (await request.json())["seed"]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await asyncio.sleep(1 + stream / STREAMS)  # let all connect, and spread them out
    for number in range(TOKENS):
        await response.write(text_frame(f" {stream}:{number}:{time.perf_counter_ns()}"))
        await asyncio.sleep(1 / TOKENS_PER_SECOND)
    for frame in closing_frames(stream):
        await response.write(frame)
    return response


async def read_stream(session, url, stream):
    """Check one reply, and return the delay of each of its tokens in milliseconds."""
    body = {"model": "m", "messages": [{"role": "user", "content": "Go"}], "tools": TOOLS}
    delays, arguments, finish = [], "", None
    async with session.post(url, json={**body, "stream": True, "seed": stream}) as response:
        async for line in response.content:
            choices = json.loads(line[6:])["choices"] if line.startswith(b"data: {") else []
            for choice in choices:
                delta, finish = choice.get("delta", {}), choice["finish_reason"]
                arguments += "".join(
                    c["function"]["arguments"] for c in delta.get("tool_calls", [])
                )
                text = delta.get("reasoning_content") or choice.get("text", "")
                for token in text.split() if len(delays) < TOKENS else []:
                    owner, number, sent = map(int, token.split(":"))
                    assert (owner, number) == (stream, len(delays))
                    delays.append((time.perf_counter_ns() - sent) / 1e6)
    assert len(delays) == TOKENS
    if "chat" in url:
        assert (json.loads(arguments), finish) == ({"command": f"echo {stream}"}, "tool_calls")
    return delays


async def wave(url):
    """The median and the 99th percentile of the delay."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        replies = await asyncio.gather(*(read_stream(session, url, n) for n in range(STREAMS)))
    percentiles = statistics.quantiles([delay for reply in replies for delay in reply], n=100)
    return percentiles[49], percentiles[98]


async def main():
    app = web.Application()
    app.router.add_post("/v1/completions", complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    backend = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    direct = await wave(f"{backend}/completions")
    tokens = STREAMS * (TOKENS + len(closing_frames(0)))
    print(f"{STREAMS} streams and {tokens:,} tokens a wave; every reply is checked.\n")
    print("| Wave | CPU per token | Added delay, median | 99th percentile | Memory |")
    print("|---|---|---|---|---|")
    with gateway("--backend", backend) as served:
        process = psutil.Process(served.process.pid)
        for number in range(1, WAVES + 1):
            before = sum(process.cpu_times()[:2])
            median, slow = await wave(f"{served.url}/chat/completions")
            cpu = (sum(process.cpu_times()[:2]) - before) / tokens * 1e6
            delays = f"{median - direct[0]:.2f} ms | {slow - direct[1]:.2f} ms"
            memory = process.memory_info().rss / 2**20
            print(f"| {number} | {cpu:.0f} µs | {delays} | {memory:.1f} MiB |")
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
