"""The `dsv4-stream` command, run as a process."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from support import EOS, TOOLS, block, invoke, parameter

from dsv4_stream import encode_messages, parse_message_from_completion_text

COMMAND = [sys.executable, "-m", "dsv4_stream"]
TURN = "Hm, café.\n</think>Two\nlines." + block(invoke("shell", parameter("command", "ls\n"))) + EOS
MESSAGE = parse_message_from_completion_text(TURN, "thinking")
MESSAGES = [{"role": "user", "content": "Café?"}]
AS_SAVED = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: (text + "\n").replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank lines at the end": lambda text: text.encode() + b"\n\n",
}
as_saved = pytest.mark.parametrize("save", AS_SAVED.values(), ids=AS_SAVED)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*arguments, stdin=b"", **environment):
    done = subprocess.run(
        [*COMMAND, *arguments],
        input=stdin,
        capture_output=True,
        env=os.environ | environment,
        timeout=60,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def on_terminal(*arguments, stdin, **environment):
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    subprocess.run(
        [*COMMAND, *arguments], input=stdin, stdout=terminal, stderr=terminal, env=environment
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(reader, "rb", buffering=0) as screen:
        while data := screen.read(4096):
            shown += data
    return shown.decode()


def test_demo():
    status, output, _ = cli("demo", LC_ALL="C", PYTHONUTF8="0")
    assert status == 0
    assert "an example completion" in output
    assert output.endswith("[call 1: forecast]\n  city: 京都\n  days: 2\n\n[finish: tool_calls]\n")


@as_saved
def test_parse(save, tmp_path):
    (tmp_path / "turn").write_bytes(save(TURN))
    status, output, errors = cli("parse", "--strict", "turn")
    assert (status, json.loads(output), errors) == (0, MESSAGE, "")


def test_a_carriage_return_among_line_feeds_is_data():
    _, output, _ = cli("parse", "--mode", "chat", stdin=b"a\nb\r\nc\n")
    assert json.loads(output)["content"] == "a\nb\r\nc\n"


def test_events_come_as_the_input_arrives():
    with subprocess.Popen(
        [*COMMAND, "parse", "--format", "events"], stdin=-1, stdout=-1
    ) as process:
        process.stdin.write("So é".encode()[:-1])
        process.stdin.flush()
        assert json.loads(process.stdout.readline()) == {"type": "ReasoningDelta", "text": "So "}
        rest, _ = process.communicate("é</think>".encode()[1:])
    assert [json.loads(line) for line in rest.splitlines()] == [
        {"type": "ReasoningDelta", "text": "é"},
        {"type": "ReasoningEnd", "offset": 12},
        {"type": "Finish", "reason": "stop"},
    ]


def test_a_cut_completion_may_end_in_half_a_character():
    status, output, _ = cli("parse", "--finish", "length", stdin="café".encode()[:-1])
    assert (status, json.loads(output)["reasoning_content"]) == (0, "caf")


def test_sse():
    _, output, _ = cli("parse", "--format", "sse", stdin=TURN.encode())
    assert '"finish_reason":"tool_calls"' in output
    assert output.endswith("\n\ndata: [DONE]\n\n")


@as_saved
def test_tools_let_more_be_repaired(save, tmp_path):
    (tmp_path / "tools").write_bytes(save(json.dumps(TOOLS, indent=1)))
    status, output, errors = cli(
        "parse", "--tools", "tools", stdin=TURN.replace("｜DSML｜", "").encode()
    )
    assert (status, json.loads(output)) == (0, MESSAGE)
    assert "marker-stripped at character" in errors


@pytest.mark.parametrize("output", ["view", "message", "events", "sse"])
def test_text_never_reaches_a_terminal_as_an_escape(output):
    turn = "\x1b]0;a\x07</think>\x9b2J\u202e" + block(
        invoke("f\x1b[2J", parameter("\x1b", "\x1b[H"))
    )
    shown = on_terminal("parse", "--format", output, stdin=turn.encode() + b"\x1b[m", NO_COLOR="1")
    assert not set(shown) & set("\x1b\x07\x9b\u202e")
    assert "2J" in shown


def test_a_terminal_gets_the_view_in_colour():
    assert "\x1b[36m[call 0: shell]\x1b[0m" in on_terminal("parse", stdin=TURN.encode())


@as_saved
def test_a_log(save):
    cut = {"choices": [{"text": "Hm", "finish_reason": "length"}]}
    lines = [TURN, {"text": "Hi</think>", "thinking_mode": "chat"}, cut]
    log = "\n\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    status, output, errors = cli("parse", "--jsonl", stdin=save(log))
    assert status == 0
    assert [json.loads(line)["content"] for line in output.splitlines()] == [
        "Two\nlines.",
        "Hi",
        "",
    ]
    assert errors.split("\n")[0] == "completions: 3, with faults: 2, bad lines: 0"
    assert [line.split() for line in errors.splitlines()[2:]] == [
        ["think-tags", "1", "1"],
        ["truncated", "1", "1"],
    ]


def test_logs_joined_end_to_end_are_one_log():
    long = "é" * 100_000
    logs = [f'"{long}"\r\n', "\n", '{"text": "b", "logprob": -Infinity}\r', '"c"']
    joined = b"".join(log.encode("utf-8-sig") for log in logs)
    status, output, _ = cli("parse", "--jsonl", "--mode", "chat", stdin=joined)
    assert status == 0
    assert [json.loads(line)["content"] for line in output.splitlines()] == [long, "b", "c"]


def test_a_bad_line_is_reported_and_the_rest_go_on():
    log = b'"a"\n{"text"\n"caf\xe9"\n{"text": 3}\n' + b"[" * 100_000 + b'\n"\\ud800"'
    status, output, errors = cli("parse", "--jsonl", "--mode", "chat", stdin=log)
    assert status == 1
    assert [json.loads(line)["content"] for line in output.splitlines()] == ["a", "\ud800"]
    assert [line.split(": ")[1][-6:] for line in errors.splitlines()[:4]] == [
        f"line {n}" for n in (2, 3, 4, 5)
    ]


def test_a_log_shows_progress_on_a_terminal():
    assert "\rcompletions: 1," in on_terminal("parse", "--jsonl", stdin=b'"a"\n"b"')


@as_saved
def test_encode(save):
    body = json.dumps({"messages": MESSAGES, "tools": TOOLS}, indent=1, ensure_ascii=False)
    assert cli("encode", stdin=save(body)) == (
        0,
        encode_messages(MESSAGES, "thinking", tools=TOOLS),
        "",
    )


def test_encode_reads_a_role_in_any_case():
    typed = [{"role": "System", "content": "Be brief."}, {"role": " USER ", "content": "Hi"}]
    meant = [{**message, "role": message["role"].strip().lower()} for message in typed]
    assert cli("encode", stdin=json.dumps(typed).encode())[1] == encode_messages(meant, "thinking")


def test_encode_reads_a_key_in_any_case():
    typed = {"Messages": [{"Role": "user", "Content ": "Café?"}], "Tools": TOOLS}
    expected = encode_messages(MESSAGES, "thinking", tools=TOOLS)
    assert cli("encode", stdin=json.dumps(typed).encode()) == (0, expected, "")


def test_encode_names_a_message_that_the_format_leaves_out():
    body = json.dumps([{"role": "developer", "content": "Be brief."}, *MESSAGES]).encode()
    assert "messages[0] is left out" in cli("encode", stdin=body)[2]
    _, output, errors = cli("encode", "--keep-thinking", stdin=body)
    assert ("Be brief." in output, errors) == (True, "")


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("chat", {"model": "m", "messages": MESSAGES, "thinking": {"type": "disabled"}}),
        ("messages", {"messages": MESSAGES, "system": " "}),
        ("responses", {"input": MESSAGES, "reasoning": {"effort": "none"}}),
    ],
)
def test_a_saved_request_is_encoded_with_its_options_or_refused(protocol, body):
    saved = json.dumps(body).encode()
    status, output, errors = cli("encode", stdin=saved)
    assert (status, output, "add --request" in errors) == (1, "", True)
    meant = [{"role": "system", "content": body.get("system")}, *MESSAGES]
    assert cli("encode", "--request", protocol, stdin=saved) == (
        0,
        encode_messages(meant, "chat"),
        "",
    )
    assert cli("encode", "--request", protocol, "--no-bos", stdin=saved)[:2] == (1, "")


def test_encode_refuses_text_that_it_would_not_read():
    status, output, errors = cli("encode", stdin=b'[{"role": "user", "text": "Hi"}]')
    assert (status, output, "messages[0].text: is not read" in errors) == (1, "", True)


@pytest.mark.parametrize("lead", [0, (1 << 16) - len(TURN.encode()) + 5], ids=["whole", "split"])
def test_parse_names_text_after_eos(lead, tmp_path):
    (tmp_path / "turns").write_bytes(("a" * lead + TURN + "\n" + TURN).encode())
    _, output, errors = cli("parse", "turns")
    assert (json.loads(output)["content"], errors.count("follows EOS")) == (MESSAGE["content"], 1)


def test_what_is_empty_needs_no_note():
    body = {"system": "", "messages": [{"role": "user", "content": "", "id": "a"}]}
    assert cli("encode", stdin=json.dumps(body).encode())[2] == ""
    assert cli("parse", stdin=(TURN + 2 * EOS).encode())[2] == ""


def test_notes_stay_out_of_the_output_if_they_have_nowhere_to_go():
    command = ["sh", "-c", '"$@" parse 2>&-', "sh", *COMMAND]
    done = subprocess.run(command, input=b"Never closed", stdout=-1)
    assert json.loads(done.stdout)["reasoning_content"] == "Never closed"


def test_a_wrong_argument_is_quoted_without_its_escapes():
    status, _, errors = cli("parse", "a", "\x1b[2J")
    assert (status, "\x1b" in errors, "\\u001b[2J" in errors) == (2, False, True)


@pytest.mark.parametrize("redirection", ["<&-", ">&-"])
def test_a_closed_stream_is_named(redirection):
    done = subprocess.run(["sh", "-c", f'"$@" parse {redirection}', "sh", *COMMAND], stderr=-1)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"put is closed" in done.stderr


def test_encode_options():
    flags = ["--dialect", "v4.1", "--reasoning-effort", "20", "--no-bos"]
    expected = encode_messages(MESSAGES, "thinking", None, True, False, 20, dialect="v4.1")
    assert cli("encode", *flags, stdin=json.dumps(MESSAGES).encode())[1] == expected


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        (["parse", "missing"], b"", "missing: No such file"),
        (["parse", "--tools", ""], b"", "No such file or directory: ''"),
        (["serve", "--replay", "-", "--tokenizer", ""], b'"a"', "directory"),
        (["parse", "."], b"", ".: Is a directory"),
        (["parse"], b"caf\xe9 x", "standard input, byte 3: is not UTF-8"),
        (["parse", "--strict"], b"Hm</think></think>", "think-tags at character 10"),
        (["parse", "x", "--tools", "-"], b"3", "expected a list of tools"),
        (["parse", "x", "--tools", "-"], b'[{"role": "user"}]', "a list of tools, or"),
        (["encode", "--reasoning-effort", "x"], b'[{"role": "user"}]', "--reasoning-effort: v4"),
        (["serve", "--backend", "http://127.0.0.1/v1/completions"], b"", "base URL"),
        (["encode"], b"", "line 1: not valid JSON at column 1: it is empty"),
        (["encode"], b'[\n{"role" 1}]', "line 2: not valid JSON at column 9"),
        (["encode"], b"[" * 100_000, "nested too deeply"),
        (["encode"], b"```json\n[]\n```", "found '```json'"),
        (["serve", "--replay", "-"], b'{"text": "a", "dialect": "V4"}', "not 'V4'"),
        (
            ["encode", "--reasoning-effort", "9" * 5000],
            b'[{"role": "user"}]',
            "--reasoning-effort: v4",
        ),
        (["encode"], b'[{"content": "Hi"}]', "role: expected a string, but it is missing"),
        (["serve", "--replay", "-"], b'{"choices": [{"text": "a"}, {}]}', "several choices"),
        (["encode"], b"{}", 'an object with "messages"'),
        (["encode"], b'[{"role": "user"}, {"role": "x\\u001b"}]', "messages[1].role"),
        (["encode"], b'[{"role": "human"}, {"role": "user"}]', "no role 'human'"),
        (["encode"], b'["caf\xe9"]', "byte 5: is not UTF-8"),
        (["encode"], b'[{"role": "user", "content": "\\ud800"}]', "surrogate"),
        (["serve", "--backend", "localhost:8000"], b"", "--backend must be a URL"),
        (["serve", "--replay", "-"], b"nonsense", "line 1"),
        (["serve", "--replay", "-", "--port", "70000"], b'"a"', "cannot listen"),
        (["serve", "--replay", "-", "--tokenizer", os.devnull], b'"a"', "--tokenizer: not a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_one_line(arguments, stdin, said):
    status, output, errors = cli(*arguments, stdin=stdin)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert said in errors
    assert "\x1b" not in errors


def test_an_empty_key_does_not_start_an_open_gateway():
    status, _, errors = cli(
        "serve", "--replay", "-", "--port", "0", stdin=b'"a"', DSV4_STREAM_API_KEY=""
    )
    assert status == 1
    assert "DSV4_STREAM_API_KEY" in errors


def test_a_closed_pipe_is_quiet():
    with subprocess.Popen(
        [*COMMAND, "parse", "--format", "events"], stdin=-1, stdout=-1, stderr=-1
    ) as process:
        process.stdout.close()
        _, errors = process.communicate(TURN.encode())
    assert (process.returncode, errors) == (0, b"")
