"""Metrics, request ids, readiness, workers and the limit of streams."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from servers import KEYS, QUESTION, Backend, ask, endless, gateway, metrics, send, wait_until
from support import TOOLS, block, invoke

from dsv4_stream.servers.threads import in_thread


def test_metrics(served, backend):
    wait_until(lambda: not metrics(served)["streams"])  # an earlier test's may still be counted
    before = metrics(served)
    backend.say(["Hm", "</think>", block(invoke("finish")), "\nA remark."])
    ask(served, tools=TOOLS)
    send(served, b"{")
    added = metrics(served) - before
    assert {
        "requests_total chat ok": 1,
        "requests_total chat invalid_request": 1,
        "tokens_total prompt": backend.requests[0].tokens,
        "tokens_total reasoning": 2,
        "tokens_total answer": 5,
        "faults_total text-after-block": 1,
        "time_to_first_token_seconds_count": 1,
    }.items() <= added.items()
    assert send(served, None, "/metrics", "GET", {})[1].status == 401


@pytest.mark.parametrize(
    ("offered", "is_kept"), [("trace-7.a", True), ("a b", False), ("é", False), ("a" * 200, False)]
)
def test_a_request_has_one_id(served, backend, offered, is_kept):
    backend.play((500, [b"Sorry"]))
    _, response = send(
        served, QUESTION, headers={"x-api-key": "front-secret", "X-Request-Id": offered}
    )
    name = response.headers["X-Request-Id"]
    assert name == offered if is_kept else name.startswith("req_")
    assert backend.requests[0].headers["X-Request-Id"] == name
    assert f" {name} request failed: backend_error" in served.log()


def test_readiness_asks_the_backend():
    with Backend() as backend, gateway("--backend", backend.url, **KEYS) as served:
        assert send(served, None, "/ready", "GET", {})[1].status == 200
        backend.models = None
        _, response = send(served, None, "/ready", "GET", {})
        assert (response.status, json.load(response)["error"]["code"]) == (503, "not_ready")
        assert send(served, None, "/health", "GET", {})[1].status == 200


def test_workers_share_their_metrics_are_replaced_and_end_with_their_parent(backend):
    backend.say("</think>Hello.")
    with gateway("--backend", backend.url, "--workers", 2) as served:
        workers = psutil.Process(served.process.pid).children
        first, second = wait_until(lambda: len(workers()) == 2 and workers())
        for resting in (first, second):
            resting.suspend()
            try:
                assert send(served, QUESTION)[1].status == 200
            finally:
                resting.resume()
        first.kill()
        wait_until(lambda: first not in workers() and len(workers()) == 2)
        assert metrics(served)["requests_total chat ok"] == 2
        assert "starting another" in served.log()
        orphans = workers()
        served.process.kill()
        wait_until(lambda: not any(map(is_alive, orphans)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_streams_up_to_the_hard_limit_of_files_and_then_503(backend):
    backend.follow(endless("word ", 0.2))
    body = {**QUESTION, "stream": True}
    with (
        gateway("--backend", backend.url, files=(40, 128)) as served,
        ThreadPoolExecutor(32) as pool,
    ):
        assert "up to 32 streams" in served.log()
        streams = list(pool.map(lambda _: send(served, body), range(32)))
        assert {response.status for _, response in streams} == {200}
        _, refused = send(served, body)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert metrics(served)["streams"] == 32
        for connection, _ in streams:
            connection.close()
        wait_until(lambda: metrics(served)["streams"] == 0)
        assert send(served, body)[1].status == 200


def test_a_small_request_does_not_queue_behind_large_ones():
    async def race():
        released = threading.Event()
        large = [
            asyncio.create_task(in_thread(4 << 20, lambda: released.wait(20))) for _ in range(64)
        ]
        await asyncio.sleep(0)
        await in_thread(100, released.set)
        return await asyncio.gather(*large)

    assert all(asyncio.run(race()))
