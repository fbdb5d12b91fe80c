"""The Messages writer beside deepseek-recipe's, on the workloads of `test_text_to_sse`."""

import deepseek_recipe
import pytest
import recipe
import workloads
from support import TOOLS, messages_tools
from test_speed import each_completion, new_parser, write_sse

from dsv4_stream.messages import MessageWriter

MODEL = "DeepSeek-V4-Pro"


def recipe_processor():
    body = {
        "model": MODEL,
        "max_tokens": 32_000,
        "messages": [{"role": "user", "content": "Go on."}],
        "tools": messages_tools(TOOLS),
        "thinking": {"type": "adaptive"},
        "stream": True,
    }
    request = deepseek_recipe.MessagesRequest(body).convert(deepseek_recipe.ConversionOptions())
    generator = deepseek_recipe.MessagesRequest.chunk_generator(request, "msg_bench", MODEL)
    made = deepseek_recipe.StreamProcessor(generator, request.parsing_options, None)
    made.push(deepseek_recipe.InferenceChunk.ready())
    return made


def write_recipe_sse(stream, tokens):
    push, text = stream.push, deepseek_recipe.InferenceChunk.text
    name = deepseek_recipe.MessagesResponse.sse_event_name
    for token in tokens:
        for event in push(text(token)):
            f"event: {name(event)}\ndata: {event.to_json()}\n\n".encode()
    return [f"event: {name(e)}\ndata: {e.to_json()}\n\n".encode() for e in recipe.finish(stream)]


def live_writer():
    """recipe streams arguments, so this side does too: whole calls would be less work."""
    return new_parser(), MessageWriter(MODEL, thinking=True, whole_calls=False)


@pytest.mark.parametrize("side", ["dsv4_stream", "recipe"])
@each_completion
def test_text_to_messages_sse(measure, name, side):
    tokens = workloads.completion(name).tokens
    make, feed = {
        "dsv4_stream": (live_writer, write_sse),
        "recipe": (recipe_processor, write_recipe_sse),
    }[side]
    measure("text to Messages SSE", name, side, make, lambda made: feed(made, tokens), len(tokens))
