"""What repair adds to the `openai` SDK's own time for a stream, and how its time grows.

The SDK reads from memory, an event at a time, so its time has no network in it. Run with `-s`.
"""

import asyncio
import gc
import json
import time
from functools import partial

import httpx2
import openai
import pytest
from hosts import chunks, completion, seen, sse
from real_tokenizer import tokens_of
from support import ROOT, TOOLS, block, invoke, parameter

from dsv4_stream.repair import async_http_client, http_client, repair_completion, repair_stream

ROUNDS = 15
TEXTS = ROOT / "benchmarks" / "texts"
ENGLISH, CHINESE, PAGE = (
    (TEXTS / name).read_text(encoding="utf-8") for name in ("english.md", "chinese.md", "page.html")
)
WRITE = ("write_file", {"path": "page.html", "content": PAGE})
REPLIES = {
    "prose": completion(ENGLISH, reasoning_content=CHINESE),
    "prose and a call": completion(ENGLISH, [WRITE], reasoning_content=CHINESE),
    "reasoning sent twice": completion("Hi", reasoning_content=ENGLISH),
    "no two events alike": completion(ENGLISH, reasoning_content=CHINESE),
    "only a call": completion("", [WRITE]),
}
REQUEST = {"model": "m", "messages": [], "stream": True, "extra_body": {"tools": TOOLS}}


def reader(make_client, stream, wrap=iter):
    """A function that reads these chunks through the SDK."""
    frames = sse(stream)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(frames)))
    client = openai.OpenAI(api_key="none", http_client=make_client(transport=transport))
    return lambda: list(wrap(client.chat.completions.create(**REQUEST)))


def async_reader(make_client, stream):
    frames = sse(stream)

    async def body():
        for frame in frames:
            yield frame

    async def read():
        return [each async for each in await client.chat.completions.create(**REQUEST)]

    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body()))
    client = openai.AsyncOpenAI(api_key="none", http_client=make_client(transport=transport))
    return lambda: asyncio.run(read())


def best_seconds(*works, rounds=ROUNDS):
    """Each in turn, so that a slow spell of the machine hits all. Collections would blur them."""

    def seconds(work):
        gc.collect(1)
        gc.disable()
        start = time.process_time()
        try:
            work()
            return time.process_time() - start
        finally:
            gc.enable()

    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [min(each) for each in zip(*times, strict=True)]


def sides(way, stream):
    """The SDK alone, and the SDK with repair."""
    if way == "async_http_client":
        plain = async_reader(openai.DefaultAsyncHttpxClient, stream)
        return plain, async_reader(async_http_client, stream)
    plain = reader(openai.DefaultHttpxClient, stream)
    if way == "http_client":
        return plain, reader(http_client, stream)
    return plain, reader(openai.DefaultHttpxClient, stream, partial(repair_stream, tools=TOOLS))


def calls_of(stream):
    return seen([each if isinstance(each, dict) else each.to_dict() for each in stream])["calls"]


def twice(stream):
    """As OpenRouter sends reasoning."""
    for each in stream:
        delta = each["choices"][0]["delta"] if each["choices"] else {}
        if text := delta.pop("reasoning_content", None):
            detail = {"type": "reasoning.text", "text": text, "index": 0}
            delta.update(reasoning=text, reasoning_details=[detail])
    return stream


@pytest.mark.parametrize("name", REPLIES)
@pytest.mark.parametrize("way", ["repair_stream", "http_client", "async_http_client"])
def test_repair_beside_the_sdk(benchmark, way, name):
    stream = chunks(REPLIES[name], tokens_of)
    stream = twice(stream) if "twice" in name else stream
    if "no two events alike" in name:  # as where a host pads or numbers each
        stream = [{**each, "created": place} for place, each in enumerate(stream)]
    plain, repaired = sides(way, stream)
    sdk, both = (each / len(stream) * 1e6 for each in best_seconds(plain, repaired))
    info = benchmark.extra_info
    info.update(path="repair", workload=f"{way}, {name}", side="dsv4_stream", units=len(stream))
    info.update(sdk_microseconds=sdk, repair_microseconds=both - sdk, ratio=both / sdk - 1)
    print(f"\n{way}, {name}: {both - sdk:+.1f} µs on the SDK's {sdk:.1f}: {both / sdk - 1:+.1%}")
    assert calls_of(benchmark.pedantic(repaired)) == [WRITE] * ("call" in name)


def long_call(tokens):
    """An emoji makes Python keep four bytes for each character."""
    content = "🙂" + PAGE * (tokens // len(tokens_of(PAGE)) + 1)
    content = "".join(tokens_of(content)[:tokens])
    arguments = {"path": "page.html", "content": content}
    return completion("", [("write_file", json.dumps(arguments, ensure_ascii=False))])


@pytest.mark.parametrize("way", ["repair_stream", "http_client"])
def test_a_long_call_takes_linear_time(benchmark, way):
    streams = [chunks(long_call(tokens), tokens_of) for tokens in (10_000, 100_000)]
    works = [
        reader(http_client, each) if way == "http_client" else partial(repaired_dicts, each)
        for each in streams
    ]
    times = best_seconds(*works, rounds=3)
    short, long = (took / len(each) * 1e6 for took, each in zip(times, streams, strict=True))
    benchmark.extra_info.update(path="repair growth", workload=way, ratio=long / short)
    print(f"\n{way}, a call: {short:.1f} µs a chunk at 10,000 tokens, {long:.1f} at 100,000")
    assert len(calls_of(benchmark.pedantic(works[0]))) == 1


def repaired_dicts(stream):
    return list(repair_stream(stream, TOOLS))


def many_calls(count, shift):
    """The host has parsed `count` calls, and leaked as many: the same ones, or others."""
    own = [("write_file", {"path": f"{n}.txt", "content": "a"}) for n in range(count)]
    leaked = [
        invoke("write_file", parameter("path", f"{n + shift}.txt"), parameter("content", "a"))
        for n in range(count)
    ]
    return completion(block(*leaked), own)


@pytest.mark.parametrize("shift", [0, 10_000], ids=["the same", "others"])
def test_many_calls_beside_many_leaked_ones(benchmark, shift):
    counts = 100, 1000
    works = [partial(repair_completion, many_calls(count, shift), TOOLS) for count in counts]
    few, many = (t / n * 1e6 for t, n in zip(best_seconds(*works, rounds=3), counts, strict=True))
    benchmark.extra_info.update(path="repair growth", workload=shift, ratio=many / few)
    print(f"\nleaked beside the host's: {few:.0f} µs a call for 100, {many:.0f} for 1,000")
    assert len(seen(benchmark.pedantic(works[0]))["calls"]) == (200 if shift else 100)
