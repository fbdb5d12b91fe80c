"""The documentation's examples run, and print what it says they print."""

import os
import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, TOOLS, dsml, fault_kinds, outcome, run, tokenizer_path

from dsv4_stream import FaultKind

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
COMMANDS = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", TEXTS["cli.md"], re.MULTILINE)
FAULT_ROWS = re.findall(
    r"^\| `([a-z-]+)` \|(.*?) \|(.*?) \| (.*) \|$", TEXTS["recovery.md"], re.MULTILINE
)
NOT_OF_A_PARSER = [FaultKind.REASONING_LOOP, FaultKind.LEAKED_CALL]


# The example in transformers.md needs torch, so tests/engines runs it.
@pytest.mark.parametrize(
    "page", [n for n in TEXTS if "```python" in TEXTS[n] and n != "transformers.md"]
)
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "tokenizer.json").symlink_to(tokenizer_path())
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, printed in EXAMPLE.findall(TEXTS[page]):
        exec(code, names)
        assert capsys.readouterr().out == printed


@pytest.mark.parametrize(("command", "printed"), COMMANDS, ids=range(len(COMMANDS)))
def test_command_examples(command, printed, tmp_path):
    command = command.replace("dsv4-stream", '"$PYTHON" -m dsv4_stream')
    environment = {**os.environ, "PYTHON": sys.executable}
    output = subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment)
    assert output.decode().rstrip() == printed.rstrip()


def test_every_fault_kind_has_an_example():
    assert [row[0] for row in FAULT_ROWS] == list(FaultKind)[: -len(NOT_OF_A_PARSER)]
    assert all(f"`{kind}`" in TEXTS["recovery.md"] for kind in NOT_OF_A_PARSER)


@pytest.mark.parametrize(
    ("kind", "old", "new", "result"), FAULT_ROWS, ids=[r[0] for r in FAULT_ROWS]
)
def test_fault_examples(kind, old, new, result):
    turn = re.search(r"```xml\n(.*?)\n```", TEXTS["recovery.md"], re.DOTALL)[1]
    old, new = (cell[2:-1].replace("⏎", "\n").replace("\\|", "|") for cell in (old, new))
    ending = "length" if "length" in result else "stop"
    events = run(
        dsml(turn.replace(old, new)),
        "thinking",
        ending,
        tools=TOOLS,
        max_calls=1 if "max_calls" in result else None,
    )
    assert kind in fault_kinds(events)
    calls = [
        (call["name"], call["arguments"]["command"]) for call in outcome(events)["tool_calls"][:1]
    ]
    assert calls == [("shell", "ls")] * result.startswith("Call")


def test_the_diagram_is_that_of_the_table():
    assert (
        TEXTS["state-machine.md"]
        == runpy.run_path(str(ROOT / "docs" / "draw_machine.py"))["redrawn"]()
    )


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", TEXTS[page]):
        target = PAGES[page].parent / file if file else PAGES[page]
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
        assert not anchor or anchor in [
            h.lower().replace("`", "").replace(" ", "-") for h in headings
        ]
