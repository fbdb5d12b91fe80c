"""Agents finish their loop through the proxy, though the host has only Chat, and leaks calls."""

import time
from itertools import pairwise
from pathlib import Path

import pytest
from agent_support import KEY, Sandbox
from hosts import CLOSERS, chunks, completion, refusal, serve, sse
from servers import gateway
from support import block, invoke, parameter
from test_claude_code import claude, shell
from test_codex import answer, codex, files, patch, run_command

CALL = block(invoke("forecast", parameter("city", "京都"), parameter("days", 3, "false")))
LEAKED = completion("Let me look." + CALL.replace("｜", "｜｜"))
LOOPS = Path(__file__).with_name("tool_loops.py")
LOOPING = completion("", finish="length", reasoning_content="Wait, let me check that again. " * 600)
OVERFLOWS = [
    refusal(400, "This model's maximum context length is 131072 tokens. You requested 140000."),
    refusal(400, "Your input exceeds the context window of this model."),
]


@pytest.fixture(scope="module")
def proxy(backend):
    options = ["--upstream", backend.url, "--model", "the-host's-model", "--keep-alive", 0.05]
    with gateway(*options, command="proxy") as running:
        yield running


@pytest.fixture
def sandbox(tmp_path, proxy):
    return Sandbox(tmp_path, proxy)


def leak(thought, *calls):
    return completion(block(*calls), reasoning_content=thought)


def after_a_silence(reply):
    """Long enough for keep-alives, which begin after a second."""
    time.sleep(1.3)
    yield from sse(chunks(reply))


def assert_a_whole_conversation(backend, thoughts):
    """The host got only Chat, each request extended the last, and its reasoning came back."""
    sent = {(each.path, each.headers["Authorization"]) for each in backend.requests}
    assert sent == {("/v1/chat/completions", f"Bearer {KEY}")}
    bodies = [each.body for each in backend.requests]
    for before, after in pairwise(bodies):
        assert after["messages"][: len(before["messages"])] == before["messages"]
        assert (after["model"], after["tools"]) == ("the-host's-model", before["tools"])
    answers = [each for each in bodies[-1]["messages"] if each["role"] == "assistant"]
    for each, thought in zip(answers, thoughts, strict=True):
        assert each["reasoning_content"].endswith(thought)
    assert "DSML" not in str(bodies[-1])


def test_claude_code_gets_through_leaks_and_a_loop(sandbox, backend):
    first, second = leak("One.", shell("printf 1 > a.txt")), leak("Two.", shell("printf 2 > b.txt"))
    serve(backend, after_a_silence(first), LOOPING, second, completion("Done."), is_strict=True)
    assert claude(sandbox)["result"] == "Done."
    assert files(sandbox) == {"a.txt": b"1", "b.txt": b"2"}
    assert_a_whole_conversation(backend, ["One.", "Two."])
    assert len(backend.requests) == 4


def test_codex_gets_through_leaks_and_a_loop(sandbox, backend):
    first = leak("One.", run_command("printf 1 > a.txt"))
    second = leak("Two.", patch("*** Add File: b.txt", "+2"))
    serve(backend, after_a_silence(first), LOOPING, second, completion("Done."), is_strict=True)
    assert answer(codex(sandbox)) == "Done."
    assert files(sandbox) == {"a.txt": b"1", "b.txt": b"2\n"}
    assert_a_whole_conversation(backend, ["One.", "Two."])
    assert len(backend.requests) == 4


def test_claude_code_loads_a_deferred_tool(sandbox, backend):
    search = invoke("ToolSearch", parameter("query", "select:NotebookEdit"))
    serve(backend, leak("Hm.", search), completion("Done."))
    assert claude(sandbox)["result"] == "Done."
    first, second = [[t["function"]["name"] for t in r.body["tools"]] for r in backend.requests]
    assert second == [*first, "NotebookEdit"]


@pytest.mark.parametrize("overflow", OVERFLOWS, ids=["with numbers", "without"])
def test_the_host_s_overflow_makes_claude_code_compact(sandbox, backend, overflow):
    steps = [leak("First thought.", shell("echo a")), leak("Second thought.", shell("echo b"))]
    summary = completion("<summary>Two letters were echoed.</summary>")
    serve(backend, *steps, overflow, summary, completion("Done."))
    assert claude(sandbox)["result"] == "Done."
    assert "Two letters were echoed." in str(backend.requests[-1].body)
    assert "First thought." not in str(backend.requests[-1].body)


def test_the_host_s_overflow_makes_codex_compact_on_its_next_turn(sandbox, backend):
    step, summary = leak("An old thought.", run_command("echo a")), completion("It was echoed.")
    serve(backend, step, OVERFLOWS[1], summary, completion("Done."))
    assert "context window" in codex(sandbox).stderr
    assert answer(codex(sandbox, "resume", "--last")) == "Done."
    assert "It was echoed." in str(backend.requests[-1].body)
    assert "An old thought." not in str(backend.requests[-1].body)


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
