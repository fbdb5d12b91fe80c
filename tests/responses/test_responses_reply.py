"""Events to a Responses stream and to a whole response, as the `openai` SDK reads them."""

import json
from itertools import groupby

import deepseek_recipe as recipe
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from responses_support import (
    FUNCTIONS,
    PATCH,
    SEARCH,
    TEAM,
    check,
    outcome_of,
    sdk_response,
    without_ids,
)
from strategies import any_turns, endings, good_turns
from support import EOS, TOOLS, block, case_id, dsml, invoke, outcome, parameter, run, vectors

from dsv4_stream import ContentDelta, Finish, ToolCallAbort, ToolCallEnd, ToolCallStart
from dsv4_stream.responses import ResponsesRequest, ResponseWriter
from dsv4_stream.serving.replies.frames import read_frames
from dsv4_stream.serving.replies.usage import Usage

LS = invoke("shell", parameter("command", "ls"))
TURN = "Hm.</think>Looking." + block(LS, invoke("finish"))


def answer(text, dialect="v4", finish="stop", **body):
    request = ResponsesRequest.parse({"input": "Go.", "tools": FUNCTIONS, **body}, dialect)
    parser = request.parser()
    return request, [event for each in text for event in parser.feed(each)] + parser.finish(finish)


def assert_every_form_agrees(events, expected):
    whole = ResponseWriter("m").response(events)
    assert outcome_of(whole) == expected
    for options in ({}, {"whole_calls": False}, {"as_summary": True}):
        writer = ResponseWriter("m", **options)
        stream = check([chunk for event in events for chunk in writer.chunks([event])])
        assert outcome_of(sdk_response(stream)) == expected
        if not options:
            assert without_ids(stream[-1]["response"]["output"]) == without_ids(whole["output"])


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_fault_vectors(case):
    options = {"dialect": case["dialect"], "tools": case["tools"]}
    events = run(list(case["text"]), case["thinking_mode"], case["finish"], **options)
    assert_every_form_agrees(events, outcome(events))


@settings(max_examples=settings.default.max_examples // 3)
@given(any_turns, endings)
def test_any_turn(turn, ending):
    events = run(turn[1], turn[0], ending, tools=TOOLS)
    assert_every_form_agrees(events, outcome(events))


def order(stream):
    """Each step once, since how a text is cut into deltas is free."""
    steps = [
        (each["type"], each.get("output_index"), *map(each.get("item", {}).get, ("type", "phase")))
        for each in stream
    ]
    return [step for step, _ in groupby(steps)]


@given(good_turns(), st.booleans(), st.sampled_from(["stop", "length"]))
def test_events_come_in_the_order_of_deepseek_recipe(turn, whole_calls, finish):
    mode, message, text = turn
    assume(not message["content"].isspace())  # recipe's parser drops some of that
    text = text.removesuffix(EOS)
    effort = {"effort": "none" if mode == "chat" else "high"}
    body = {"model": "DeepSeek-V4-Pro", "input": "Go.", "tools": FUNCTIONS, "reasoning": effort}
    converted = recipe.ResponsesRequest(body).convert(recipe.ConversionOptions())
    generator = recipe.ResponsesRequest.chunk_generator(converted, "id", "m")
    peer = recipe.StreamProcessor(generator, converted.parsing_options, None)
    request, events = answer(text, finish=finish, **body)
    reasons, chunk = recipe.InferenceFinishReason, recipe.InferenceChunk
    ending = chunk.finish(reasons.Length if events[-1].reason == "length" else reasons.Stop)
    theirs = [e for step in (chunk.ready(), chunk.text(text), ending) for e in peer.push(step)]
    theirs = [json.loads(each.to_json()) for each in theirs + peer.finish()]
    assert order(request.writer(whole_calls=whole_calls).chunks(events)) == order(theirs)


@pytest.mark.parametrize("whole_calls", [True, False])
@pytest.mark.parametrize(("dialect", "spawn"), [("v4", "team__spawn"), ("v4.1", "team::spawn")])
def test_a_call_gets_the_type_and_name_that_the_client_expects(dialect, spawn, whole_calls):
    text = block(
        invoke("apply_patch", parameter("input", '+ "é"\n')),
        invoke(spawn, parameter("task", "x")),
        invoke("tool_search", parameter("query", "mail"), parameter("limit", "1e999", "false")),
    )
    request, events = answer("</think>" + text, dialect, tools=[PATCH, TEAM, SEARCH])
    output = sdk_response(check(request.writer(whole_calls=whole_calls).chunks(events)))["output"]
    assert without_ids(output) == [
        {"type": kind, "status": "completed", **fields}
        for kind, fields in {
            "custom_tool_call": {"name": "apply_patch", "input": '+ "é"\n'},
            "function_call": {"name": "spawn", "namespace": "team", "arguments": '{"task": "x"}'},
            "tool_search_call": {
                "execution": "client",
                "arguments": {"query": "mail", "limit": "1e999"},
            },
        }.items()
    ]
    assert len({item["call_id"] for item in output}) == 3


@pytest.mark.parametrize("name", ["apply_patch", "tool_search"])
def test_a_cut_call_whose_input_is_not_json_text_is_never_shown(name):
    text = dsml(f'</think>\n\n<§tool_calls>\n<§invoke name="{name}">\n') + parameter("input", "x")
    request, events = answer(text[:-14], finish="length", tools=[PATCH, SEARCH])
    assert ToolCallAbort(0) in events
    stream = check(request.writer(whole_calls=False).chunks(events))
    assert [each["type"] for each in stream[2:]] == ["response.incomplete"]


def test_a_live_call_may_be_aborted_and_given_again():
    events = [ToolCallStart(0, "f"), ToolCallAbort(0), ToolCallStart(1, "f")]
    events += [ToolCallEnd(1, "f", "{}"), Finish("tool_calls")]
    stream = check(ResponseWriter("m", whole_calls=False).chunks(events))
    cut, whole = [each["item"] for each in stream if each["type"] == "response.output_item.done"]
    assert (cut["status"], cut["arguments"]) == ("incomplete", "{")
    assert cut["call_id"] != whole["call_id"]
    assert sdk_response(stream)["output"] == [whole]


@pytest.mark.parametrize(
    ("summary", "field"), [("auto", "summary"), ("none", "content"), (None, "content")]
)
def test_reasoning_goes_where_the_client_looks_for_it(summary, field):
    request, events = answer("Hm.</think>", reasoning={"summary": summary})
    (item,) = request.writer().response(events)["output"]
    assert item[field][0]["text"] == "Hm."


@pytest.mark.parametrize("whole_calls", [True, False])
def test_a_keep_alive_fits_anywhere(whole_calls):
    request, events = answer(TURN)
    writer = request.writer(whole_calls=whole_calls)
    frames = b""
    for event in events:
        beat = writer.keep_alive()
        assert read_frames(beat)[-1]["type"] == "response.in_progress"
        frames += beat + writer.sse([event])
    assert outcome_of(sdk_response(check(read_frames(frames)))) == outcome(events)
    assert writer.keep_alive() == writer.error(500, "late", "Too late.") == b""


@pytest.mark.parametrize("whole_calls", [True, False])
def test_a_failure_fits_anywhere_and_closes_nothing(whole_calls):
    request, events = answer(TURN)
    for end in range(len(events)):
        writer = request.writer(whole_calls=whole_calls)
        before = writer.chunks(events[:end]) if end else []
        stream = check(before + read_frames(writer.error(502, "backend_error", "It broke.")))
        assert [each["type"] for each in stream[len(before) or 2 :]] == ["response.failed"]
        failed = stream[-1]["response"]
        assert failed["error"] == {"code": "server_error", "message": "It broke."}
        ended = sum(isinstance(event, ToolCallEnd) for event in events[:end])
        assert sum(item["type"] == "function_call" for item in failed["output"]) == ended


@pytest.mark.parametrize(
    ("status", "code", "sent"),
    [
        (400, "context_length_exceeded", "context_length_exceeded"),
        (400, "invalid_request", "invalid_prompt"),
        (429, "busy", "rate_limit_exceeded"),
        (504, "backend_timeout", "server_error"),
    ],
)
def test_a_failure_has_a_code_that_codex_acts_on(status, code, sent):
    last = read_frames(ResponseWriter("m").error(status, code, "No."))[-1]
    assert last["response"]["error"]["code"] == sent


ENGINE_USAGE = {
    "prompt_tokens": 9,
    "completion_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 8},
    "completion_tokens_details": {"reasoning_tokens": 2},
}


@pytest.mark.parametrize("usage", [ENGINE_USAGE, Usage(9, 5, 2, 8)])
def test_usage(usage):
    writer = ResponseWriter("m")
    writer.usage = usage
    assert check(writer.chunks([Finish("stop")]))[-1]["response"]["usage"] == {
        "input_tokens": 9,
        "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 0},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 14,
    }


def test_the_response_repeats_the_settings():
    settings = {
        "model": "any",
        "instructions": "Be brief.",
        "metadata": {"run": "7"},
        "tool_choice": {"type": "custom", "name": "apply_patch"},
        "tools": [PATCH, TEAM, SEARCH],
        "parallel_tool_calls": False,
        "max_output_tokens": 50,
        "temperature": 0.5,
    }
    request, events = answer("", **settings)
    last = check(request.writer(id="resp_1", created=5).chunks(events))[-1]["response"]
    assert last.items() >= {**settings, "id": "resp_1", "created_at": 5, "store": False}.items()


def test_frames_are_named_and_hold_text_only_as_ascii_json():
    text = 'a\u2028\x85\ud83d"\n\nevent: x\ndata: {}'
    frames = ResponseWriter(text).sse([ContentDelta(text), Finish("stop")])
    for frame in frames.decode("ascii").removesuffix("\n\n").split("\n\n"):
        name, data = frame.splitlines()
        assert name == "event: " + json.loads(data.removeprefix("data: "))["type"]
    assert outcome_of(read_frames(frames)[-1]["response"])["content"] == text


def test_events_are_numbered_on_through_long_items():
    request, events = answer("r" * 250 + "</think>" + "c" * 1000)
    writer = request.writer()
    frames = b"".join(writer.sse([event]) for event in events[:150]) + writer.keep_alive()
    stream = check(read_frames(frames + writer.sse(events[150:])))
    assert len(stream) > 1250


def test_a_whole_response_needs_the_whole_turn():
    with pytest.raises(ValueError, match="whole turn"):
        ResponseWriter("m").completion([ContentDelta("Hi")])
