"""Text to a Responses stream, beside deepseek-recipe's writer."""

import deepseek_recipe
import pytest
import recipe
import workloads
from support import TOOLS
from test_speed import each_completion, new_parser, write_sse

from dsv4_stream.responses import ResponseWriter

MODEL = "DeepSeek-V4-Pro"


def their_processor():
    tools = [{"type": "function", **tool["function"]} for tool in TOOLS]
    body = {"model": MODEL, "input": "Go on.", "tools": tools, "stream": True}
    request = deepseek_recipe.ResponsesRequest(body).convert(deepseek_recipe.ConversionOptions())
    generator = deepseek_recipe.ResponsesRequest.chunk_generator(request, "resp_bench", MODEL)
    return deepseek_recipe.StreamProcessor(generator, request.parsing_options, None)


def write_their_sse(stream, tokens):
    push, text = stream.push, deepseek_recipe.InferenceChunk.text
    name = deepseek_recipe.ResponsesResponse.sse_event_name
    for token in tokens:
        for event in push(text(token)):
            f"event: {name(event)}\ndata: {event.to_json()}\n\n".encode()
    return [f"event: {name(e)}\ndata: {e.to_json()}\n\n".encode() for e in recipe.finish(stream)]


@pytest.mark.parametrize("side", ["dsv4_stream", "recipe"])
@each_completion
def test_text_to_responses_sse(measure, name, side):
    """Calls are streamed, as recipe streams them. Whole ones, the default, are less work."""
    tokens = workloads.completion(name).tokens
    make, feed = {
        "dsv4_stream": (
            lambda: (new_parser(), ResponseWriter(MODEL, whole_calls=False)),
            write_sse,
        ),
        "recipe": (their_processor, write_their_sse),
    }[side]
    measure("text to Responses SSE", name, side, make, lambda made: feed(made, tokens), len(tokens))
