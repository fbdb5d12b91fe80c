"""Claude Code finishes loops through the real gateway, before a scripted model."""

import json
import re
import shlex
import time
from itertools import pairwise

import pytest
from agent_support import KEY, Sandbox
from servers import frames, text_frame
from support import EOS, block, dsml, invoke, parameter

SETTINGS = "ANTHROPIC_BASE_URL"  # finds the block in docs/agents.md
CONTENT = 'say "héllo" \\ 世界 😀\n\t<b>&amp;</b></think>\n'


def claude(sandbox, *arguments):
    """The result of one task, started by the page's command with the page's variables."""
    program, *options = shlex.split(sandbox.documented(SETTINGS).splitlines()[-1])
    options += ["-p", "Do the task.", "--output-format", "json", "--allowedTools", "Bash"]
    variables = sandbox.exports(SETTINGS) | {"ANTHROPIC_API_KEY": KEY}
    done = sandbox.run(program, *options, *arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def shell(command):
    return invoke("Bash", parameter("command", command))


def slowly(text, pause=0.12):
    """A completion with silences up to the end of its last call. Keep-alives begin after 1 s."""
    *lines, last = re.split(r"(?<=\n)(?=.*\n)", text)
    time.sleep(1.2)
    for line in lines:
        yield text_frame(line)
        time.sleep(pause)
    yield from frames([last])


def prompts(backend):
    return [request.body["prompt"] for request in backend.requests]


def test_it_thinks_calls_the_shell_writes_a_file_and_answers(sandbox, backend):
    path = sandbox.work / "note.txt"
    turns = [
        "I should look first.</think>Looking." + block(shell("echo $((6 * 7))")),
        "Now the file.</think>"
        + block(invoke("Write", parameter("file_path", path), parameter("content", CONTENT))),
        "That was all.</think>It is 42.",
    ]
    backend.play(*turns)
    assert claude(sandbox)["result"] == "It is 42."
    assert path.read_bytes() == CONTENT.encode()
    first, second, third = prompts(backend)
    assert "billing-header" not in first
    assert second.startswith(f"{first}{turns[0]}{EOS}<｜User｜><tool_result>42")
    assert third.startswith(f"{second}Now the file.</think>")


def test_keep_alives_leave_no_trace_in_the_history(sandbox, backend):
    turns = [
        "One.</think>Both." + block(shell("echo a"), shell("echo b")),
        "</think>" + block(shell("echo c")),
        "Three.</think>Done.",
    ]
    backend.play(*map(slowly, turns))
    assert claude(sandbox)["result"] == "Done."
    for (before, after), turn in zip(pairwise(prompts(backend)), turns[:2], strict=True):
        assert after.startswith(before + turn + EOS)


def test_the_loop_goes_on_after_a_misspelt_closer(sandbox, backend):
    call = block(shell("printf mended > out.txt"))
    backend.play("Hm.</think>" + call.replace(dsml("</§parameter>"), dsml("</§>")), "</think>Done.")
    assert claude(sandbox)["result"] == "Done."
    assert (sandbox.work / "out.txt").read_bytes() == b"mended"
    assert call in prompts(backend)[1]


@pytest.mark.parametrize("which", ["served", "live"])
def test_a_cut_call_does_not_run(request, tmp_path, backend, which):
    sandbox = Sandbox(tmp_path, request.getfixturevalue(which))
    # All that the tool requires is there, so mending the JSON would run it.
    cut = block(shell("printf x > cut.txt")).partition(dsml("</§invoke>"))[0]
    backend.play(
        frames(f"Hm.</think>Trying.{cut}", "length"),
        "Again.</think>" + block(shell("printf x > whole.txt")),
        "</think>Done.",
    )
    assert claude(sandbox)["result"] == "Done."
    assert [path.name for path in sandbox.work.glob("*.txt")] == ["whole.txt"]
    assert "cut.txt" not in prompts(backend)[-1]


def test_a_deferred_tool_is_loaded_without_breaking_the_prefix(sandbox, backend):
    turn = "Hm.</think>" + block(invoke("ToolSearch", parameter("query", "select:NotebookEdit")))
    backend.play(turn, "</think>Done.")
    assert claude(sandbox)["result"] == "Done."
    first, second = prompts(backend)
    assert '{"name": "NotebookEdit"' not in first
    assert second.startswith(first + turn + EOS)
    assert '<tool_result>{"name": "NotebookEdit", "description": "' in second


def test_a_prompt_that_is_too_long_makes_it_compact(sandbox, backend):
    refusal = "This model's maximum context length is 131072 tokens. It has 131100 input tokens."
    backend.play(
        "First thought.</think>" + block(shell("echo a")),
        "Second thought.</think>" + block(shell("echo b")),
        (400, [json.dumps({"error": {"message": refusal}}).encode()]),
        "</think><summary>Two letters were echoed.</summary>",
        "</think>Done.",
    )
    assert claude(sandbox)["result"] == "Done."
    *_, refused, _, compacted = prompts(backend)
    assert "First thought." in refused
    assert "First thought." not in compacted
    assert "Two letters were echoed." in compacted


def test_it_recovers_from_a_lost_call(sandbox, backend):
    twice = parameter("command", "printf x > lost.txt") + parameter("command", "ls")
    backend.play(
        "Hm.</think>Trying." + block(invoke("Bash", twice)),
        twice + dsml("</§invoke>\n</§tool_calls>"),  # the gateway's second try
        "Again.</think>" + block(shell("printf x > whole.txt")),
        "</think>Done.",
    )
    assert claude(sandbox)["result"] == "Done."
    assert [path.name for path in sandbox.work.glob("*.txt")] == ["whole.txt"]
