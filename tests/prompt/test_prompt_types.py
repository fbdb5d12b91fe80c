"""What a type checker says of calls to `PromptTokenizer`."""

from mypy import api
from support import ROOT

PROGRAM = """
from pydantic import BaseModel
from dsv4_stream import PromptTokenizer, RenderedPrompt

def use(tokenizer: PromptTokenizer, reply: BaseModel) -> None:
    first = tokenizer.render([{"role": "user"}, reply], "chat", dialect="v4.1", cache_salt="a")
    labelled: RenderedPrompt = tokenizer.bridge(first, [1], [], "chat", tools=[])
    bare: list[int] = tokenizer.bridge(first.ids, [1], [], "chat", drop_thinking=False)
    tokenizer.render([], "chat", toolz=[])  # wrong
    tokenizer.render([], "chat", dialect="v5")  # wrong
    tokenizer.bridge([0], [1], [], "chat", toolz=[])  # wrong
"""


def test_a_misspelt_option_is_an_error(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    report = api.run(["--config-file=", "--follow-imports=silent", "-c", PROGRAM])[0]
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert found == {n for n, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}
