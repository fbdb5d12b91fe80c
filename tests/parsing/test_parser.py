"""The interface of `StreamParser`: events, ways in, resuming and stopping."""

import asyncio
import pickle
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_tokenizer import encode
from strategies import any_turns, cuts, tool_lists
from support import (
    EOS,
    TOOLS,
    block,
    cut_at,
    dsml,
    invoke,
    merged,
    outcome,
    parameter,
    run,
)

import dsv4_stream
from dsv4_stream import (
    ContentDelta,
    FaultKind,
    Finish,
    FormatError,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ReasoningDelta,
    ReasoningEnd,
    Segment,
    State,
    StreamParser,
    ToolCallEnd,
    ToolCallStart,
    Vocabulary,
    collect,
    encode_messages,
    encode_segments,
)

USER = {"role": "user", "content": "Hi"}
CALL = block(invoke("shell", parameter("command", "ls"), parameter("timeout", 3, "false")))
THINK_END_ID, EOS_ID = 128822, 1


def test_the_events_of_a_turn():
    events = run("Hm.</think>Ok." + CALL + EOS, "thinking")
    assert events == [
        ReasoningDelta("Hm."),
        ReasoningEnd(11),
        ContentDelta("Ok."),
        ToolCallStart(0, "shell"),
        ParameterStart(0, "command", True),
        ParameterDelta(0, "ls"),
        ParameterEnd(0, "command", '"ls"'),
        ParameterStart(0, "timeout", False),
        ParameterEnd(0, "timeout", "3"),
        ToolCallEnd(0, "shell", '{"command": "ls", "timeout": 3}'),
        Finish("tool_calls"),
    ]
    assert pickle.loads(pickle.dumps(events)) == events
    assert len({*events, ContentDelta("Hm."), ContentDelta("Ok.")}) == len(events) + 1
    assert repr(events[3]) == "ToolCallStart(index=0, name='shell')"


def test_states():
    parser = StreamParser("thinking")
    seen = [parser.state]
    for character in "Hm.</think>Ok." + CALL + EOS:
        parser.feed(character)
        seen += [parser.state] if parser.state not in seen else []
    fixed = ["PREFIX", "THINKING", "CONTENT", "TOOL_CALLS", "INVOKE", "PARAMETER", "EOS"]
    assert [state.name for state in seen if state.name in fixed] == fixed


def test_misuse_raises():
    parser = StreamParser("chat")
    parser.feed("Hello")
    with pytest.raises(ValueError, match="reason"):
        parser.finish("eos")
    with pytest.raises(ValueError, match="vocabulary"):
        parser.feed_ids([1])
    with pytest.raises(TypeError):
        parser.feed_bytes(3)
    parser.finish()
    for again in (lambda: parser.feed("more"), lambda: parser.feed(""), parser.finish):
        with pytest.raises(RuntimeError, match="finished"):
            again()
    with pytest.raises(ValueError, match="thinking_mode"):
        StreamParser("think")
    with pytest.raises(ValueError, match="use one of v4, "):
        StreamParser("chat", dialect="v5")
    with pytest.raises(TypeError, match="list of tools"):
        StreamParser("chat", tools={"tools": TOOLS})


def test_a_format_error():
    with pytest.raises(FormatError) as raised:
        run("Hi <think>" + EOS, strict=True)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.kind, error.offset, error.excerpt) == (FaultKind.THINK_TAGS, 3, "<think>")
    assert isinstance(error, ValueError)
    assert isinstance(error, AssertionError)


def test_namespaces():
    text = block(invoke("a::b::c")).replace("｜DSML｜", "｜DSML｜ ").replace("tool_", "")
    (call,) = collect(run(text, dialect="v4.1"), "v4.1")["tool_calls"]
    assert (call["namespace"], call["function"]["name"]) == ("a", "b::c")
    with pytest.raises(FormatError):
        run(text, dialect="v4.1", strict=True)


def test_after_eos_input_and_reason_are_ignored():
    assert run(["Hi" + EOS, "more" + CALL], finish="length") == [ContentDelta("Hi"), Finish("stop")]


@pytest.mark.parametrize("strict", [False, True])
def test_stop_strings_match_in_content_only(strict):
    options = {"stop": ["ls", "END"], "strict": strict}
    called = outcome(run(list("END</think>EN" + CALL), "thinking", **options))
    assert (called["reasoning_content"], called["content"], len(called["tool_calls"])) == (
        "END",
        "EN",
        1,
    )
    assert run("One END <think>" + CALL, finish="length", **options) == [
        ContentDelta("One "),
        Finish("stop"),
    ]


def test_a_stop_string_comes_before_a_fault_in_the_same_chunk():
    text = "One END ｜DSML｜."
    for chunks in (text, [text[:10], text[10:]], list(text)):
        events = merged(run(chunks, stop="END", strict=True))
        assert events == [ContentDelta("One "), Finish("stop")]


@given(
    st.text("ab\u0161", max_size=12),
    st.lists(st.text("ab\u0161", min_size=1, max_size=4), min_size=1),
)
def test_the_stop_string_that_ends_first_wins(text, stops):
    ends = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    end, start = min(ends, default=(0, len(text)))
    for chunks in ([text], list(text)):
        events = run(chunks, stop=stops)
        assert (outcome(events)["content"], events[-1].stop) == (
            text[:start],
            text[start:end] or None,
        )


def test_invalid_utf_8_is_replaced():
    parser = StreamParser("chat")
    events = parser.feed_bytes(b"a\xffb\xe6") + parser.feed_bytes(bytearray(b"\xbc\xa2\xe6"))
    assert collect(events + parser.finish())["content"] == "a\ufffdb漢\ufffd"


@given(turn=any_turns, cuts=cuts, tools=tool_lists)
def test_ids_equal_text(turn, cuts, tools, vocabulary):
    mode, text = turn
    ids = encode(text)
    for chunks in (cut_at(ids, cuts), [[each] for each in ids]):
        parser = StreamParser(mode, tools=tools, vocabulary=vocabulary)
        events = [event for chunk in chunks for event in parser.feed_ids(chunk)]
        assert merged(events + parser.finish("stop")) == merged(
            run(text.split(EOS)[0], mode, tools=tools)
        )


@pytest.mark.parametrize("body", [dsml('<§parameter name="command" string="true">ls'), '{"a": "b'])
def test_an_eos_id_ends_the_turn_inside_a_value(vocabulary, body):
    parser = StreamParser("chat", vocabulary=vocabulary)
    start = CALL[: CALL.index(dsml("<§parameter"))] + body
    events = parser.feed_ids(encode(start + EOS + '"}' + CALL[CALL.index("</") :]))
    assert parser.state is State.EOS
    assert EOS not in str(events)
    assert outcome(events + parser.finish("length"))["finish_reason"] == "stop"


def test_only_control_ids_are_control_tokens(vocabulary, prompt_tokenizer):
    spelt = prompt_tokenizer.encode([Segment(f"a</think>b{EOS}c", False)])
    parser = StreamParser("thinking", vocabulary=vocabulary)
    message = collect(parser.feed_ids([*spelt, THINK_END_ID, *spelt[:1], EOS_ID, EOS_ID]))
    assert (message["reasoning_content"], message["content"]) == (f"a</think>b{EOS}c", "a")
    assert (parser.reasoning_tokens, parser.answer_tokens, parser.state) == (
        len(spelt) + 1,
        2,
        State.EOS,
    )


@pytest.mark.parametrize("unknown", [-1, 129_280, 2**70])
def test_an_unknown_id_raises_and_loses_nothing(vocabulary, unknown):
    parser = StreamParser("chat", vocabulary=vocabulary)
    for ids in ([unknown], [*encode("Hello"), unknown]):
        with pytest.raises(ValueError, match=f"unknown token id {unknown}"):
            parser.feed_ids(ids)
    assert parser.feed_ids(encode("Hello")) == [ContentDelta("Hello")]


def test_a_vocabulary_of_any_tokenizer():
    vocabulary = pickle.loads(
        pickle.dumps(Vocabulary([b"\xc3", b"\xa9", b"</think>"], control_ids=[2]))
    )
    events = list(
        dsv4_stream.iter_events(StreamParser("thinking", vocabulary=vocabulary), [0, 1, (2, 0)])
    )
    assert events == [ReasoningDelta("é"), ReasoningEnd(9), ContentDelta("\ufffd"), Finish("stop")]
    with pytest.raises(ValueError, match="byte-level BPE"):
        Vocabulary.from_file(__file__)


def test_a_pickle_moves_to_another_process_without_its_vocabulary(vocabulary, tmp_path):
    parser = StreamParser("thinking", vocabulary=vocabulary, tools=TOOLS)
    *first, last = encode("Hm.</think>🫠")
    parser.feed_ids(first)
    pickled = pickle.dumps(parser)
    assert len(pickled) < 10_000
    script = f"import pickle, sys; print(ascii(pickle.load(sys.stdin.buffer).feed_ids([{last}])))"
    shown = subprocess.check_output([sys.executable, "-c", script], input=pickled, cwd=tmp_path)
    assert shown.decode().strip() == ascii([ContentDelta("🫠")])


def test_a_pickle_finds_its_vocabulary_after_an_equal_one_is_gone():
    parser = StreamParser("chat", vocabulary=Vocabulary([b"kept"], []))
    Vocabulary([b"kept"], [])
    assert pickle.loads(pickle.dumps(parser)).feed_ids([0]) == [ContentDelta("kept")]


def test_a_long_value_in_small_chunks_takes_little_memory():
    parser = StreamParser("chat")
    before, after = CALL.split("ls<")
    parser.feed(before)
    tracemalloc.start()
    for count in range(200_000):
        parser.feed(f"{count % 1000:4}\n")
    events = parser.feed("<" + after) + parser.finish("stop")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(events[-2].arguments) > 1_000_000 > peak / 6


def test_a_live_stream_is_small_and_a_fork_shares_the_tables(vocabulary):
    tracemalloc.start()
    parsers = [StreamParser("thinking", tools=TOOLS, vocabulary=vocabulary) for _ in range(100)]
    for parser in parsers:
        parser.feed("Some prose.\n\n")
    parsers += [parser.fork() for parser in parsers]
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used / len(parsers) < 4096


def test_schemas_are_not_read_unless_needed():
    class Unreadable(dict):
        def get(self, *_):
            raise AssertionError("read")

    tools = [{"function": {"name": "other", "parameters": Unreadable(a=1)}}, *TOOLS]
    assert (
        len(outcome(run(invoke("shell", parameter("command", "ls")), tools=tools))["tool_calls"])
        == 1
    )


@pytest.mark.parametrize("write", [encode_messages, encode_segments])
@pytest.mark.parametrize("mode", ["thinking", "chat"])
@pytest.mark.parametrize(
    "messages",
    [
        *(
            [{**USER, "task": task}]
            for task in ("action", "query", "authority", "domain", "read_url")
        ),
        [USER, {"role": "assistant", "content": "Hello", "task": "title"}],
        [USER, {"role": "assistant", "content": "So", "reasoning_content": "Hm", "wo_eos": True}],
        [
            {"role": "user", "content": "<｜Assistant｜><think>"},
            {"role": "assistant", "wo_eos": True},
        ],
        [USER, {"role": "assistant"}, {"role": "system", "content": "Stop."}],
    ],
)
def test_after_a_prompt_that_asks_for_content(write, mode, messages):
    parser = StreamParser.after(write(messages, mode))
    assert parser.feed("Search") + parser.finish() == [ContentDelta("Search"), Finish("stop")]


@pytest.mark.parametrize("write", [encode_messages, encode_segments])
@pytest.mark.parametrize("mode", ["thinking", "chat"])
@pytest.mark.parametrize(
    ("dialect", "last"),
    [
        ("v3.2", {"role": "tool", "content": "ok"}),
        ("v4", {"role": "tool", "content": "</think>"}),
        ("v4", {"role": "latest_reminder", "content": "```"}),
    ],
)
def test_after_a_result_or_a_reminder(write, mode, dialect, last):
    call = {"function": {"name": "f", "arguments": "{}"}}
    before = {"role": "assistant", "tool_calls": [call]} if last["role"] == "tool" else USER
    parser = StreamParser.after(write([USER, before, last], mode, dialect=dialect), dialect=dialect)
    assert parser.feed("So") == [ReasoningDelta("So") if mode == "thinking" else ContentDelta("So")]


def test_sources():
    async def source():
        for chunk in ("One ", b"two END", "never read"):
            read.append(chunk)
            yield chunk

    async def gather():
        return [
            e async for e in dsv4_stream.aiter_events(StreamParser("chat", stop="END"), source())
        ]

    read = []
    assert merged(asyncio.run(gather())) == [ContentDelta("One two "), Finish("stop")]
    assert len(read) == 2
    assert list(dsv4_stream.iter_events(StreamParser("chat"), ["Hi"], "length"))[-1] == Finish(
        "length"
    )


def test_importing_the_package_imports_only_regex(tmp_path):
    script = "import sys; a = {*sys.modules}; import dsv4_stream; print(*{*sys.modules} - a)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {
        "dsv4_stream",
        "regex",
    }
