"""The halves that the engines' plugins share, with one parser over the whole turn as oracle."""

import json

import pytest
from damage import TOOLS as SLIP_TOOLS
from damage import TURNS, every_slip
from hypothesis import given
from hypothesis import strategies as st
from strategies import any_turns, cuts, tool_lists
from support import (
    EOS,
    TOOLS,
    block,
    case_id,
    cut_at,
    invoke,
    outcome,
    parameter,
    run,
    splits,
    vectors,
)

from dsv4_stream.integrations.halves.answer import AnswerReader, is_plain, read_whole
from dsv4_stream.integrations.halves.reasoning import Splitter, split_whole

LS = block(invoke("shell", parameter("command", "ls")))


def stream(mode, chunks, tools, early_tools, calls="whole"):
    """The reasoning and the parts of the answer, as an engine would get them."""
    splitter, reader = Splitter(mode, early_tools), AnswerReader(tools, calls)
    pieces = [*map(splitter.feed, chunks), splitter.finish(tools, "length")]
    answers = [*(reader.feed(piece.rest) for piece in pieces), reader.finish("length")]
    return "".join(piece.reasoning for piece in pieces), answers, reader


def message(reasoning, answers):
    calls = [call for answer in answers for call in answer.calls]
    assert [call.index for call in calls] == list(range(len(calls)))
    return {
        "reasoning_content": reasoning + "".join(answer.reasoning for answer in answers),
        "content": "".join(answer.content for answer in answers),
        "tool_calls": [{"name": c.name, "arguments": json.loads(c.arguments)} for c in calls],
    }


def check(mode, text, tools, finish, chunkings):
    text = text.removesuffix(EOS)
    expected = outcome(run(text, mode, finish, tools=tools))
    del expected["finish_reason"]
    ending = [EOS] if finish == "stop" else []
    reasoning, rest = split_whole(mode, "".join([text, *ending]), tools, "length")
    assert message(reasoning, [read_whole(rest, tools, "length")]) == expected
    for chunks in chunkings(text):
        assert message(*stream(mode, chunks + ending, tools, tools)[:2]) == expected
        late = message(*stream(mode, chunks + ending, tools, None)[:2])
        if late["reasoning_content"] == expected["reasoning_content"]:
            assert late == expected
        else:  # tools that come only at the end may cost the calls, but make no others
            assert late["tool_calls"] in (expected["tool_calls"], [])


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_fault_vector(case):
    check(case["thinking_mode"], case["text"], case["tools"], case["finish"], splits)


@pytest.mark.parametrize("lead", ["Hm.</think>", ""], ids=["in-content", "in-reasoning"])
def test_one_token_wrong(lead):
    for text in every_slip(TURNS[0], intruders=["</think>", "<think>", "\n", ">"]):
        check("thinking", lead + text, SLIP_TOOLS, "stop", lambda text: [text.splitlines(True)])


@given(any_turns, cuts, tool_lists, st.sampled_from(["stop", "length"]))
def test_two_halves_read_a_turn_as_one_parser_does(turn, cuts, tools, finish):
    mode, text = turn
    check(mode, text.replace(EOS, ""), tools, finish, lambda text: [cut_at(text, cuts)])


@given(any_turns, tool_lists, st.sampled_from(["stop", "length"]))
def test_a_plain_text_is_its_own_content(turn, tools, ending):
    _, text = turn
    if is_plain(text):
        answer = read_whole(text, tools, ending)
        assert (answer.content.rstrip(), answer.calls) == (text.rstrip(), [])


def test_what_is_plain():
    assert is_plain("Use <b> if a < 3.\n")
    assert not any(map(is_plain, [LS, "Hi." + EOS, LS.replace("｜DSML｜", ""), "a</think>b"]))


@given(any_turns, cuts, tool_lists)
def test_live_calls_are_the_whole_ones_and_others_that_are_no_json(turn, cuts, tools):
    mode, text = turn
    chunks = [*cut_at(text, cuts), EOS]
    _, answers, reader = stream(mode, chunks, tools, tools, "live")
    calls = []
    for piece in (piece for answer in answers for piece in answer.calls):
        if piece.name is not None:
            calls.append({"name": piece.name, "arguments": ""})
        calls[piece.index]["arguments"] += piece.arguments
    for index in reader.aborted:
        with pytest.raises(json.JSONDecodeError):
            json.loads(calls[index]["arguments"])
    ended = [
        {**call, "arguments": json.loads(call["arguments"])}
        for index, call in enumerate(calls)
        if index not in reader.aborted
    ]
    assert ended == message(*stream(mode, chunks, tools, tools)[:2])["tool_calls"]


@pytest.mark.parametrize("lead", ["<think>", "<｜Assistant｜><think>", "</think><think>"])
@pytest.mark.parametrize("rest", [LS, LS + "\nNo.</think>Hi.", "Hm.</think>" + LS, ""])
@pytest.mark.parametrize("finish", ["stop", "length"])
@pytest.mark.parametrize("mode", ["chat", "thinking"])
def test_a_think_tag_of_the_models_own(mode, lead, rest, finish):
    check(mode, lead + rest, TOOLS, finish, splits)


def test_eos_in_a_value_is_data_only_if_more_follows():
    before, after = LS.split(">ls")
    for more, calls in (([after, EOS], [{"command": "ls" + EOS}]), ([], [])):
        reply = message(*stream("chat", [before + ">ls", EOS, *more], TOOLS, TOOLS)[:2])
        assert [call["arguments"] for call in reply["tool_calls"]] == calls
