"""Text to each protocol's stream, beside deepseek-recipe's.

recipe streams arguments, so our side does too: whole calls would be less work.
"""

from functools import partial

import pytest
import recipe
import workloads
from support import TOOLS

from dsv4_stream import StreamParser
from dsv4_stream.chat import ChunkWriter
from dsv4_stream.messages import MessageWriter
from dsv4_stream.responses import ResponseWriter

WRITERS = {
    "Chat": lambda: ChunkWriter(recipe.MODEL, whole_calls=False),
    "Messages": lambda: MessageWriter(recipe.MODEL, thinking=True, whole_calls=False),
    "Responses": lambda: ResponseWriter(recipe.MODEL, whole_calls=False),
}


def write_sse(writer, tokens, send):
    parser = StreamParser("thinking", tools=TOOLS)
    feed, sse = parser.feed, writer.sse
    for token in tokens:
        send(sse(feed(token)))
    send(sse(parser.finish("stop")))


@pytest.mark.parametrize("side", ["dsv4_stream", "recipe"])
@pytest.mark.parametrize("name", workloads.TIMED)
@pytest.mark.parametrize("protocol", WRITERS)
def test_text_to_sse(measure, protocol, name, side):
    tokens = workloads.completion(name).tokens
    if side == "recipe":
        make = partial(recipe.protocol_processor, protocol, TOOLS)
        write = partial(recipe.write_sse, protocol)
    else:
        make, write = WRITERS[protocol], write_sse
    path = f"text to {protocol} SSE"
    measure(path, name, side, make, lambda made: write(made, tokens, len), len(tokens))
