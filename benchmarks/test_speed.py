"""Timings, each beside deepseek-recipe's on the same input. `report.py` takes the ratios.

Every round gets a new parser. Making ours is timed; making the peer's, from a request, is not.
"""

import json

import pytest
import recipe
import workloads
from awkward import AWKWARD
from support import TOOLS, outcome, run, tokenizer_path
from tables import AWKWARD_SIZES

from dsv4_stream import (
    ContentDelta,
    StreamParser,
    Vocabulary,
    encode_messages,
    parse_message_from_completion_text,
)

VOCABULARY = Vocabulary.from_file(tokenizer_path())

each_side = pytest.mark.parametrize("side", ["dsv4_stream", "recipe"])
each_completion = pytest.mark.parametrize("name", workloads.COMPLETIONS)


def new_parser():
    return StreamParser("thinking", tools=TOOLS, vocabulary=VOCABULARY)


def feed_text(parser, tokens):
    feed = parser.feed
    for token in tokens:
        feed(token)
    return parser.finish("stop")


def feed_ids(parser, ids):
    feed = parser.feed_ids
    for token_id in ids:
        feed([token_id])
    return parser.finish("stop")


def parse_text(_, tokens):
    return feed_text(StreamParser("thinking", tools=TOOLS), tokens)


def parse_ids(_, ids):
    return feed_ids(new_parser(), ids)


def one_event(text):
    return [ContentDelta(text)]


def call_floor(tokens):
    for token in tokens:
        one_event(token)


@each_completion
def test_both_sides_give_the_same_message(name):
    tokens = workloads.completion(name).tokens
    theirs = recipe.message(recipe.processor(TOOLS), tokens)
    ours = outcome(run(tokens, "thinking", tools=TOOLS))
    for call in theirs["tool_calls"]:
        call["arguments"] = json.loads(call["arguments"])
    assert theirs.items() <= ours.items()


@each_side
@each_completion
def test_text_to_events(measure, name, side):
    tokens = workloads.completion(name).tokens
    make, feed = {
        "dsv4_stream": (object, parse_text),
        "recipe": (lambda: recipe.processor(TOOLS), recipe.push_text),
    }[side]
    measure("text to events", name, side, make, lambda made: feed(made, tokens), len(tokens))


def test_the_floor(measure):
    name = "prose, English"
    tokens = workloads.completion(name).tokens
    measure("text to events", name, "floor", object, lambda _: call_floor(tokens), len(tokens))


@each_side
@pytest.mark.parametrize("name", workloads.TIMED)
def test_ids_to_events(measure, name, side):
    ids = workloads.completion(name).ids
    make, feed = {
        "dsv4_stream": (object, parse_ids),
        "recipe": (lambda: recipe.processor(TOOLS, reads_ids=True), recipe.push_ids),
    }[side]
    measure("ids to events", name, side, make, lambda made: feed(made, ids), len(ids))


@each_side
@each_completion
def test_whole_text_to_events(measure, name, side):
    whole = workloads.completion(name)
    make, feed = {
        "dsv4_stream": (object, parse_text),
        "recipe": (lambda: recipe.processor(TOOLS), recipe.push_text),
    }[side]
    measure(
        "whole to events", name, side, make, lambda made: feed(made, [whole.text]), len(whole.ids)
    )


@each_side
@each_completion
def test_whole_text_to_message(measure, name, side):
    whole = workloads.completion(name)
    make, parse = {
        "dsv4_stream": (
            object,
            lambda _: parse_message_from_completion_text(
                whole.text, "thinking", strict=False, tools=TOOLS
            ),
        ),
        "recipe": (
            lambda: recipe.processor(TOOLS),
            lambda made: recipe.message(made, [whole.text]),
        ),
    }[side]
    measure("whole to message", name, side, make, parse, len(whole.ids))


@each_side
@pytest.mark.parametrize("length", [200, 2000])
def test_encode(measure, length, side):
    body = workloads.conversation(length)
    encoders = {
        "dsv4_stream": lambda _: encode_messages(body["messages"], "thinking", tools=body["tools"]),
        "recipe": lambda _: recipe.encode(body),
    }
    assert encoders["dsv4_stream"](None) == encoders["recipe"](None)
    measure("encode", f"{length} messages", side, object, encoders[side], length)


@pytest.mark.parametrize("count", [0, 100])
def test_new_parser(measure, count):
    tools = [{"function": {**TOOLS[0]["function"], "name": f"f{n}"}} for n in range(count)] or None

    def make_many(_):
        for _ in range(1000):
            StreamParser("thinking", tools=tools)

    measure("new parser", f"{count} tools", "dsv4_stream", object, make_many, 1000)


@pytest.mark.long
@pytest.mark.parametrize("size", AWKWARD_SIZES)
@pytest.mark.parametrize("chunk", [4, None], ids=["streamed", "whole"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_input(measure, name, chunk, size):
    text = AWKWARD[name](size)
    chunks = (
        [text[start : start + chunk] for start in range(0, len(text), chunk)] if chunk else [text]
    )
    path = "awkward, streamed" if chunk else "awkward, whole"

    def make():
        return StreamParser("chat", tools=TOOLS)

    measure(path, name, str(size), make, lambda made: feed_text(made, chunks), len(text))
