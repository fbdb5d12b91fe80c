"""A request's turn, from what an engine samples to SSE bytes, beside deepseek-recipe's.

Neither side's set-up from the request is timed. recipe streams arguments, so our side does too.
The side "whole calls" is the writers' default, which has less to write but keeps its second tries.
"""

import json
from functools import cache, partial

import pytest
import recipe
import workloads
from support import TOOLS, tokenizer_path

from dsv4_stream import PromptTokenizer
from dsv4_stream.chat import ChatRequest
from dsv4_stream.messages import MessagesRequest
from dsv4_stream.responses import ResponsesRequest

REQUESTS = {"Chat": ChatRequest, "Messages": MessagesRequest, "Responses": ResponsesRequest}
SOURCES = ("ids", "text")
TEXT_KEYS = {"reasoning_content", "content", "thinking", "text", "arguments", "partial_json"}


@cache
def tokenizer():
    return PromptTokenizer(tokenizer_path())


@cache
def pieces_of(name, source, size):
    completion = workloads.completion(name)
    starts = range(0, len(completion.ids), size)
    if source == "ids":
        return [completion.ids[start : start + size] for start in starts]
    return ["".join(completion.tokens[start : start + size]) for start in starts]


def begin(protocol, source, whole_calls):
    request = REQUESTS[protocol].parse(recipe.request_body(protocol, TOOLS))
    turn = request.turn(tokenizer() if source == "ids" else None)
    return turn, turn.writer(whole_calls=whole_calls)


def write_from_ids(begun, pieces, send):
    turn, writer = begun
    for completion in turn:
        for ids in pieces:
            send(writer.sse(completion.feed_ids(ids)))
            if completion.done:
                break
        send(writer.sse(completion.finish("stop")))


def write_from_text(begun, pieces, send):
    turn, writer = begun
    for completion in turn:
        for text in pieces:
            send(writer.sse(completion.feed(text)))
            if completion.done:
                break
        send(writer.sse(completion.finish("stop")))


def set_up(side, protocol, source):
    """How to make what writes one reply, and how to write with it."""
    if side == "recipe":
        make = partial(recipe.protocol_processor, protocol, TOOLS, source == "ids")
        return make, partial(recipe.write_sse, protocol)
    make = partial(begin, protocol, source, side == "whole calls")
    return make, write_from_ids if source == "ids" else write_from_text


def texts_in(delta):
    if isinstance(delta, str):
        return [delta]
    calls = [call["function"] for call in delta.get("tool_calls") or []]
    return [part[key] or "" for part in [delta, *calls] for key in part if key in TEXT_KEYS]


def streamed_text(side, protocol, source, pieces):
    """All that the deltas of a reply carry."""
    make, write = set_up(side, protocol, source)
    frames = []
    write(make(), pieces, frames.append)
    lines = b"".join(frames).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    deltas = [each.get("delta", "") for event in events for each in event.get("choices", [event])]
    return "".join(text for delta in deltas for text in texts_in(delta))


@pytest.mark.parametrize("name", workloads.TIMED)
@pytest.mark.parametrize("protocol", REQUESTS)
@pytest.mark.parametrize("source", SOURCES)
def test_both_sides_stream_the_same(source, protocol, name):
    pieces = pieces_of(name, source, 4)
    theirs = streamed_text("recipe", protocol, source, pieces)
    assert len(theirs) > 50
    for side in ("dsv4_stream", "whole calls"):
        assert streamed_text(side, protocol, source, pieces) == theirs


TIMINGS = [
    pytest.param(source, protocol, size, name, side, id=f"{source}-{protocol}-{how}-{name}-{side}")
    for source in SOURCES
    for protocol in REQUESTS
    for how, size in (("ones", 1), ("fours", 4))
    for name in workloads.TIMED
    for side in ("dsv4_stream", "recipe", "whole calls")
    if side != "whole calls" or (source, size) == ("ids", 1)
]


@pytest.mark.parametrize(("source", "protocol", "size", "name", "side"), TIMINGS)
def test_turn(measure, source, protocol, size, name, side):
    pieces, count = pieces_of(name, source, size), len(workloads.completion(name).ids)
    make, write = set_up(side, protocol, source)
    path = f"a turn, {source} to {protocol} SSE" + (", in fours" if size == 4 else "")
    measure(path, name, side, make, lambda made: write(made, pieces, len), count)
