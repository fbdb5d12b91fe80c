"""The laws of the parser, as properties. `docs/events.md` states them."""

import copy
import json
import pickle
import re
import sys
import tracemalloc

import pytest
from awkward import AWKWARD
from fragments import FRAGMENTS
from hypothesis import example, given, settings
from hypothesis import strategies as st
from laws import check_events, check_no_other_call, check_nothing_is_lost
from strategies import (
    any_turns,
    cuts,
    dialects,
    endings,
    good_turns,
    plain_text,
    prose,
    tool_lists,
)
from support import (
    DSML,
    EOS,
    TOOLS,
    block,
    cut_at,
    dsml,
    fault_kinds,
    invoke,
    merged,
    parameter,
    run,
)

import dsv4_stream
from dsv4_stream import (
    ContentDelta,
    FormatError,
    Limits,
    ParameterDelta,
    StreamParser,
    ToolCallEnd,
    collect,
)

limits = st.sampled_from([Limits(), Limits(), Limits(tag=20), Limits(tag=48, depth=1, turn=150)])
stops = st.sampled_from([(), (), ("word",), ("\n\n", "o", "wor"), ("<", ".3")])


def result(chunks, *args, **options):
    try:
        return repr(merged(run(chunks, *args, **options)))
    except FormatError as error:
        return error.kind, error.offset


@given(any_turns, cuts, tool_lists, endings, st.sampled_from([False, False, True]), stops, limits)
def test_splits_do_not_matter(turn, cuts, tools, ending, strict, stop, limits):
    mode, text = turn
    options = {"tools": tools, "strict": strict, "stop": stop, "limits": limits}
    whole = result(text, mode, ending, **options)
    assert result(cut_at(text, cuts), mode, ending, **options) == whole
    assert result(list(text), mode, ending, **options) == whole


@given(st.data(), dialects, cuts, tool_lists, st.booleans())
def test_round_trip(data, dialect, cuts, tools, has_eos):
    mode, message, text = data.draw(good_turns(dialect))
    assert collect(run(text, mode, dialect=dialect, strict=True), dialect) == message
    if re.search("```|~~~", message["content"]):
        tools = None  # in an open fence, a call that the tools do not vouch for is a quotation
    chunks = cut_at(text if has_eos else text.removesuffix(EOS), cuts)
    events = run(chunks, mode, dialect=dialect, tools=tools)
    assert collect(events, dialect) == message
    assert fault_kinds(events) == []


@given(any_turns, tool_lists, endings)
def test_nothing_is_lost_unreported(turn, tools, ending):
    mode, text = turn
    events = run(text, mode, ending, tools=tools)
    check_nothing_is_lost(text, events)


@given(any_turns, tool_lists, endings)
def test_a_turn_without_faults_is_whole_in_its_events(turn, tools, ending):
    mode, text = turn
    events = run(text, mode, ending, tools=tools)
    message = collect(events)
    if not fault_kinds(events) and not message["tool_calls"]:
        shown = (
            message["reasoning_content"] + "</think>" * (mode == "thinking") + message["content"]
        )
        assert shown == text.split(EOS)[0] or text.startswith(shown + EOS) or shown == text


@given(any_turns, tool_lists, endings, st.data())
def test_calls_are_safe(turn, tools, ending, data):
    mode, text = turn
    events = run(text, mode, ending, tools=tools)
    check_events(events)
    cut = run(text[: data.draw(st.integers(0, len(text)))], mode, "length", tools=tools)
    check_events(cut)


@given(st.data(), tool_lists, st.sampled_from(["length", None]))
def test_a_turn_that_is_cut_has_no_other_call(data, tools, ending):
    mode, _, text = data.draw(good_turns())
    whole = run(text, mode, tools=tools)
    for end in range(len(text)):
        check_no_other_call(run(text[:end], mode, ending, tools=tools), whole)


# Up to two line breaks, then what may begin a tag. In a line's first, the marker may be anything.
MAY_BE_HELD = re.compile(r"(\r?\n){0,2}(\r|</? ?[^<>\r\n]*|(?<=\n)<\n?.{0,48})?")


@given(st.lists(prose, max_size=8), st.booleans())
def test_text_is_released_promptly(chunks, in_value):
    parser = StreamParser("chat", tools=TOOLS)
    if in_value:
        parser.feed(
            dsml('\n\n<§tool_calls>\n<§invoke name="shell">\n<§parameter name="a" string="true">')
        )
    fed = shown = ""
    for chunk in [*chunks, "\n!"]:
        fed += chunk
        events = parser.feed(chunk)
        assert all(
            type(event) is (ParameterDelta if in_value else ContentDelta) for event in events
        )
        shown += "".join(event.text for event in events)
        held = fed.removeprefix(shown)
        assert MAY_BE_HELD.fullmatch(held)
        assert not re.match("< ?b", held)
    assert shown == fed


@given(any_turns, tool_lists)
def test_whatever_is_held_outside_a_call_is_released_by_plain_text(turn, tools):
    mode, text = turn
    parser = StreamParser(mode, tools=tools)
    parser.feed(text + "\n</§parameter>".replace("§", DSML) * 30 + "\nPlain words go on." * 9)
    if parser.state in ("thinking", "content"):
        assert [event.text for event in parser.feed("more")] == ["more"]
    assert parser.state not in ("draft", "after_draft")


def steps(text, mode):
    """The calls that a parse makes, and the characters that they go through or return.

    Unlike time, this is the same on every run. The benchmarks time the same inputs.
    """
    count = 0

    def tally(_frame, event, result):
        nonlocal count
        is_whole_scan = event == "c_call" and not re.search(
            "find|with|index|count", result.__name__
        )
        handled = result.__self__ if is_whole_scan else result
        count += 8 + (len(handled) if type(handled) is str else 0)

    chunks = re.findall("(?s).{1,7}", text)
    sys.setprofile(tally)
    try:
        run(chunks, mode, tools=TOOLS)
    finally:
        sys.setprofile(None)
    return count


counts_calls = pytest.mark.skipif(dsv4_stream.COMPILED, reason="compiled calls cannot be counted")


@counts_calls
@settings(max_examples=settings().max_examples // 8)
@given(any_turns, st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=7).map("".join))
def test_work_is_linear(turn, unit):
    mode, start = turn
    start = start[: len(start) * 2 // 3]
    count = 4 + 1200 // len(unit)  # past the longest tag, up to which what is held is copied
    assert steps(start + unit * 5 * count + "x", mode) < 7.5 * steps(
        start + unit * count + "x", mode
    )


@counts_calls
@pytest.mark.parametrize("name", AWKWARD)
def test_work_is_linear_on_awkward_input(name):
    assert steps(AWKWARD[name](320), "chat") < 4.6 * steps(AWKWARD[name](80), "chat")


@given(st.text(st.characters(max_codepoint=200) | st.sampled_from("漢🙂\ud83d\ude42"), max_size=9))
def test_a_long_value_is_escaped_as_json_does(text):
    value = text.replace("<", "").replace("§", "") * 2000
    (call,) = collect(run(block(invoke("f", parameter("a", value)))))["tool_calls"]
    assert call["function"]["arguments"] == json.dumps({"a": value}, ensure_ascii=False)


def test_memory_is_flat_over_a_million_tokens_of_prose():
    tokens = [" Some", " words", ",", " `", "code", "`", " <", "b", ">", " and", " more", ".\n\n"]
    tokens += [" word"] * 88
    parser = StreamParser("thinking", tools=TOOLS)
    tracemalloc.start()
    for _ in range(10_000):
        for token in tokens:
            parser.feed(token)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20_000


@given(any_turns, cuts, tool_lists, endings, stops)
@example(("chat", "\n```\n<｜DSML｜\n```\ntool"), [], None, "stop", ())
def test_the_shortcut_changes_nothing(turn, cuts, tools, ending, stop):
    mode, text = turn
    quick = StreamParser(mode, tools=tools, stop=stop)
    full = StreamParser(mode, tools=tools, stop=stop, limits=Limits(turn=10**9))  # counts each feed
    for chunk in cut_at(text, cuts + list(range(0, len(text), 4))):
        assert merged(quick.feed(chunk)) == merged(full.feed(chunk))
    assert quick.finish(ending) == full.finish(ending)


@given(any_turns, cuts, tool_lists)
def test_bytes_equal_text(turn, cuts, tools):
    mode, text = turn
    parser = StreamParser(mode, tools=tools)
    events = [e for chunk in cut_at(text.encode(), cuts) for e in parser.feed_bytes(chunk)]
    assert merged(events + parser.finish("stop")) == merged(run(text, mode, tools=tools))


@pytest.mark.parametrize(
    "duplicate",
    [StreamParser.fork, copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))],
)
@given(turn=any_turns, cut=st.integers(0, 300), other=any_turns, tools=tool_lists, stop=stops)
def test_a_copy_changes_nothing_and_shares_nothing(duplicate, turn, cut, other, tools, stop):
    mode, text = turn
    expected = merged(run(text, mode, tools=tools, stop=stop))
    original = StreamParser(mode, tools=tools, stop=stop)
    before = original.feed(text[:cut])
    twin, spoilt = duplicate(original), duplicate(original)
    spoilt.feed(other[1])
    spoilt.finish()
    for parser in (twin, original):
        assert merged(before + parser.feed(text[cut:]) + parser.finish("stop")) == expected


@given(st.data(), dialects, tool_lists)
def test_going_on_from_a_prefix_agrees_with_the_whole(data, dialect, tools):
    mode, _, text = data.draw(good_turns(dialect))
    cut = data.draw(st.integers(0, len(text) - 1))
    prompt = dsv4_stream.encode_messages([{"role": "user", "content": "?"}], mode, dialect=dialect)
    parser = StreamParser.after(prompt + text[:cut], dialect=dialect, tools=tools)
    rest = collect(parser.feed(text[cut:]) + parser.finish("stop"))
    whole = collect(run(text, mode, dialect=dialect, tools=tools))
    assert rest["tool_calls"] == whole["tool_calls"]
    assert rest["reasoning_content"] == whole["reasoning_content"][cut:]
    content_start = len(whole["reasoning_content"] + "</think>") if mode == "thinking" else 0
    assert rest["content"] == whole["content"][max(0, cut - content_start) :]


@given(st.lists(st.sampled_from(FRAGMENTS) | plain_text, max_size=12).map("".join), cuts)
def test_a_file_about_dsml_is_written_byte_for_byte(text, cuts):
    example = block(invoke("shell", parameter("command", "rm -r build")))
    # Only a parameter tag without its partner, or a last `</`, makes the end of a value unclear.
    more = re.sub("param|name|string|true|false", "", dsml(text))
    content = f"See {example}\nAnd more:\n{more} The end"
    turn = block(invoke("write_file", parameter("path", "a.md"), parameter("content", content)))
    events = run(cut_at(turn, cuts), tools=TOOLS)
    assert "".join(e.text for e in events if isinstance(e, ParameterDelta)) == "a.md" + content
    assert [e.name for e in events if isinstance(e, ToolCallEnd)] == ["write_file"]
    assert fault_kinds(events) == []
