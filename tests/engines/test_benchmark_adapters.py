"""A timing means nothing unless the adapter drives its engine to the right message."""

import runpy

import pytest
from real_tokenizer import decode, encode
from replies import decoded
from support import EOS, ROOT, TOOLS, block, invoke, parameter

ENGINES = runpy.run_path(str(ROOT / "benchmarks" / "engines.py"))["installed"]()
CALLS = block(
    invoke("shell", parameter("command", "ls")),
    invoke("forecast", parameter("city", "Tartu"), parameter("days", "3", "false")),
)
SPELLINGS = {
    "v4": CALLS,
    "v4.1": CALLS.replace("tool_calls", "calls").replace("DSML｜", "DSML｜ "),
    "v3.2": CALLS.replace("tool_calls", "function_calls"),
}


@pytest.mark.parametrize(
    "engine", ["vLLM", "dsv4_stream in vLLM", "SGLang's text detectors", "dsv4_stream in SGLang"]
)
@pytest.mark.parametrize("dialect", SPELLINGS)
@pytest.mark.parametrize(("mode", "reasoning"), [("thinking", "Look."), ("chat", "")])
def test_a_well_formed_turn(engine, dialect, mode, reasoning):
    text = (reasoning and reasoning + "</think>") + "On it." + SPELLINGS[dialect] + EOS
    ids = encode(text)
    tokens = [decode([token_id]) for token_id in ids]
    prepared = ENGINES[engine](mode, TOOLS, dialect)
    message = decoded(prepared.message(prepared.run(tokens, ids)))
    assert (message["reasoning_content"], message["content"].rstrip()) == (reasoning, "On it.")
    assert message["tool_calls"] == [
        {"name": "shell", "arguments": {"command": "ls"}},
        {"name": "forecast", "arguments": {"city": "Tartu", "days": 3}},
    ]
