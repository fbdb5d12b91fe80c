"""The engines' parsers, where installed, and every parser's score on the fault vectors."""

import json
from collections import Counter

import engines
import pytest
import recipe
import slips
import workloads
from support import EOS, TOOLS, vectors

from dsv4_stream import StreamParser, collect, iter_events

ENGINES = engines.installed()


@pytest.mark.parametrize("side", [*ENGINES, "recipe"] if ENGINES else [])
@pytest.mark.parametrize("name", workloads.USUAL)  # SGLang is quadratic beyond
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
        turn = workloads.split(text + EOS * (case["finish"] == "stop"))
        prepared = ENGINES[side](mode, tools, dialect)
        return prepared.message(prepared.run(turn.tokens, turn.ids))
    tokens = workloads.split(text).tokens
    if side == "recipe":
        # Without tools in the request it would read no calls at all.
        return recipe.message(
            recipe.processor(tools or TOOLS, mode, dialect), tokens, case["finish"]
        )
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


def is_right(message, expected):
    """Lenient to peers: edge whitespace in prose does not count."""
    texts = ("reasoning_content", "content")
    return runnable_calls(message) == expected["tool_calls"] and all(
        message[k].strip() == expected[k].strip() for k in texts
    )


each_parser = pytest.mark.parametrize(
    "side",
    ["dsv4_stream", "recipe", *ENGINES],
    ids=lambda side: f"engine {side}" if side in ENGINES else side,
)


@each_parser
def test_one_token_wrong(benchmark, side):
    case = {"thinking_mode": "chat", "tools": slips.TOOLS, "dialect": "v4", "finish": "stop"}

    def judge(calls, text):
        given = runnable_calls(parse_with(side, {**case, "text": text}))
        return slips.judge(calls, [tuple(call.values()) for call in given])

    def score():
        return Counter(judge(calls, text) for calls in slips.TURNS for text in slips.slips(calls))

    assert all(judge(calls, slips.write(calls)[0]) == "kept" for calls in slips.TURNS)
    benchmark.extra_info.update(path="slips", side=side, **benchmark.pedantic(score))


@each_parser
def test_fault_score(benchmark, side):
    cases = vectors("faults")

    def score():
        return sum(is_right(parse_with(side, case), case["expect"]) for case in cases)

    right = benchmark.pedantic(score)
    benchmark.extra_info.update(path="score", side=side, right=right, of=len(cases))
    assert right > 0, "the adapter does not drive this parser properly"
