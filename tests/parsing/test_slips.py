"""The guarantee for one wrong token: never a wrong call, and never a silent loss."""

from collections import Counter

import pytest
import slips
from hypothesis import given
from hypothesis import strategies as st
from laws import check_events, check_nothing_is_lost
from real_tokenizer import decode
from strategies import dialects
from support import DSML, block, fault_kinds, invoke, outcome, parameter, run, tool

QUOTED = block(invoke("shell", parameter("command", "rm -r /")))


def check(text, calls, tools, dialect="v4"):
    events = run(text, tools=tools, dialect=dialect)
    check_events(events)
    check_nothing_is_lost(text, events)
    result = outcome(events)
    verdict = slips.judge(calls, [tuple(call.values()) for call in result["tool_calls"]])
    assert verdict != "wrong", text
    assert fault_kinds(events), text
    assert DSML not in result["content"], text
    if DSML not in str(calls):
        assert DSML not in str(outcome(run(text, dialect=dialect))["tool_calls"]), text
    return verdict


@pytest.mark.parametrize("calls", slips.TURNS, ids=["two calls", "six parameters"])
def test_every_slip_of_a_turn(calls):
    verdicts = Counter(check(text, calls, slips.TOOLS) for text in slips.slips(calls))
    assert verdicts["kept"] >= 0.8 * verdicts.total() > 500


@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
@pytest.mark.parametrize("token", ["</dsml:", "<｜Assistant｜>", "!</", " `<", "parameter"])
@pytest.mark.parametrize("order", [1, -1])
def test_tokens_that_look_like_markup_where_no_schema_helps(token, dialect, order):
    calls = [("g", {}), ("f", {"a": "x", "b": 0, "c": ""})][::order]
    for text in slips.slips(calls, [token], dialect):
        check(text, calls, [tool("f"), tool("g")], dialect)


# A value that begins with the end of a tag makes two turns one token apart, so none does.
texts = st.lists(
    st.sampled_from(["a", "ls -l", "3", "true", "漢", " ", "\n", ".", '"x"', "`", "/", "{", "a>b"])
    | st.sampled_from(["<b>x</b>", '<a href="x">', "<parameter>x</parameter>", "</think>", QUOTED]),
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
    st.integers(2, 127_999) | st.integers(128_796, 128_846) | st.sampled_from(slips.INTRUDERS)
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
    return [*tools, *slips.TOOLS], calls


@given(tools_and_calls(), dialects, st.lists(intruders, min_size=4, max_size=4), st.randoms())
def test_any_token_in_any_turn(tools_and_calls, dialect, intruders, random):
    tools, calls = tools_and_calls
    text, tokens = slips.write(calls, dialect)
    for intruder in [None, "", *intruders]:
        start, end = random.choice(tokens)
        written = decode([intruder]) if isinstance(intruder, int) else intruder
        changed = text[:start] + (text[start:end] * 2 if written is None else written) + text[end:]
        if slips.is_slip(changed.replace(QUOTED, "quoted"), dialect):
            check(changed, calls, tools, dialect)
