"""Properties that need no labels: whatever a host leaks, the calls are those meant, or none."""

import json
import random
import re
from collections import Counter

import pytest
from damage import PROSE, TOOLS, cases, judge, random_calls, write
from fragments import FRAGMENTS
from hosts import CLOSERS, chunk, chunks, completion, seen
from hypothesis import given
from hypothesis import strategies as st
from real_text import LOOK_ALIKES, excerpts
from support import EOS, cut_at, dsml

from dsv4_stream.memory import ReasoningMemory
from dsv4_stream.repair import repair_completion, repair_history, repair_stream
from dsv4_stream.repair.exchange import Exchange
from dsv4_stream.repair.relay import Relay

DATA = re.compile(rb"data: (.*)\n\n")
PIECES = st.lists(
    st.sampled_from(FRAGMENTS) | st.sampled_from(["", " ", "Hi", 'a", "b": "c', 7, None])
)
DELTAS = [
    lambda text: {"content": text},
    lambda text: {"content": None, "reasoning_content": text},
    lambda text: {"reasoning": text, "reasoning_content": text},
    lambda text: {"reasoning": text, "reasoning_details": [{"text": text, "index": 0}]},
    lambda text: {"reasoning": "The same.", "reasoning_details": [{"text": text, "index": 1}]},
]
INVOKE = re.compile(dsml(r'(?s)<§invoke name="(\w+)">\n(.*?)</§invoke>'))
PARAMETER = re.compile(
    dsml(r'(?s)<§parameter name="(\w+)" string="(true|false)">(.*?)</§parameter>')
)


def parse(text, calls):
    """A host's regexes. It keeps a call that they get right, or in which they leave a marker."""
    parsed = []
    for name, body in INVOKE.findall(text):
        found = PARAMETER.findall(body)
        arguments = {key: value if flag == "true" else _json(value) for key, flag, value in found}
        is_all_read = not PARAMETER.sub("", body).strip()
        if is_all_read and ((name, arguments) in calls or dsml("<§parameter") in str(arguments)):
            parsed.append((name, arguments))
    return parsed


def _json(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def next_leaked(text, calls):
    first = INVOKE.search(text)
    parsed = parse(first[0], calls) if first else []
    return completion(PROSE + text[first.end() :], parsed) if parsed else completion(text)


def parameters_leaked(text, calls):
    *_, last = [None, *INVOKE.finditer(text)]
    if last is None or not parse(last[0], calls) or (last[1], {}) in calls:
        return completion(text)
    parsed = [*parse(text[: last.start()], calls), (last[1], {})]
    return completion(f"{PROSE}\n{text[last.start(2) :]}", parsed)


def wrapped(text, calls):
    parsed = parse(text, calls)
    return completion(PROSE, [(n, {"arguments": a} if (n, a) in calls else a) for n, a in parsed])


LEAKS = {
    "in the content": lambda text, _: completion(text),
    "with doubled bars": lambda text, _: completion(text.replace("｜", "｜｜")),
    "on one line": lambda text, _: completion(re.sub(dsml(r">\n(</?§)"), r">\1", text)),
    "indented": lambda text, _: completion(re.sub(dsml(r">\n(</?§[ip])"), r">\n    \1", text)),
    "in the reasoning": lambda text, _: completion("", reasoning_content=text),
    "leaked and parsed": lambda text, calls: completion(text, parse(text, calls)),
    "the next leaked": next_leaked,
    "an opener": lambda text, calls: completion(dsml("\n\n<§tool_calls>"), parse(text, calls)),
    "closers": lambda text, calls: completion(PROSE + CLOSERS, parse(text, calls)),
    "in an argument": lambda text, calls: completion(PROSE, parse(text, calls)),
    "wrapped": wrapped,
    "parameters in the content": parameters_leaked,
}


def has_no_twins(calls):
    """Of two calls to one tool, it may be unclear which of them leaked."""
    return len({name for name, _ in calls}) == len(calls)


def repaired(reply, rng):
    """What a client sees, which must be the same whole and split anyhow, and the faults."""

    def split(text):
        return cut_at(text, [rng.randint(0, len(text)) for _ in range(rng.choice([1, 5, 200]))])

    faults = []
    whole = seen(repair_completion(reply, TOOLS, on_fault=faults.append))
    streamed = seen(list(repair_stream(chunks(reply, split), TOOLS)))
    assert {**streamed, "ids": None} == {**whole, "ids": None}
    return whole, faults


@pytest.mark.parametrize("leak", LEAKS)
def test_a_well_formed_turn_gives_its_calls(leak):
    rng = random.Random(leak)
    for _ in range(60):
        calls = random_calls(rng)
        reply = LEAKS[leak](write(calls)[0], calls)
        result, faults = repaired(reply, rng)
        assert all(call in calls for call in result["calls"]), reply
        if has_no_twins(calls):
            assert result["calls"] == calls, (reply, faults)
            assert "DSML" not in result["reasoning"] + result["content"]


@pytest.mark.parametrize("leak", LEAKS)
def test_a_damaged_turn_gives_its_calls_or_none(leak):
    rng, verdicts = random.Random(leak), Counter()
    for text, calls, *_ in cases("one token", 200, seed=leak):
        reply = LEAKS[leak](text, calls)
        result, _ = repaired(reply, rng)
        verdict = judge(calls, result["calls"])
        # A host that drops a call and leaves no trace of it has made the mistake itself.
        is_hosts = judge(calls, seen(reply)["calls"]) == "wrong" and leak != "leaked and parsed"
        assert verdict != "wrong" or is_hosts or not has_no_twins(calls), (reply, result)
        verdicts[verdict] += 1
    assert verdicts["kept"] > 0


def test_a_call_that_quotes_markup_is_never_altered():
    verdicts = Counter()
    for _, calls, *_ in cases("slices of files as values", 500):
        reply, faults = completion("", calls), []
        result = repair_completion(reply, TOOLS, on_fault=faults.append)
        assert result is reply or (faults and not seen(result)["calls"])
        verdicts[result is reply] += 1
    assert verdicts[True] > 30 * verdicts[False]


OTHERS = [
    *LOOK_ALIKES,
    *("</think>", "<think>", "模型会输出</think>标签。", '{"a": "x</think>y"}', EOS),
    *("<｜Assistant｜><think>", "<｜User｜>", "<tool_result>", "<｜begin▁of▁sentence｜>"),
    '<tool_call>{"name": "shell", "arguments": {"command": "ls"}}</tool_call>',
    '<function_calls>\n<invoke name="shell">\n<parameter name="command">ls</parameter>\n'
    "</invoke>\n</function_calls>",
    '<invoke name="finish">\n</invoke>',
]
OTHERS = [each for each in OTHERS if "string=" not in each]


def test_a_reply_with_no_dsml_comes_through_equal():
    rng = random.Random(0)
    for text in excerpts(400, OTHERS):
        thought, said = (rng.choice(["", text]) + rng.choice(["", *OTHERS]) for _ in "ab")
        calls = rng.choice([[], [("write", {"path": "a", "content": said})]])
        finish = rng.choice([None, "length"])
        reply = completion(said, calls, finish, reasoning_content=thought)
        assert repair_completion(reply, TOOLS) is reply
        assert repaired(reply, rng) == (seen(reply), [])
        assert repair_history([reply["choices"][0]["message"]]) == [reply["choices"][0]["message"]]


texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@given(texts, texts, texts, st.sampled_from(["stop", "length"]), st.randoms(use_true_random=True))
def test_any_text_is_repaired_the_same_however_it_is_split(thought, said, value, finish, rng):
    calls = [("shell", {"command": value})] * bool(value)
    reply = completion(said, calls, finish, reasoning_content=thought)
    repaired(reply, rng)
    (message,) = repair_history([reply["choices"][0]["message"]])
    assert len(message["content"]) <= len(said)


@given(
    st.lists(st.tuples(st.sampled_from(DELTAS), PIECES)),
    st.booleans(),
)
def test_events_that_are_alike_are_repaired_as_any_other(runs, is_ascii):
    def relayed(stream):
        request = {"messages": [], "tools": TOOLS, "stream": True}
        relay = Relay(Exchange(request, ReasoningMemory(), "", retries=0), request, None)
        relay.begin(200, "text/event-stream")
        events = [f"data: {json.dumps(each, ensure_ascii=is_ascii)}\n\n" for each in stream]
        sent = relay.feed("".join(events).encode()) + relay.finish()
        said = [each for each in DATA.findall(sent) if b'{},"finish_reason":null' not in each]
        return re.sub(r"call_\w{24}|'created': \d+", "", str(list(map(json.loads, said))))

    stream = [
        *(chunk(delta(piece)) for delta, pieces in runs for piece in pieces),
        chunk({}, "stop"),
    ]
    assert relayed(stream) == relayed([{**each, "created": n} for n, each in enumerate(stream)])
