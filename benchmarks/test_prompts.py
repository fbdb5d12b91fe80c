"""From a request to its prompt's ids, beside deepseek-recipe and the `renderers` package."""

import copy
import json
from functools import cache
from importlib.util import find_spec

import deepseek_recipe
import pytest
import real_tokenizer
import recipe
import workloads
from support import tokenizer_path

from dsv4_stream import PromptTokenizer
from dsv4_stream.chat import ChatRequest

LENGTH = 200
# How long each tool result is, by the tokens that the whole request then has.
RESULT_TOKENS = {"18k": 120, "40k": 570}


def conversation(**options):
    """An agent's history in which no text comes twice, or a cache would hit within one request."""
    body = workloads.conversation(LENGTH, **options)
    for number, message in enumerate(body["messages"]):
        for key in ("content", "reasoning_content"):
            if message.get(key):
                message[key] = f"{number}. {message[key]}"
    return body


@cache
def loaded_tokenizer():
    return PromptTokenizer(tokenizer_path())


def with_empty_cache():
    return copy.copy(loaded_tokenizer())


@pytest.mark.parametrize("side", ["dsv4_stream", "recipe"])
@pytest.mark.parametrize("workload", ["one more round", "first sight"])
@pytest.mark.parametrize("size", RESULT_TOKENS)
def test_body_to_ids(measure, size, workload, side):
    body = {**conversation(result_tokens=RESULT_TOKENS[size]), "reasoning_effort": "low"}
    request = json.dumps(body).encode()
    previous = json.dumps({**body, "messages": body["messages"][:-4]}).encode()
    encoding = deepseek_recipe.DeepseekV4Encoding().with_tokenizer(recipe.tokenizer())

    def ours(tokenizer, request=request):
        return tokenizer.encode(ChatRequest.parse(request).segments)

    def theirs(_):
        return encoding.encode(recipe.convert(request).conversation)

    def make():
        tokenizer = with_empty_cache()
        if workload == "one more round":
            ours(tokenizer, previous)
        return tokenizer

    assert ours(make()) == theirs(None)
    timed = (make, ours) if side == "dsv4_stream" else (object, theirs)
    measure("body to ids", f"{size}, {workload}", side, *timed, LENGTH)


class PlainTokenizer:
    """What `renderers` asks of a tokenizer. It works out offsets, which 1.0 does not give."""

    def encode(self, text, **_):
        return real_tokenizer.encode(text)

    def decode(self, ids, **_):
        return real_tokenizer.decode(ids)


@pytest.fixture(scope="module")
def renderer():
    peer = pytest.importorskip("renderers.deepseek_v4")
    config = peer.DeepSeekV4RendererConfig(enable_thinking=True, drop_thinking=False)
    if not find_spec("transformers"):
        return peer.DeepSeekV4Renderer(PlainTokenizer(), config)
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(tokenizer_path()))
    return peer.DeepSeekV4Renderer(tokenizer, config)


beside_renderers = pytest.mark.parametrize("side", ["dsv4_stream", "renderers"])


@beside_renderers
def test_render(measure, renderer, side):
    body = conversation()
    messages, tools = body["messages"], body["tools"]
    work = {
        "dsv4_stream": lambda tokenizer: tokenizer.render(messages, "thinking", tools=tools),
        "renderers": lambda _: renderer.render(messages, tools=tools, add_generation_prompt=True),
    }
    ours, theirs = work["dsv4_stream"](with_empty_cache()), work["renderers"](None)
    assert ours.ids == theirs.token_ids
    assert (ours.message_indices, ours.sampled) == (theirs.message_indices, theirs.sampled_mask)
    measure("render", f"{LENGTH} messages", side, with_empty_cache, work[side], LENGTH)


@beside_renderers
def test_bridge(measure, renderer, side):
    body = conversation()
    (*history, answer, result), tools = body["messages"], body["tools"]
    prompt = loaded_tokenizer().render(history, "thinking", tools=tools).ids
    answered = loaded_tokenizer().render([*history, answer], "thinking", tools=tools).ids
    turn = prompt, answered[len(prompt) :], [result]
    work = {
        "dsv4_stream": lambda tokenizer: tokenizer.bridge(*turn, "thinking", tools=tools),
        "renderers": lambda _: renderer.bridge_to_next_turn(*turn, tools=tools).token_ids,
    }
    assert work["dsv4_stream"](with_empty_cache()) == work["renderers"](None)
    measure("bridge", f"{LENGTH} messages", side, with_empty_cache, work[side], 1)
