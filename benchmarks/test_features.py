"""What a feature costs, as a multiple of our own time without it."""

import tracemalloc

import numpy
import pytest
import workloads
from support import TOOLS, block, invoke, parameter
from test_speed import feed_ids, feed_text, new_parser

from dsv4_stream import COMPILED, StreamParser

each_side = pytest.mark.parametrize("side", ["with", "without"])

SPEAKERS = "User Human System Assistant Agent Observation Question Answer Input Output Tool Note"
STOPS = {
    4: ["\n\nUser:", "Observation:", "<|end|>", "###"],
    64: [
        form % name
        for form in ("\n%s:", "%s:", "<%s>", "[%s]", "### %s", "END %s")
        for name in SPEAKERS.split()
    ][:64],
}


@each_side
@pytest.mark.parametrize("count", STOPS)
def test_stop_strings(measure, count, side):
    tokens = workloads.split(workloads.sample("english.md", 4000).replace("###", "")).tokens

    def make():
        return StreamParser("chat", tools=TOOLS, stop=STOPS[count] if side == "with" else ())

    assert feed_text(make(), tokens)[-1].stop is None
    workload = f"{count} stop strings"
    measure("content", workload, side, make, lambda made: feed_text(made, tokens), len(tokens))


@each_side
@pytest.mark.parametrize("group", [list, numpy.array], ids=["a list", "an array"])
@pytest.mark.parametrize("name", ["prose, English", "agent turn"])
def test_ids_in_fours(measure, name, group, side):
    ids = workloads.completion(name).ids
    fours = [group(ids[start : start + 4]) for start in range(0, len(ids), 4)]

    def feed_fours(parser):
        feed = parser.feed_ids
        for four in fours:
            feed(four)
        parser.finish("stop")

    work = feed_fours if side == "with" else lambda parser: feed_ids(parser, ids)
    workload = f"{name}, in {'a list' if group is list else 'an array'} of four"
    measure("an id", workload, side, new_parser, work, len(ids))


@each_side
@pytest.mark.parametrize("position", [100, 190_000])
@pytest.mark.parametrize("place", ["reasoning", "a value", "a draft"])
def test_a_fork_and_one_feed(measure, place, position, side):
    """A branch at each of 2,000 steps, against the same steps alone."""
    tokens = workloads.completion("write_file 200k").tokens
    if place == "a draft":
        tokens = [token for token in tokens if token != "</think>"]
    elif place == "reasoning":
        tokens = workloads.completion("prose, English").tokens[:3900] * 50
    start, steps = new_parser(), tokens[position : position + 2000]
    for token in tokens[:position]:
        start.feed(token)

    def branch(parser):
        for token in steps:
            parser = parser.fork()
            parser.feed(token)

    def go_on(parser):
        for token in steps:
            parser.feed(token)

    work, workload = branch if side == "with" else go_on, f"in {place}, at token {position:,}"
    measure("a fork and a feed", workload, side, start.fork, work, len(steps))


@pytest.mark.skipif(not COMPILED, reason="both builds hold the same text")
def test_the_memory_of_a_long_value(benchmark):
    def peak():
        parser = StreamParser("chat")
        before, after = block(invoke("shell", parameter("command", "\0"))).split("\0")
        parser.feed(before)
        tracemalloc.start()
        for count in range(2_500_000):
            parser.feed(f"{count % 1000:3}\n")
        assert len((parser.feed(after) + parser.finish())[-2].arguments) > 10_000_000
        return tracemalloc.get_traced_memory()[1]

    try:
        megabytes = round(benchmark.pedantic(peak) / 1e6)
    finally:
        tracemalloc.stop()
    benchmark.extra_info.update(path="memory", workload="10 million characters", MB=megabytes)
