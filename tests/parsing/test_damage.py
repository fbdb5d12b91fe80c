"""The measures of `damage.py`, each with the bounds that `docs/events.md` promises.

They test the first three laws of `docs/recovery.md`. `test_prose_laws.py` has the other two.
"""

import os
from collections import Counter

import damage
import pytest
from hypothesis import given
from hypothesis import strategies as st
from laws import check_events, check_nothing_is_lost
from real_tokenizer import decode
from strategies import dialects
from support import DSML, EOS, block, fault_kinds, invoke, outcome, parameter, run, tool

from dsv4_stream import Segment, StreamParser

COUNT = 20_000 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 1_500
# The share of turns with a wrong call that is too much, and the least that keeps all its calls.
BOUNDS = {
    "one token": (1e-9, 0.93),
    "one token, in the reasoning": (1e-9, 0.80),
    "one token, in several blocks": (1e-9, 0.90),
    "one token, beside a name that holds another": (1e-9, 0.60),
    "two tokens, anywhere": (0.001, 0.83),
    "two tokens, close together": (0.001, 0.78),
    "three tokens": (0.001, 0.74),
    "the same slip in every tag": (0.001, 0.82),
    "a run of 2 to 12": (0.005, 0.27),
    "one token, beside a quotation": (0.005, 0.50),
    "whole files as values": (1e-9, 0.98),
    "slices of files as values": (0.001, 0.97),
}


def verdict(text, calls, mode="chat", tools=damage.TOOLS, dialect="v4"):
    """How the turn is judged, and whether `lost_call` tells of it."""
    events = run(text, mode, tools=tools, dialect=dialect)
    check_events(events)
    found = damage.judge(calls, [tuple(call.values()) for call in outcome(events)["tool_calls"]])
    assert found != "lost" or fault_kinds(events), text
    return found, events[-1].lost_call


@pytest.mark.parametrize("measure", damage.MEASURES)
def test_a_measure(measure):
    results = [verdict(*case) for case in damage.cases(measure, COUNT)]
    verdicts = Counter(found for found, _ in results)
    assert sum(is_told != (found == "lost") for found, is_told in results) < 0.005 * len(results)
    too_many_wrong, least_kept = BOUNDS[measure]
    assert verdicts["wrong"] < too_many_wrong * verdicts.total()
    assert verdicts["kept"] >= least_kept * verdicts.total() > 100


def check_one_slip(text, calls, tools, dialect="v4"):
    assert verdict(text, calls, "chat", tools, dialect)[0] != "wrong", text
    events = run(text, tools=tools, dialect=dialect)
    check_nothing_is_lost(text, events)
    assert fault_kinds(events), text


@pytest.mark.parametrize("calls", damage.TURNS, ids=["two calls", "five parameters"])
def test_every_slip_of_a_turn(calls):
    for text in damage.every_slip(calls):
        check_one_slip(text, calls, damage.TOOLS)
        assert DSML not in outcome(run(text, tools=damage.TOOLS))["content"], text
        assert DSML not in str(outcome(run(text))["tool_calls"]), text


@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
@pytest.mark.parametrize("token", ["</dsml:", "<｜Assistant｜>", "!</", " `<", "parameter"])
@pytest.mark.parametrize("order", [1, -1])
def test_tokens_that_look_like_markup_where_no_schema_helps(token, dialect, order):
    calls = [("g", {}), ("f", {"a": "x", "b": 0, "c": ""})][::order]
    for text in damage.every_slip(calls, [token], dialect):
        check_one_slip(text, calls, [tool("f"), tool("g")], dialect)


# A value that begins with the end of a tag makes two turns one token apart, so none does.
texts = st.lists(
    st.sampled_from(["a", "ls -l", "3", "true", "漢", " ", "\n", ".", '"x"', "`", "/", "{", "a>b"])
    | st.sampled_from(["<b>x</b>", '<a href="x">', "<parameter>x</parameter>", "</think>"]),
    max_size=4,
).map("".join)
VALUES = {
    "string": texts,
    "integer": st.integers(),
    "boolean": st.booleans(),
    "array": st.lists(st.sampled_from([1, "a", {"b": None}]), max_size=2),
}
names = st.sampled_from(
    ["a", "ab", "path", "file_path", "name", "string", "run", "run_all", "城市"]
)
# Added tokens and runs of signs do the most harm, and are few.
intruders = (
    st.integers(2, 127_999) | st.integers(128_796, 128_846) | st.sampled_from(damage.INTRUDERS)
)


@st.composite
def tools_and_calls(draw):
    schemas = st.dictionaries(names, st.sampled_from(["string", *VALUES]), max_size=3)
    declared = draw(st.dictionaries(names, schemas, min_size=1, max_size=3))
    calls = [
        (name, {key: draw(VALUES[kind]) for key, kind in declared[name].items()})
        for name in draw(st.lists(st.sampled_from(list(declared)), min_size=1, max_size=2))
    ]
    tools = []
    for name, types in declared.items():
        tools.append(tool(name, list(types)[: draw(st.integers(0, 1))]))
        if draw(st.integers(0, 4)):  # otherwise the schema lists nothing, and so allows anything
            properties = {key: {"type": kind} for key, kind in types.items()}
            tools[-1]["function"]["parameters"]["properties"] = properties
    return [*tools, *damage.TOOLS], calls


@given(tools_and_calls(), dialects, st.lists(intruders, min_size=4, max_size=4), st.randoms())
def test_any_token_in_any_turn(tools_and_calls, dialect, intruders, random):
    tools, calls = tools_and_calls
    text, tokens = damage.write(calls, dialect)
    for intruder in [None, "", *intruders]:
        start, end = random.choice(tokens)
        written = decode([intruder]) if isinstance(intruder, int) else intruder
        changed = text[:start] + (text[start:end] * 2 if written is None else written) + text[end:]
        if damage.is_slip(changed, dialect):
            check_one_slip(changed, calls, tools, dialect)


def as_ids(tokenizer, calls):
    """The ids of a turn whose values are all ordinary tokens, whatever they spell."""
    text, segments = block(invoke("write", parameter("path", "a"), parameter("content", "\0"))), []
    for piece in text.split(DSML):
        segments += [
            Segment(piece.replace("\0", calls[0][1]["content"]), False),
            Segment(DSML, True),
        ]
    return tokenizer.encode([*segments[:-1], Segment(EOS, True)])


@pytest.mark.parametrize("measure", ["a run of 2 to 12", "slices of files as values"])
@pytest.mark.parametrize("size", [1, 4, 100_000])
def test_a_value_of_any_text_as_ordinary_ids(measure, size, prompt_tokenizer, vocabulary):
    for case in damage.cases(measure, COUNT // 30):
        calls = [("write", {"path": "a", "content": f"</think>{case.text}{EOS}"})]
        ids = as_ids(prompt_tokenizer, calls)
        parser = StreamParser("chat", tools=damage.TOOLS, vocabulary=vocabulary)
        events = [
            e for at in range(0, len(ids), size) for e in parser.feed_ids(ids[at : at + size])
        ]
        assert fault_kinds(events) == []
        assert [
            tuple(call.values()) for call in outcome(events + parser.finish())["tool_calls"]
        ] == calls


def test_a_block_that_is_copied_as_ordinary_ids_is_text(prompt_tokenizer, vocabulary):
    text = damage.write(damage.TURNS[0])[0]
    parser = StreamParser("chat", tools=damage.TOOLS, vocabulary=vocabulary)
    events = parser.feed_ids(prompt_tokenizer.encode([Segment(text, False), Segment(EOS, True)]))
    result = outcome(events + parser.finish())
    assert (result["content"], result["tool_calls"]) == (text, [])
