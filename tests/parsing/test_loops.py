"""What a decode loop uses between two tokens: signals, spans, forks and ids."""

import array
import json
import pickle
import subprocess
import sys
from itertools import pairwise
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_tokenizer import encode
from strategies import any_turns, cuts, good_turns, tool_lists
from support import EOS, TOOLS, block, cut_at, dsml, invoke, merged, parameter, run

from dsv4_stream import (
    ContentDelta,
    Fault,
    Finish,
    Limits,
    ParameterDelta,
    StreamParser,
    ToolCallEnd,
    Vocabulary,
    collect,
    encode_messages,
)
from dsv4_stream.chat import ChunkWriter

LS = invoke("shell", parameter("command", "ls"))
stops = st.sampled_from([(), (), ("word", ".\n")])


def labelled(vocabulary, text, mode="chat", finish="stop", **options):
    ids = encode(dsml(text))
    parser = StreamParser(mode, vocabulary=vocabulary, record_spans=True, tools=TOOLS, **options)
    parser.feed_ids(ids)
    if finish:
        parser.finish(finish)
    return [(kind, vocabulary.decode(ids[a:b]), index) for kind, a, b, index in parser.spans()]


def test_the_spans_of_a_turn(vocabulary):
    broken = invoke("shell", "please\n")
    assert labelled(vocabulary, "Hm</think>Ok" + block(LS, broken) + " So" + EOS, "thinking") == [
        ("reasoning", "Hm", None),
        ("markup", "</think>", None),
        ("content", "Ok", None),
        ("markup", dsml("\n\n<§tool_calls>\n"), None),
        ("markup", LS[: LS.index("ls")], 0),
        ("value", "ls", 0),
        ("markup", LS[LS.index("ls") + 2 : -2], 0),
        ("dropped", ">\n" + broken, 1),
        ("markup", dsml("</§tool_calls>"), None),
        ("dropped", " So", None),
        ("markup", EOS, None),
    ]


def test_spans_of_a_stop_string_and_of_a_value_under_way(vocabulary):
    stopped = labelled(vocabulary, "One two END three", stop=" END")
    assert stopped == [("content", "One two", None), ("dropped", " END", None)]
    text = block(LS)[: block(LS).rindex("ls<")] + "ls 🫠"
    assert labelled(vocabulary, text, finish=None)[-1] == ("value", "ls 🫠", 0)


@given(turn=any_turns | good_turns().map(lambda t: t[::2]), cuts=cuts, tools=tool_lists, stop=stops)
def test_spans_tile_the_ids_and_agree_with_the_events(turn, cuts, tools, stop, vocabulary):
    mode, text = turn
    ids, options = encode(text), {"tools": tools, "stop": stop, "vocabulary": vocabulary}
    whole, split, plain = (
        StreamParser(mode, record_spans=each, **options) for each in (True, True, False)
    )
    events = whole.feed_ids(ids) + whole.finish()
    assert merged(events) == merged(plain.feed_ids(ids) + plain.finish())
    for some in cut_at(ids, cuts):
        split.feed_ids(some)
        split = split.fork()
    split.finish()
    spans = whole.spans()
    assert spans == split.spans()
    edges = [0, *(span.end for span in spans)]
    assert [(span.start, span.end) for span in spans] == list(pairwise(edges))
    assert edges[-1] == whole.reasoning_tokens + whole.answer_tokens

    def covers(kind, wanted, index=None):
        found = [s for s in spans if s.kind == kind and s.index == index]
        letters = iter("".join(vocabulary.decode(ids[s.start : s.end]) for s in found))
        return all(letter in letters for letter in wanted if letter.isalnum())

    message = collect(events)
    assert covers("reasoning", message["reasoning_content"])
    assert covers("content", message["content"])
    ended = [event for event in events if isinstance(event, ToolCallEnd)]
    assert {span.index for span in spans if span.kind == "value"} <= {call.index for call in ended}
    if not any(isinstance(event, Fault) for event in events) and events[-1].stop is None:
        assert all(span.kind != "dropped" for span in spans)
        for call in ended:
            strings = [v for v in json.loads(call.arguments).values() if isinstance(v, str)]
            assert covers("value", "".join(strings), call.index)


@given(turn=any_turns, size=st.integers(2, 5), tools=tool_lists, stop=stops)
def test_ids_in_groups_give_what_they_give_alone(turn, size, tools, stop, vocabulary):
    mode, text = turn
    ids, options = encode(f"A few plain words first. {text}"), {"tools": tools, "stop": stop}
    grouped, alone = (StreamParser(mode, vocabulary=vocabulary, **options) for _ in range(2))
    # In a damaged tag, `in_markup` may take until the tag's end to notice.
    is_damaged = any(isinstance(event, Fault) for event in run(text, mode, **options))
    names = ["reasoning_tokens", "answer_tokens", "done"]
    signals = attrgetter(*names) if is_damaged else attrgetter(*names, "in_markup")
    for start in range(0, len(ids), size):
        group = ids[start : start + size]
        expected = [event for each in group for event in alone.feed_ids([each])]
        assert merged(grouped.feed_ids(group)) == merged(expected)
        assert signals(grouped) == signals(alone)


@given(turn=any_turns, other=any_turns, tools=tool_lists, stop=stops)
def test_a_fork_at_every_step_neither_changes_nor_feels_its_parent(turn, other, tools, stop):
    mode, text = turn
    parser, events = StreamParser(mode, tools=tools, stop=stop), []
    for position in range(0, len(text), 2):
        branch, spoilt = parser.fork(), parser.fork()
        if position % 32 == 0:
            spoilt.feed(other[1])
            spoilt.finish()
        step = parser.feed(text[position : position + 2])
        assert repr(branch.feed(text[position : position + 2])) == repr(step)
        parser, events = branch if position % 4 else parser, events + step
    assert merged(events + parser.finish("stop")) == merged(run(text, mode, tools=tools, stop=stop))


@pytest.mark.parametrize(
    "start", ["", "</think>", "</think>" + block(LS)], ids=["draft", "value", "later"]
)
def test_forks_share_a_long_turn(start):
    value = dsml("A <§invoke> tag, and `</§parameter>` too.\n") * 60
    text = start + block(invoke("shell", parameter("command", value)))
    parser, events = StreamParser("thinking", tools=TOOLS), []
    for position in range(0, len(text), 3):
        parser.fork().finish()
        parser = parser.fork()
        events += parser.feed(text[position : position + 3])
        if position == 1500:
            parser = pickle.loads(pickle.dumps(parser))
    assert merged(events + parser.finish("stop")) == merged(run(text, "thinking", tools=TOOLS))


def test_the_signals_along_a_turn():
    steps = [
        ("Hm", "reasoning"),
        ('\n<§invoke name="shell">', "reasoning markup"),
        ("\nno", "reasoning"),
        ("</think>Ok\n\n<", ""),
        ("§", "markup"),
        ('tool_calls>\n<§invoke name="shell">\n<§parameter name="command" string="true"', "markup"),
        (">", ""),
        ("<b> </", ""),
        ("§", "markup"),
        ("parameter>", "markup"),
        ("\n</§invoke>\n", "markup"),
        ("</§tool_calls>", ""),
        ("<｜Assistant｜><think>", "done"),
    ]
    parser = StreamParser("thinking", tools=TOOLS)
    for text, expected in steps:
        parser.feed(dsml(text))
        signals = {
            "reasoning": parser.in_reasoning,
            "markup": parser.in_markup,
            "done": parser.done,
        }
        assert [name for name, is_on in signals.items() if is_on] == expected.split(), text
    assert parser.finish("length")[-1] == Finish("tool_calls")


@pytest.mark.parametrize(
    "options", [{"stop": "b"}, {"limits": Limits(turn=1)}, {}], ids=["stop", "limit", "EOS"]
)
def test_padding_after_the_end_is_ignored(vocabulary, options):
    parser = StreamParser("chat", vocabulary=vocabulary, **options)
    events = parser.feed_ids([*encode("a b"), *[vocabulary.eos_id][len(options) :], -1, 2**40])
    assert parser.done
    assert events[0] == ContentDelta("a")
    assert parser.feed_ids((-1, 5)) == []


@pytest.mark.parametrize("ids", [[[500, 501]], [1.0], [500, None]])
def test_what_is_no_id_is_a_type_error(vocabulary, ids):
    with pytest.raises(TypeError, match="cannot be interpreted as an integer"):
        StreamParser("chat", vocabulary=vocabulary).feed_ids(ids)


def test_reasoning_ended_by_text_keeps_its_count(vocabulary):
    parser = StreamParser("thinking", vocabulary=vocabulary)
    parser.feed_ids(array.array("q", encode("One two three")))
    parser.feed("</think>")
    parser.feed_ids(tuple(encode("Four")))
    assert (parser.reasoning_tokens, parser.answer_tokens, parser.in_reasoning) == (3, 1, False)


def test_a_vocabulary_names_its_ends(vocabulary):
    assert vocabulary.decode([vocabulary.think_end_id, vocabulary.eos_id]) == "</think>" + EOS
    with pytest.raises(ValueError, match="no control token </think>"):
        _ = Vocabulary([b"</think>"], []).think_end_id


@given(data=st.data(), tools=tool_lists)
def test_going_on_from_ids_is_going_on_from_their_text(data, tools, vocabulary):
    mode, _, text = data.draw(good_turns())
    prompt = encode_messages([{"role": "user", "content": "?"}], mode)
    ids = encode(text)
    cut = data.draw(st.integers(0, len(ids) - 1))
    parser = StreamParser.after(encode(prompt) + ids[:cut], vocabulary=vocabulary, tools=tools)
    written = vocabulary.decode(ids[:cut])
    written = written if text.startswith(written) else written[:-1]
    same = StreamParser.after(prompt + written, tools=tools)
    assert merged(parser.feed_ids(ids[cut:])) == merged(same.feed(text[len(written) :]))


def test_ids_need_a_vocabulary_and_spans_a_record():
    with pytest.raises(ValueError, match="needs vocabulary"):
        StreamParser.after([0, 128804])
    with pytest.raises(ValueError, match="record_spans"):
        StreamParser("chat").spans()


def test_json_values_stream_on_request():
    text = block(invoke("f", parameter("edits", "[1, None]", "false")))
    events = run(list(text), stream_json=True)
    assert "".join(e.text for e in events if isinstance(e, ParameterDelta)) == "[1, None]"
    assert [e for e in events if not isinstance(e, ParameterDelta)] == run(text)
    frames = [ChunkWriter("m", id="a").chunks(each) for each in (events, run(text))]
    assert len(frames[0]) == len(frames[1])


PROGRAM = """
from typing import NoReturn
from dsv4_stream import *

def never(event: NoReturn) -> None: ...

for event in StreamParser("thinking").feed(""):
    match event:
        case ReasoningDelta() | ReasoningEnd() | ContentDelta() | Fault() | Finish(): ...
        case ToolCallStart() | ParameterStart() | ParameterDelta() | ParameterEnd(): ...
        case ToolCallEnd(): ...
        case _: never(event)
StreamParser("thinkng")
"""


def test_a_type_checker_sees_a_forgotten_event_and_a_misspelt_mode(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    forgotten, misspelt = [line for line in found.splitlines() if "error:" in line]
    assert 'incompatible type "ToolCallAbort"' in forgotten
    assert "'thinkng'" in misspelt


def test_a_closer_that_goes_wrong_is_no_longer_markup():
    parser = StreamParser("chat")
    parser.feed(block(invoke("shell", parameter("command", "ls\0"))).partition("\0")[0])
    signs = []
    for token in ("</", dsml("§"), "inv"):
        parser.feed(token)
        signs.append(parser.in_markup)
    assert signs == [False, True, False]
