"""The engines' parsers, where installed, and what every parser makes of damaged turns."""

import json
from collections import Counter
from functools import lru_cache

import damage
import engines
import pytest
import recipe
import workloads
from support import EOS, TOOLS, vectors

from dsv4_stream import COMPILED, StreamParser, collect, iter_events

ENGINES = engines.installed()
CASES = 2000
split = lru_cache(CASES)(workloads.split)  # for the next side
cases = lru_cache(1)(lambda name: damage.cases(name, CASES))


@pytest.mark.parametrize("side", [*ENGINES, "recipe"] if ENGINES else [])
@pytest.mark.parametrize("name", workloads.TIMED)  # SGLang's detectors are quadratic beyond
def test_engine_speed(measure, name, side):
    turn = workloads.completion(name)
    tokens, ids = [*turn.tokens, EOS], [*turn.ids, 1]
    if side == "recipe":
        make, feed = (
            lambda: recipe.processor(TOOLS),
            lambda made: recipe.push_text(made, turn.tokens),
        )
    else:
        make, feed = lambda: ENGINES[side]("thinking", TOOLS), lambda made: made.run(tokens, ids)
    measure("text to events", name, side, make, feed, len(ids))


def parse_with(side, case):
    mode, tools, dialect = case["thinking_mode"], case["tools"], case["dialect"]
    text = case["text"].removesuffix(EOS)  # servers do not pass it on as text
    if side in ENGINES:
        turn = split(text + EOS * (case["finish"] == "stop"))
        prepared = ENGINES[side](mode, tools, dialect)
        return prepared.message(prepared.run(turn.tokens, turn.ids))
    tokens = split(text).tokens
    if side == "recipe":
        # Its parser is only told whether there are tools, and its requests refuse some names.
        return recipe.message(recipe.processor(TOOLS, mode, dialect), tokens, case["finish"])
    parser = StreamParser(mode, tools=tools, dialect=dialect)
    message = collect(iter_events(parser, tokens, case["finish"]))
    return {**message, "tool_calls": [call["function"] for call in message["tool_calls"]]}


def runnable_calls(message):
    """Lenient to peers: a call whose arguments are not JSON does not count."""
    calls = []
    for call in message["tool_calls"]:
        try:
            calls.append({"name": call["name"], "arguments": json.loads(call["arguments"])})
        except ValueError:
            continue
    return calls


def is_right(message, case):
    """Lenient to peers: edge whitespace in prose does not count."""
    calls, expected = runnable_calls(message), case["expect"]
    has_calls = calls == expected["tool_calls"] or (case.get("may_drop", False) and not calls)
    texts = ("reasoning_content", "content")
    return has_calls and all(message[key].strip() == expected[key].strip() for key in texts)


each_parser = pytest.mark.parametrize(
    "side",
    ["dsv4_stream", "recipe", *ENGINES],
    ids=lambda side: f"engine {side}" if side in ENGINES else side,
)


@each_parser
@pytest.mark.parametrize("name", damage.MEASURES)
def test_damage(benchmark, name, side):
    if side in ENGINES and ("whole files" in name or "dsv4_stream" in side):
        pytest.skip("SGLang's detectors are quadratic, and the plugins have a test of their own")
    if not COMPILED:
        pytest.skip("both builds give the same events")

    def judge(text, calls, mode="chat", tools=damage.TOOLS):
        case = {"thinking_mode": mode, "tools": tools, "dialect": "v4", "finish": "stop"}
        given = runnable_calls(parse_with(side, {**case, "text": text}))
        return damage.judge(calls, [tuple(call.values()) for call in given])

    assert all(judge(damage.write(calls)[0], calls) == "kept" for calls in damage.TURNS)
    verdicts = benchmark.pedantic(lambda: Counter(judge(*each) for each in cases(name)))
    benchmark.extra_info.update(path="damage", workload=name, side=side, **verdicts)


@each_parser
def test_fault_score(benchmark, side):
    cases = vectors("faults")

    def score():
        return sum(is_right(parse_with(side, case), case) for case in cases)

    right = benchmark.pedantic(score)
    benchmark.extra_info.update(path="score", side=side, right=right, of=len(cases))
    assert right > 0, "the adapter does not drive this parser properly"
