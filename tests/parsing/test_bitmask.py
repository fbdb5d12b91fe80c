"""A bitmask says what `allowed_ids` says, for each id of a draft."""

import copy
import ctypes
import random
import threading
from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from real_tokenizer import encode
from support import DSML, EOS, TOOLS, block, dsml, invoke, parameter, tool

from dsv4_stream import FormatError, Limits, MarkupGuard, StreamParser
from dsv4_stream.guard import markup, next_ids
from dsv4_stream.guard.bitmask import fill_free
from dsv4_stream.guard.cache import SizedCache
from dsv4_stream.guard.markup import guard_for

WIDTH = 129_280 // 32
FREE = -1
MORE_TOOLS = [*TOOLS, tool("天气🫠", city="string", city_code="integer"), {"name": "any"}]
TURN = "Hm</think>So." + block(
    invoke("shell", parameter("timeout", 3, "false"), parameter("command", "ls\n")),
    invoke("天气🫠", parameter("city", "x"), parameter("city_code", 1, "false")),
    invoke("any", parameter("a", "1"), parameter("ab", "2"), parameter("🫠", "3")),
    invoke("finish"),
)


def new_mask(height, width=WIDTH, word=5):
    return memoryview(array("i", [word]) * (height * width)).cast("B").cast("i", (height, width))


def rows_of(mask):
    words, width = array("i", bytes(mask)), mask.shape[1]
    return [words[at : at + width] for at in range(0, len(words), width)]


def row_for(ids, width=WIDTH):
    if ids is None:
        return array("i", [FREE]) * width
    words = array("I", [0]) * width
    for each in ids:
        words[each // 32] |= 1 << each % 32
    return array("i", bytes(words))


def one_by_one(guard, parser, draft, vocabulary):
    """The ids that are allowed before each id of the draft, as far as it is allowed."""
    parser, lists = parser.fork(), [guard.allowed_ids(parser)]
    for each in draft:
        if not 0 <= each < len(vocabulary) or (lists[-1] and each not in lists[-1]):
            break
        parser.feed_ids([each])
        lists.append(guard.allowed_ids(parser))
    return lists


OPTIONS = [
    *[{}] * 4,
    {"max_calls": 1},
    {"allowed_tools": ["shell", "any"]},
    {"limits": Limits(tag=50)},
    {"limits": Limits(turn=70)},
    {"stop": "So"},
]


@settings(max_examples=60)
@given(st.builds(random.Random, st.integers()))
def test_the_rows_are_the_allowed_ids(prompt_tokenizer, rng):
    vocabulary, guard = prompt_tokenizer.vocabulary, MarkupGuard(prompt_tokenizer, MORE_TOOLS)
    parser = StreamParser("thinking", vocabulary=vocabulary, **rng.choice(OPTIONS))
    ids = encode(TURN + EOS + "a")
    at = rng.randrange(len(ids))
    parser.feed_ids(ids[:at])
    draft = ids[at : at + rng.randint(0, 9)]
    if draft and rng.random() < 0.5:
        wrong = rng.randrange(len(draft))
        allowed = one_by_one(guard, parser, draft[:wrong], vocabulary)[-1]
        draft[wrong] = rng.choice(rng.choice([allowed or ids, ids, [-1, len(vocabulary), 2**70]]))
    lists, untouched = one_by_one(guard, parser, draft, vocabulary), parser.fork()
    width = WIDTH + rng.choice([0, 7])
    mask = new_mask(len(draft) + 3, width)

    assert guard.fill_bitmask(parser, mask, 1, draft) == len(lists) - 1
    above, *rows, below = rows_of(mask)
    lists += [None] * (len(rows) - len(lists))
    assert [a == row_for(b, width) for a, b in zip(rows, lists, strict=True)] == [True] * len(rows)
    assert set(above) == set(below) == {5}
    assert parser.feed_ids(ids[at:]) == untouched.feed_ids(ids[at:])
    assert parser.finish() == untouched.finish()


@pytest.fixture
def guard(prompt_tokenizer):
    return MarkupGuard(prompt_tokenizer, TOOLS)


@pytest.fixture
def parser(vocabulary):
    return StreamParser("chat", vocabulary=vocabulary, tools=TOOLS)


def test_a_whole_turn_can_be_one_draft(guard, parser, vocabulary):
    draft = encode(block(invoke("shell", parameter("command", "ls"))) + EOS + "after")
    mask = new_mask(len(draft) + 1)
    assert guard.fill_bitmask(parser, mask, 0, tuple(draft)) == len(draft)
    assert rows_of(mask) == list(map(row_for, one_by_one(guard, parser, draft, vocabulary)))


def test_a_draft_never_makes_a_strict_or_a_finished_parser_raise(guard, parser, vocabulary):
    strict = StreamParser("chat", vocabulary=vocabulary, strict=True)
    draft = encode(f"a {DSML} b {DSML} c")
    with pytest.raises(FormatError):
        strict.fork().feed_ids(draft)
    parser.finish()
    for each in (strict, parser):
        mask = new_mask(len(draft) + 1)
        assert guard.fill_bitmask(each, mask, 0, draft) == len(draft)
        assert set(bytes(mask)) == {255}


def test_other_containers(guard, parser):
    numpy = pytest.importorskip("numpy")
    parser.feed_ids(encode(dsml("\n\n<§")))
    draft, expected = guard.forced_ids(parser)[:2], new_mask(3)
    guard.fill_bitmask(parser, expected, 0, draft)
    for mask in (numpy.zeros((3, WIDTH), numpy.int32), (ctypes.c_int32 * WIDTH * 3)()):
        for ids in (numpy.array(draft), list(numpy.array(draft))):
            assert guard.fill_bitmask(parser, mask, numpy.int64(0), ids) == 2
            assert bytes(mask) == bytes(expected)


def test_free_rows_need_no_guard():
    mask = new_mask(12)
    assert fill_free(mask, 1, [7] * 9) == 9
    assert list(map(set, rows_of(mask))) == [{5}, *[{FREE}] * 10, {5}]


@pytest.mark.parametrize(
    ("mask", "row", "error", "problem"),
    [
        ([[0] * WIDTH] * 2, 0, TypeError, "int32 array or tensor"),
        (new_mask(2).cast("B").cast("f", (2, WIDTH)), 0, TypeError, "must hold int32"),
        (new_mask(4).cast("B").cast("q", (2, WIDTH)), 0, TypeError, "must hold int32"),
        (array("i", [5] * 2 * WIDTH), 0, ValueError, "two dimensions"),
        (new_mask(2).toreadonly(), 0, ValueError, "writable"),
        (new_mask(4)[::2], 0, ValueError, "contiguous"),
        (new_mask(2, WIDTH - 1), 0, ValueError, "too few for 129280 ids"),
        (new_mask(2), 1, ValueError, "2 rows, and needs 1 to 2"),
        (new_mask(2), -1, ValueError, "2 rows, and needs -1 to 0"),
    ],
)
def test_a_wrong_mask_is_named_and_left_as_it_is(guard, parser, mask, row, error, problem):
    before = mask if isinstance(mask, list) else bytes(mask)
    with pytest.raises(error, match=problem):
        guard.fill_bitmask(parser, mask, row, [7])
    assert isinstance(mask, list) or bytes(mask) == before


def test_equal_tools_share_a_guard_in_any_thread(prompt_tokenizer):
    tools, found = [{"name": "shared", "parameters": {"properties": {"a": {}}}}], []

    def find():
        found.append(guard_for(prompt_tokenizer, copy.deepcopy(tools), "v4"))

    threads = [threading.Thread(target=find) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert found == [guard_for(prompt_tokenizer, [dict(reversed(tools[0].items()))], "v4")] * 4
    assert guard_for(prompt_tokenizer, tools, "v4.1") is not found[0]
    tools[0]["parameters"]["properties"]["b"] = {}
    assert guard_for(prompt_tokenizer, tools, "v4") is not found[0]


def test_a_cache_forgets_its_oldest_entries_and_takes_none_too_large():
    cache = SizedCache(10)
    for key, size in [("a", 4), ("b", 4), ("c", 4), ("d", 11)]:
        assert cache.keep(key, key.upper(), size) == key.upper()
    assert list(map(cache.find, "abcd")) == [None, "B", "C", None]


def test_the_answers_are_the_same_when_nothing_can_be_kept(prompt_tokenizer, parser, monkeypatch):
    tools, draft = [tool("unkept", a="string")], encode(block(invoke("unkept", parameter("a", ""))))
    masks = [new_mask(len(draft) + 1), new_mask(len(draft) + 1)]
    parser = StreamParser("chat", vocabulary=prompt_tokenizer.vocabulary)
    for mask, most_bytes in zip(masks, [0, 1 << 30], strict=True):
        monkeypatch.setattr(markup.GUARDS, "most_bytes", most_bytes)
        monkeypatch.setattr(next_ids.ANSWERS, "most_bytes", most_bytes)
        guard = guard_for(prompt_tokenizer, tools, "v4")
        assert (guard_for(prompt_tokenizer, tools, "v4") is guard) == bool(most_bytes)
        assert guard.fill_bitmask(parser, mask, 0, draft) == len(draft)
    assert bytes(masks[0]) == bytes(masks[1])
