"""Each writer, when the parser has several calls open and ends them all at last."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from messages_support import checked_events, closed_blocks, read_with_sdk
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from responses_support import check, outcome_of, sdk_response

from dsv4_stream import (
    ContentDelta,
    Finish,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.chat import ChunkWriter
from dsv4_stream.messages import MessageWriter
from dsv4_stream.responses import ResponseWriter


def opened(index):
    return [
        ToolCallStart(index, f"f{index}"),
        ParameterStart(index, "text", True),
        ParameterDelta(index, f'"{index}'),
        ParameterEnd(index, "text", f'"\\"{index}"'),
        ParameterStart(index, "n", False),
        ParameterEnd(index, "n", "1"),
    ]


def arguments(index):
    return {"text": f'"{index}', "n": 1}


def ended(index):
    return ToolCallEnd(index, f"f{index}", json.dumps(arguments(index)))


@st.composite
def turns(draw):
    """The events, and the calls that stand. An abort may come at any time after its call."""
    events, standing = [ContentDelta("So.")], []
    for index in range(draw(st.integers(1, 4))):
        events += opened(index)
        standing.append(index)
        for aborted in draw(st.lists(st.sampled_from(standing), unique=True, max_size=2)):
            events.append(ToolCallAbort(aborted))
            standing.remove(aborted)
        events += draw(st.sampled_from([[], [], [], [ContentDelta("And.")]]))
    events += [*map(ended, standing), Finish("tool_calls" if standing else "stop")]
    return events, [(f"f{index}", arguments(index)) for index in standing]


def gathered_by_chat_sdk(chunks):
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.construct(**chunk))
    return state.get_final_completion().choices[0].message.tool_calls or []


def chat_calls(events, **options):
    chunks = ChunkWriter("m", **options).chunks(events)
    indexes = [
        call["index"] for c in chunks for call in c["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert indexes == sorted(indexes), "the SDK takes a new index for the end of a call"
    functions = [call.function for call in gathered_by_chat_sdk(chunks)]
    assert options or all(each.arguments.endswith("}") for each in functions)
    return [(f.name, json.loads(f.arguments)) for f in functions if f.arguments.endswith("}")]


def messages_calls(events, **options):
    stream = MessageWriter("m", **options).sse(events)
    read_with_sdk(stream)
    blocks = closed_blocks(checked_events(stream))
    return [(each["name"], each["input"]) for each in blocks if each["type"] == "tool_use"]


def responses_calls(events, **options):
    response = sdk_response(check(ResponseWriter("m", **options).chunks(events)))
    return [(call["name"], call["arguments"]) for call in outcome_of(response)["tool_calls"]]


@pytest.mark.parametrize("options", [{}, {"whole_calls": False}], ids=["default", "live"])
@pytest.mark.parametrize("calls", [chat_calls, messages_calls, responses_calls])
@given(turns())
def test_the_calls_that_ended_arrive_in_order_and_no_other_is_valid(calls, options, turn):
    events, expected = turn
    assert calls(events, **options) == expected


@pytest.mark.parametrize("writer", [ChunkWriter, MessageWriter, ResponseWriter])
def test_only_the_first_open_call_is_streamed(writer):
    live = writer("m", whole_calls=False)
    assert b'"f0"' in live.sse(opened(0))
    assert live.sse(opened(1)) == b""
    assert b'"f1"' in live.sse([ended(0), ended(1)])
    assert b'"f0"' not in writer("m").sse(opened(0))
