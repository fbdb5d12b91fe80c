"""`MessageWriter`: the stream, the whole message, keep-alives and errors."""

import json

import deepseek_recipe as recipe
import pytest
from anthropic.types import ErrorResponse
from hypothesis import given
from hypothesis import strategies as st
from messages_support import (
    MESSAGES_TOOLS,
    checked_events,
    closed_blocks,
    message_outcome,
    read_with_sdk,
)
from strategies import any_turns, cuts, endings, tool_lists
from support import block, case_id, cut_at, invoke, outcome, parameter, run, vectors

from dsv4_stream import ToolCallAbort
from dsv4_stream.messages import MessagesRequest, MessageWriter, error_body
from dsv4_stream.serving.replies.usage import Usage

LS = invoke("shell", parameter("command", "ls"), parameter("timeout", "5", "false"))
USER = {"role": "user", "content": "Hi"}
each_way = pytest.mark.parametrize("whole_calls", [True, False], ids=["whole calls", "live"])


def kept_by_claude_code(stream):
    events = checked_events(stream)
    return {**events[0]["message"], **events[-2]["delta"], "content": closed_blocks(events)}


def as_history(message):
    body = {"tools": MESSAGES_TOOLS, "thinking": {"type": "adaptive"}}
    return MessagesRequest.parse({**body, "messages": [USER, message, USER]}).prompt


def without_ids(message):
    return [{**block, "id": None, "signature": None} for block in message["content"]]


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_fault_vectors(case):
    options = {"tools": case["tools"], "dialect": case["dialect"]}
    events = run(list(case["text"]), case["thinking_mode"], case["finish"], **options)
    whole = MessageWriter("m").message(events)
    streamed = read_with_sdk(MessageWriter("m").sse(events))
    live = kept_by_claude_code(MessageWriter("m", whole_calls=False).sse(events))
    for message in (whole, streamed, live):
        assert message_outcome(message) == outcome(events)
        assert without_ids(message) == without_ids(whole)


@given(any_turns, tool_lists, endings, cuts, st.booleans())
def test_keep_alives_add_nothing_in_any_state(turn, tools, ending, places, whole_calls):
    mode, text = turn
    events = run(cut_at(text, places), mode, ending, tools=tools)
    writer = MessageWriter("m", thinking=mode == "thinking", whole_calls=whole_calls)
    stream = b""
    for event in events:
        keep_alive = writer.keep_alive()
        assert checked_events(keep_alive)[-1]["type"] == "content_block_delta"
        stream += keep_alive + writer.sse([event])
    assert writer.keep_alive() == b""
    kept = read_with_sdk(stream) if whole_calls else kept_by_claude_code(stream)
    assert message_outcome(kept) == outcome(events)
    assert as_history(kept) == as_history(MessageWriter("m").message(events))


@pytest.mark.parametrize("thinking", ["adaptive", "disabled"])
def test_an_early_keep_alive_opens_the_block_that_comes_first(thinking):
    request = MessagesRequest.parse({"messages": [USER], "thinking": {"type": thinking}})
    parser, writer = request.parser(), request.writer()
    stream = writer.keep_alive() + writer.sse(parser.feed("Words") + parser.finish("length"))
    assert len(read_with_sdk(stream)["content"]) == 1


@each_way
def test_a_call_cut_anywhere_is_never_closed(whole_calls):
    text = block(LS)
    for end in range(text.index("</｜DSML｜invoke")):
        events = run(text[:end], finish="length")
        writer = MessageWriter("m", whole_calls=whole_calls)
        chunks = writer.chunks(events)
        assert "tool_use" not in [kept["type"] for kept in closed_blocks(chunks)]
        sent = "".join(chunk.get("delta", {}).get("partial_json", "") for chunk in chunks)
        assert bool(sent) == (not whole_calls and ToolCallAbort(0) in events)
        assert not sent.endswith("}")


@each_way
def test_an_error_closes_only_a_call_that_ended(whole_calls):
    events = run(["Hm.</think>", *block(LS, LS)], "thinking")
    for count in range(len(events)):
        writer = MessageWriter("m", whole_calls=whole_calls)
        sent = checked_events(writer.sse(events[:count]) + writer.error(502, "broken", "It broke"))
        assert sent[-1] == error_body(502, "broken", "It broke")
        calls = [kept for kept in closed_blocks(sent) if kept["type"] == "tool_use"]
        assert len(calls) == len(outcome([*events[:count], events[-1]])["tool_calls"])


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, "invalid_request_error"),
        (401, "authentication_error"),
        (404, "not_found_error"),
        (413, "invalid_request_error"),
        (429, "rate_limit_error"),
        (502, "api_error"),
        (503, "overloaded_error"),
        (504, "timeout_error"),
    ],
)
def test_an_error_has_the_type_of_its_status(status, kind):
    error = ErrorResponse.model_validate(error_body(status, "why", "Words"), strict=True).error
    assert (error.type, error.message, error.code) == (kind, "Words", "why")


def outline(events):
    """The events without their ids and counts, and with runs of deltas as one."""
    steps = []
    for event in events:
        inner = event.get("delta") or event.get("content_block") or {}
        step = (event["type"], event.get("index"), inner.get("type"), inner.get("stop_reason"))
        if step not in steps[-1:]:
            steps.append(step)
    return steps


@each_way
@pytest.mark.parametrize("reasoning", ["", "Let me see.</think>"])
@pytest.mark.parametrize(
    ("answer", "ending"),
    [("Yes.", "stop"), ("Ye", "length"), (block(LS), "stop"), ("On it." + block(LS, LS), "stop")],
    ids=["text", "cut", "call", "text and calls"],
)
def test_the_order_of_events_is_that_of_deepseek_recipe(reasoning, answer, ending, whole_calls):
    body = {
        "model": "DeepSeek-V4-Pro",
        "max_tokens": 2000,
        "stream": True,
        "messages": [USER],
        "tools": MESSAGES_TOOLS,
        "thinking": {"type": "adaptive" if reasoning else "disabled"},
    }
    converted = recipe.MessagesRequest(body).convert(recipe.ConversionOptions())
    generator = recipe.MessagesRequest.chunk_generator(converted, "id", "m")
    processor = recipe.StreamProcessor(generator, converted.parsing_options, None)
    reason = getattr(recipe.InferenceFinishReason, ending.title())
    chunk = recipe.InferenceChunk
    pushed = [chunk.ready(), chunk.text(reasoning + answer), chunk.finish(reason)]
    theirs = [event for each in pushed for event in processor.push(each)] + processor.finish()
    request = MessagesRequest.parse(body)
    parser, writer = request.parser(), request.writer(whole_calls=whole_calls)
    ours = writer.chunks(parser.feed(reasoning + answer) + parser.finish(ending))
    assert outline(ours) == outline(json.loads(event.to_json()) for event in theirs)


def test_the_stop_sequence_is_named():
    request = MessagesRequest.parse({"messages": [USER], "stop_sequences": ["END", "FIN"]})
    parser = request.parser()
    events = parser.feed("a FIN b") + parser.finish()
    for message in (request.writer().message(events), read_with_sdk(request.writer().sse(events))):
        assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "FIN")
        assert message["content"][0]["text"] == "a "


@pytest.mark.parametrize(
    "usage",
    [
        Usage(prompt_tokens=100, completion_tokens=9, reasoning_tokens=4, cached_tokens=64),
        {
            "prompt_tokens": 100,
            "completion_tokens": 9,
            "prompt_tokens_details": {"cached_tokens": 64},
            "completion_tokens_details": {"reasoning_tokens": 4},
        },
    ],
)
def test_input_tokens_exclude_the_cached_ones(usage):
    streaming, whole = MessageWriter("m"), MessageWriter("m")
    start = streaming.sse([])
    streaming.usage = whole.usage = usage
    events = run("Yes.")
    for message in (read_with_sdk(start + streaming.sse(events)), whole.completion(events)):
        assert message["usage"] == {
            "input_tokens": 36,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 64,
            "output_tokens": 9,
            "output_tokens_details": {"thinking_tokens": 4},
            **dict.fromkeys(["cache_creation", "inference_geo", "server_tool_use", "service_tier"]),
        }


def test_calls_have_ids_of_their_own():
    events = run(block(LS, LS))
    messages = [MessageWriter("m").message(events), read_with_sdk(MessageWriter("m").sse(events))]
    assert len({use["id"] for message in messages for use in message["content"]}) == 4


def test_a_number_beyond_a_float_leaves_the_message_json():
    message = MessageWriter("m").message(run(block(invoke("f", parameter("x", "1e999", "false")))))
    assert '"input": {"x": "1e999"}' in json.dumps(message, allow_nan=False)
