"""`LoopWatch` catches loops in time, and leaves healthy reasoning alone."""

import copy
import itertools
import pickle
import random
import sysconfig
from pathlib import Path

import pytest
from reasonings import HEALTHY, LOOPS, Writer, prose, take, twenty_sentences

from dsv4_stream import LoopWatch

IN_TIME = 16_000


def healthy_then(shape, seed):
    writer = Writer(seed)
    return take(prose(writer), writer.randint(0, 20_000)), take(shape(writer), IN_TIME)


@pytest.mark.parametrize("shape", LOOPS)
def test_a_loop_is_caught_in_time(shape):
    for seed in range(20):
        healthy, loop = healthy_then(shape, seed)
        watch = LoopWatch()
        assert (watch.feed(healthy), watch.feed(loop)) == (False, True), seed


@pytest.mark.parametrize("period", [3201, 7000, 12_000])
def test_a_long_period_is_caught_later(period):
    writer = Writer(period)
    text = writer.paragraph(5000) + take(itertools.repeat(writer.paragraph(period)), 55_000)
    assert LoopWatch().feed(text)


@pytest.mark.parametrize("shape", HEALTHY)
def test_healthy_reasoning_is_left_alone(shape):
    assert [s for s in range(10) if LoopWatch().feed(take(shape(Writer(s)), 60_000))] == []


def test_three_copies_of_any_length_are_no_loop():
    for length in range(3000, 20_000, 400):
        assert not LoopWatch().feed(Writer(length).paragraph(length) * 3), length


def test_the_standard_library_is_no_loop():
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    assert len(paths) > 100
    assert [path.name for path in paths if LoopWatch().feed(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("shape", LOOPS)
def test_the_verdict_comes_at_one_character_whatever_the_splits(shape):
    text, watch = "".join(healthy_then(shape, 21)), LoopWatch()
    caught_at = next(at for at, character in enumerate(text, 1) if watch.feed(character))
    text += Writer().paragraph(20_000)
    assert LoopWatch().feed(text)
    for count in (0, 5, 500):
        cuts = random.Random(count).choices(range(len(text)), k=count)
        ends = sorted([*cuts, *cuts[:2], caught_at - 1, caught_at, len(text)])
        watch = LoopWatch()
        verdicts = [watch.feed(text[start:end]) for start, end in itertools.pairwise([0, *ends])]
        assert verdicts == [end >= caught_at for end in ends]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda watch: pickle.loads(pickle.dumps(watch))]
)
def test_a_copy_goes_on_alone(duplicate):
    loop, watch = take(twenty_sentences(Writer()), IN_TIME), LoopWatch()
    watch.feed(loop[:9000])
    twin = duplicate(watch)
    assert not watch.feed(Writer(1).paragraph(9000))
    assert twin.feed(loop[9000:])
    assert duplicate(twin).feed("")
    assert not watch.feed("")


def test_memory_is_bounded_and_a_late_loop_is_caught():
    watch = LoopWatch()
    assert not watch.feed(take(prose(Writer()), 1_000_000))
    assert not any(watch.feed("") for _ in range(100_000))
    assert len(pickle.dumps(watch)) < 60_000
    assert watch.feed("Go.\n" * (IN_TIME // 4))
