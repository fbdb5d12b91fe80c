"""The loop that the docs show, run as it stands there."""

import re

from real_tokenizer import encode
from support import ROOT, block, invoke, outcome, parameter

import dsv4_stream


def test_no_budget_runs_a_call_that_was_only_drafted(prompt_tokenizer, monkeypatch):
    page = (ROOT / "docs" / "generation-loops.md").read_text(encoding="utf-8")
    monkeypatch.setattr(dsv4_stream, "PromptTokenizer", lambda path: prompt_tokenizer)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    vocabulary = prompt_tokenizer.vocabulary
    reasoning = encode("I could" + block(invoke("edit", parameter("path", "a"))) + "\nBut no.")

    def sample(ids):
        return vocabulary.eos_id if vocabulary.think_end_id in ids else reasoning[len(ids)]

    for budget in range(len(reasoning) + 1):
        assert outcome(names["generate"](sample, budget)) == {
            "reasoning_content": vocabulary.decode(reasoning[:budget]),
            "content": "",
            "tool_calls": [],
            "finish_reason": "stop",
        }
