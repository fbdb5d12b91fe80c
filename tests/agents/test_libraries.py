"""LangChain and pydantic-ai finish a tool loop, and the model keeps its plan throughout."""

from pathlib import Path

import pytest
from agent_support import KEY
from servers import metrics
from support import EOS, block, invoke, parameter

TURN = "My plan: ask, then answer.</think>" + block(
    invoke("forecast", parameter("city", "京都"), parameter("days", 3, "false"))
)


@pytest.mark.parametrize(
    ("loop", "restored"),
    [
        ("langchain", 1),
        ("langchain-streamed", 1),
        ("langchain-deepseek", 1),
        ("langchain-responses", 0),
        ("pydantic-ai", 0),
        ("pydantic-ai-responses", 0),
    ],
)
def test_the_second_prompt_extends_what_was_sampled(sandbox, served, backend, loop, restored):
    backend.play(TURN, "Good.</think>No rain.")
    before = metrics(served)
    done = sandbox.run("python", Path(__file__).with_name("tool_loops.py"), loop, served.url, KEY)
    assert (done.returncode, done.stdout.strip()) == (0, "No rain."), done.stderr
    first, second = [request.body["prompt"] for request in backend.requests]
    result = "<｜User｜><tool_result>3 dry days in 京都</tool_result><｜Assistant｜><think>"
    assert second == first + TURN + EOS + result
    assert (metrics(served) - before)["missing_reasoning_total restored"] == restored
