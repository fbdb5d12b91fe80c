"""The real Codex, through the real gateway. The model is a script."""

import json
import time

import pytest
from agent_support import KEY, Sandbox
from servers import frames
from support import EOS, block, dsml, invoke, parameter

TEXT = 'a "naïve" \\ 世界 😀\n\t<i>&lt;</i>\n'


def codex(sandbox, *arguments, **model):
    """Run `codex exec` with the page's settings. `model` adds to its entry in the catalog."""
    folder = sandbox.home / ".codex"
    folder.mkdir(exist_ok=True)
    catalog = json.loads(sandbox.documented('"slug"'))
    catalog["models"][0] |= model
    (folder / "catalog.json").write_text(json.dumps(catalog))
    config = sandbox.documented("wire_api").replace("CATALOG", str(folder / "catalog.json"))
    (folder / "config.toml").write_text(config)
    return sandbox.run("codex", "exec", "--skip-git-repo-check", *arguments, "Go.", DSV4_KEY=KEY)


def answer(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def run_command(command):
    return invoke("exec_command", parameter("cmd", command))


def patch(*lines):
    text = "\n".join(["*** Begin Patch", *lines, "*** End Patch\n"])
    return invoke("apply_patch", parameter("input", text))


def play(backend, *turns):
    """Returns a function that gives the prompts which the model has got."""
    backend.play(*turns)
    return lambda: [request.body["prompt"] for request in backend.requests]


def assert_each_extends_the_last(prompts, turns):
    assert len(prompts) == len(turns)
    for before, turn, after in zip(prompts, turns, prompts[1:], strict=False):
        assert after.startswith(before)
        assert after.removeprefix(before).partition(EOS)[0] == turn


def files(sandbox):
    return {path.name: path.read_bytes() for path in sandbox.work.glob("*.txt")}


def test_it_thinks_writes_a_file_applies_a_patch_and_answers(sandbox, backend):
    turns = [
        "The shell first.</think>Writing."
        + block(run_command(f"printf %s '{TEXT}' > one.txt; echo $((6 * 7))")),
        "Now a patch.</think>" + block(patch("*** Add File: two.txt", '+"é" \\n', "+\tend")),
        "That is all.</think>It is 42.",
    ]
    prompts = play(backend, *turns)
    done = codex(sandbox)
    assert answer(done) == "It is 42."
    assert "The shell first." in done.stderr
    assert files(sandbox) == {"one.txt": TEXT.encode(), "two.txt": '"é" \\n\n\tend\n'.encode()}
    assert_each_extends_the_last(prompts(), turns)
    assert "You are a coding agent." in prompts()[0].partition("<｜User｜>")[0]
    assert "42\n</tool_result>" in prompts()[1]


def test_a_misspelt_closer_and_keep_alives_do_not_stop_the_loop(sandbox, backend):
    def with_a_pause(text):
        """Inside the call, and long enough for the first keep-alive, which takes a second."""
        start, *rest = frames(list(text.partition("mended")))
        yield start
        time.sleep(1.4)
        yield from rest

    turns = ["Hm.</think>" + block(run_command("printf mended > out.txt")), "</think>Done."]
    misspelt = turns[0].replace(dsml("</§parameter>"), dsml("</§>"))
    prompts = play(backend, with_a_pause(misspelt), turns[1])
    assert answer(codex(sandbox)) == "Done."
    assert files(sandbox) == {"out.txt": b"mended"}
    assert_each_extends_the_last(prompts(), turns)


@pytest.mark.parametrize("server", ["served", "live"])
@pytest.mark.parametrize(
    "call",
    [run_command("touch cut.txt"), patch("*** Add File: cut.txt", "+x")],
    ids=["sh", "patch"],
)
def test_nothing_runs_when_the_call_is_cut(request, tmp_path, backend, server, call):
    sandbox = Sandbox(tmp_path, request.getfixturevalue(server))
    # Only the last closers are missing, so the call would work if it were sent.
    backend.say("Hm.</think>" + block(call).partition(dsml("</§invoke>"))[0], "length")
    done = codex(sandbox)
    assert done.returncode == 1
    assert "max_output_tokens" in done.stderr
    assert files(sandbox) == {}


def test_a_retry_after_a_broken_stream_finishes_the_same_answer(sandbox, backend):
    start, call = "Hm.</think>Touching.", block(run_command("echo once >> out.txt"))
    broken = frames(start + call.partition("out.txt")[0])[:-3]
    prompts = play(backend, broken, call, "</think>Done.")
    assert answer(codex(sandbox)) == "Done."
    assert files(sandbox) == {"out.txt": b"once\n"}
    first, retry, last = prompts()
    assert retry == first + start
    assert last.startswith(retry + call + EOS)


def test_it_runs_a_namespaced_tool_that_a_search_found(sandbox, backend):
    turns = [
        "Hm.</think>" + block(invoke("tool_search", parameter("query", "close agent"))),
        "</think>" + block(invoke("multi_agent_v1__close_agent", parameter("target", "nobody"))),
        "</think>Done.",
    ]
    prompts = play(backend, *turns)
    assert answer(codex(sandbox, supports_search_tool=True)) == "Done."
    assert_each_extends_the_last(prompts(), turns)
    first, second, third = prompts()
    assert '{"name": "multi_agent_v1__close_agent"' in second.removeprefix(first)
    assert "nobody" in third.rpartition("<tool_result>")[2]


def test_a_prompt_that_is_too_long_ends_the_run_and_the_next_one_compacts(sandbox, backend):
    refusal = {"message": "This model's maximum context length is 131072 tokens."}
    prompts = play(
        backend,
        "An old thought.</think>" + block(run_command("echo a")),
        (400, [json.dumps({"error": refusal}).encode()]),
        "</think>A letter was echoed.",
        "</think>Done.",
    )
    done = codex(sandbox)
    assert done.returncode == 1
    assert "context window" in done.stderr  # its own words for `context_length_exceeded`
    assert answer(codex(sandbox, "resume", "--last")) == "Done."
    assert "A letter was echoed." in prompts()[-1]
    assert "An old thought." not in prompts()[-1]


def test_it_recovers_from_a_lost_call(sandbox, backend):
    twice = parameter("cmd", "printf x > lost.txt") + parameter("cmd", "ls")
    backend.play(
        "Hm.</think>Trying." + block(invoke("exec_command", twice)),
        twice + dsml("</§invoke>\n</§tool_calls>"),  # the gateway's second try
        block(run_command("printf x > whole.txt")),  # Codex's retry goes on with the same answer
        "</think>Done.",
    )
    assert answer(codex(sandbox)) == "Done."
    assert files(sandbox) == {"whole.txt": b"x"}
