"""A server keeps a turn's reasoning under the end of its call ids, so no other id may hold that."""

import json
import re

import pytest
from support import TOOLS, block, invoke, parameter, run

from dsv4_stream.chat import ChunkWriter
from dsv4_stream.messages import MessageWriter
from dsv4_stream.responses import ResponseWriter

CALLS = block(invoke("shell", parameter("command", "ls")), invoke("finish"))
EVENTS = run("Hm.</think>Looking." + CALLS, "thinking", tools=TOOLS)
WAYS = {
    "streamed": lambda writer: (writer.keep_alive() + writer.sse(EVENTS)).decode(),
    "whole": lambda writer: json.dumps(writer.completion(EVENTS)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("whole_calls", [True, False])
@pytest.mark.parametrize("make", [ChunkWriter, MessageWriter, ResponseWriter])
def test_only_the_call_ids_hold_the_key(make, whole_calls, way):
    writer = make("m", whole_calls=whole_calls)
    holders = set(re.findall(rf'[^"]*{writer.unique}[^"]*', WAYS[way](writer)))
    assert len(holders) == 2
    assert all(re.fullmatch(rf"(call|toolu)_\d+_{writer.unique}", each) for each in holders)
