"""Agents that speak Chat finish their loop through the proxy, though the host leaks each call."""

from pathlib import Path

import pytest
from agent_support import KEY
from hosts import CLOSERS, completion, serve
from servers import gateway
from support import block, invoke, parameter

CALL = block(invoke("forecast", parameter("city", "京都"), parameter("days", 3, "false")))
LEAKED = completion("Let me look." + CALL.replace("｜", "｜｜"))
LOOPS = Path(__file__).with_name("tool_loops.py")


@pytest.fixture(scope="module")
def proxy(backend):
    with gateway("--upstream", backend.url, command="proxy") as running:
        yield running


@pytest.mark.parametrize("loop", ["langchain", "langchain-streamed", "pydantic-ai"])
def test_the_loop_ends_in_its_answer(sandbox, proxy, backend, loop):
    in_reasoning = completion("", reasoning_content="Once more." + CALL)
    serve(backend, LEAKED, completion(CLOSERS), in_reasoning, completion("No rain."))
    done = sandbox.run("python", LOOPS, loop, proxy.url, KEY)
    assert (done.returncode, done.stdout.strip()) == (0, "No rain."), done.stderr
    last = backend.requests[-1]
    results = [each["content"] for each in last.body["messages"] if each["role"] == "tool"]
    assert results == ["3 dry days in 京都"] * 2
    assert "DSML" not in str(last.body)
    assert last.headers["Authorization"] == f"Bearer {KEY}"


def test_without_the_proxy_the_agent_stalls(sandbox, backend):
    serve(backend, LEAKED)
    assert "DSML" in sandbox.run("python", LOOPS, "langchain", backend.url, KEY).stdout
