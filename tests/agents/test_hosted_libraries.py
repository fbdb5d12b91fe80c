"""With the lines of docs/hosted.md, each library finishes a tool loop on a strict, leaking host."""

import re
from pathlib import Path

import pytest
from agent_support import KEY
from hosts import completion, serve
from support import ROOT, block, invoke, parameter

PAGE = (ROOT / "docs" / "hosted.md").read_text(encoding="utf-8")
BLOCK = block(invoke("forecast", parameter("city", "京都"), parameter("days", 3, "false")))
NUMBERED = [("forecast", {"city": "大阪", "days": 2})]  # its id is the same in every loop


@pytest.mark.parametrize(
    ("loop", "name", "ways"),
    [
        ("langchain", "ChatOpenAI", 4),
        ("langchain", "ChatDeepSeek", 4),
        ("pydantic-ai", "OpenAIChatModel", 2),
        ("openai-agents", "OpenAIChatCompletionsModel", 2),
    ],
)
def test_a_tool_loop_ends_and_keeps_its_reasoning(sandbox, backend, loop, name, ways):
    replies = [
        reply
        for way in range(ways)
        for reply in (
            completion(BLOCK, reasoning_content=f"Kyoto {way}."),
            completion(None, NUMBERED, reasoning_content=f"Osaka {way}."),
            completion("No rain.", reasoning_content="Good."),
        )
    ]
    serve(backend, *replies, is_strict=True)
    setup, *examples = re.findall(r"(?s)```py(?:thon)?\n(.*?)```", PAGE)
    (example,) = [each for each in examples if f"{name}(" in each]
    # With no "deepseek" in the model's name, openai-agents drops the reasoning too.
    ours = f"URL, KEY, MODEL = {backend.url!r}, {KEY!r}, 'v4-flash'"
    code, count = re.subn("URL, KEY, MODEL = .*", ours, setup + example)
    assert count == 1
    script = Path(__file__).with_name("hosted_loops.py")
    done = sandbox.run("python", script, loop, code, PYTHONPATH=str(ROOT))
    assert (done.returncode, done.stdout) == (0, "No rain.\n" * ways), done.stderr
    assert len(backend.requests) == len(replies)
    for way, request in enumerate(backend.requests[2::3]):
        messages = request.body["messages"]
        assert bool(request.body.get("stream")) == bool(way % 2)
        assert [each.get("reasoning_content") or each["content"] for each in messages[1:]] == [
            *(f"Kyoto {way}.", "3 dry days in 京都", f"Osaka {way}.", "2 dry days in 大阪")
        ]
