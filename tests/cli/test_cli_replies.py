"""`parse --jsonl` on saved Chat replies, and on the logs of `--record-faults`."""

import json

import pytest
from hosts import CLOSERS, chunks, completion
from support import ROOT, TOOLS, block, invoke, parameter

from dsv4_stream.cli.main import main

BLOCK = block(invoke("shell", parameter("command", "ls")))
LEAK = completion("On it." + BLOCK, reasoning_content="Plan.")


@pytest.fixture
def parse(tmp_path, capsys):
    def run(*lines, options=()):
        (tmp_path / "log").write_text("".join(json.dumps(each) + "\n" for each in lines))
        status = main(["parse", "--jsonl", *options, str(tmp_path / "log")])
        output, notes = capsys.readouterr()
        rows = [" ".join(line.split()) for line in notes.splitlines() if line[:4] != "kind"]
        return status, list(map(json.loads, output.splitlines())), rows

    return run


@pytest.mark.parametrize("line", [LEAK, chunks(LEAK), {**LEAK, "tools": TOOLS}])
def test_a_reply_is_repaired(parse, line):
    status, (message,), rows = parse(line)
    (call,) = message.pop("tool_calls")
    assert message == {"role": "assistant", "content": "On it.", "reasoning_content": "Plan."}
    assert call == {
        "type": "function",
        "function": {"name": "shell", "arguments": '{"command": "ls"}'},
    }
    assert (status, rows[1]) == (0, "leaked-call 1 1")


def test_faults_are_counted_by_model(parse):
    loop = completion(reasoning_content="Let me check that again.\n" * 1000, finish="length")
    others = [{**each, "model": "b"} for each in (completion(CLOSERS), loop, LEAK)]
    assert parse(LEAK, completion("Hi"), *others, "A</think>B")[2] == [
        "completions: 6, with faults: 4, bad lines: 0",
        *("leaked-call 2 2", "stray-markup 1 1", "reasoning-loop 1 1", ""),
        "model 'b': completions: 3, with faults: 3",
        *("stray-markup 1 1", "reasoning-loop 1 1", "leaked-call 1 1", ""),
        "model 'm': completions: 2, with faults: 1",
        "leaked-call 1 1",
    ]


def test_a_models_name_cannot_drive_the_terminal(parse):
    rows = parse({**completion("Hi"), "model": "a\x1b[2J\u202e\nb"})[2]
    assert rows[-1] == r"model 'a\x1b[2J\u202e\nb': completions: 1, with faults: 0"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (chunks(LEAK)[1], "as a list"),
        ([LEAK, LEAK], "its own line"),
        ({"choices": LEAK["choices"] * 2}, "one choice"),
        ({**LEAK, "tools": "shell"}, "tools must be a list"),
        (LEAK, "leaked-call"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_read(parse, line, problem):
    status, messages, rows = parse(line, completion("Hi"), options=["--strict"])
    assert (status, [each["content"] for each in messages]) == (1, ["Hi"])
    assert "line 1: " in rows[0]
    assert problem in rows[0]


def test_recorded_faults_are_counted(parse):
    old = json.loads((ROOT / "tests" / "gateway" / "faults-0.3.jsonl").read_text().splitlines()[0])
    leak = {"faults": ["leaked-call"], "text": BLOCK, "finish": "stop", "thinking_mode": "chat"}
    assert parse(old, leak)[2][1:] == ["misspelt-closer 1 1", "leaked-call 1 1"]
