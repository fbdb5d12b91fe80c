"""What `repair_stream` adds to the `openai` SDK's own time for a chunk of a clean stream.

The SDK reads from memory, so its time has no network in it. Run with `-s` to see the ratio.
"""

import time

import httpx2
import openai
import pytest
from hosts import chunks, completion, sse
from real_tokenizer import tokens_of
from support import ROOT, TOOLS

from dsv4_stream.repair import repair_stream

ROUNDS = 15
TEXTS = ROOT / "benchmarks" / "texts"
ENGLISH, CHINESE, PAGE = (
    (TEXTS / name).read_text(encoding="utf-8") for name in ("english.md", "chinese.md", "page.html")
)
WRITE = ("write_file", {"path": "page.html", "content": PAGE})
REPLIES = {
    "prose": completion(ENGLISH, reasoning_content=CHINESE),
    "prose and a call": completion(ENGLISH, [WRITE], reasoning_content=CHINESE),
    "only a call": completion("", [WRITE]),
}


def client_that_gets(frames):
    def answer(_request):
        return httpx2.Response(200, content=iter(frames))

    transport = httpx2.MockTransport(answer)
    return openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=transport))


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


@pytest.mark.parametrize("name", REPLIES)
def test_repair_beside_the_sdk(benchmark, name):
    client = client_that_gets(sse(chunks(REPLIES[name], tokens_of)))

    def read():
        return list(client.chat.completions.create(model="m", messages=[], stream=True))

    def repair():
        return list(repair_stream(given, TOOLS))

    given = read()
    rounds = [(seconds(read), seconds(repair)) for _ in range(ROUNDS)]
    sdk, ours = (min(times) / len(given) * 1e6 for times in zip(*rounds, strict=True))
    benchmark.extra_info.update(path="repair", workload=name, side="dsv4_stream", units=len(given))
    benchmark.extra_info.update(sdk_microseconds=sdk, repair_microseconds=ours, ratio=ours / sdk)
    print(
        f"\n{name}: repair adds {ours:.1f} µs to the SDK's {sdk:.1f} µs a chunk: {ours / sdk:.1%}"
    )
    assert len(benchmark.pedantic(repair, rounds=ROUNDS)) == len(given)
