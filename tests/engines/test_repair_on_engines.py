"""vLLM's and SGLang's own parsers in a host's place, on every slip of one token.

Run with `-s` for the table in docs/hosted.md.
"""

import json
import runpy
from collections import Counter

import pytest
from damage import TOOLS, TURNS, every_slip, judge
from hosts import completion
from real_tokenizer import decode, encode
from support import EOS, ROOT

from dsv4_stream.repair import repair_completion

ENGINES = runpy.run_path(str(ROOT / "benchmarks" / "engines.py"))["installed"]()


def hosted(engine, text):
    ids = encode(f"Hm.</think>{text}{EOS}")
    parser = ENGINES[engine]("thinking", TOOLS)
    message = parser.message(parser.run([decode([each]) for each in ids], ids))
    calls = [(call["name"], call["arguments"]) for call in message["tool_calls"]]
    return completion(message["content"], calls, reasoning_content=message["reasoning_content"])


def calls_in(reply):
    functions = [c["function"] for c in reply["choices"][0]["message"].get("tool_calls", [])]
    return [(each["name"], _decoded(each["arguments"])) for each in functions]


def _decoded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


@pytest.mark.parametrize("engine", ["vLLM", "SGLang's text detectors"])
def test_repair_adds_no_wrong_call_and_loses_no_right_one(engine):
    before, after = Counter(), Counter()
    for meant in TURNS:
        for text in every_slip(meant):
            reply = hosted(engine, text)
            repaired = repair_completion(reply, TOOLS)
            parsed, given = calls_in(reply), calls_in(repaired)
            assert all(call in meant or call in parsed for call in given), text
            assert judge(meant, given) != "wrong" or judge(meant, parsed) == "wrong", text
            assert judge(meant, given) == "kept" or judge(meant, parsed) != "kept", text
            for counts, each in ((before, reply), (after, repaired)):
                counts.update(["turns", judge(meant, calls_in(each))])
                counts["leaked"] += "DSML" in str(each)
    for when, counts in (("before", before), ("after", after)):
        row = [f"{key} {counts[key]}" for key in ("turns", "wrong", "kept", "lost", "leaked")]
        print(f"\n{engine}, {when} repair:", ", ".join(row))
    assert after["wrong"] < before["wrong"]
    assert after["leaked"] < before["leaked"]
