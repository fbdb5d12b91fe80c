"""The cache of texts' ids: what it spares, what it forgets, and that no result depends on it."""

import copy
import gc
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from real_tokenizer import encode
from support import tokenizer_path

from dsv4_stream import PromptTokenizer, Segment
from dsv4_stream.prompt.cache import IdCache


class Batches(list):
    """A tokenizer that notes what it is asked."""

    def __call__(self, texts):
        self.append(texts)
        return [tuple(text.encode()) for text in texts]


def find(cache, texts, tokenize):
    return cache.find([Segment(text, False) for text in texts], {}, tokenize)


def test_only_new_texts_are_tokenized_and_in_one_batch():
    cache, batches = IdCache(10_000), Batches()
    for texts in ("aba", "ab", "cabd"):
        assert find(cache, texts, batches) == [(ord(text),) for text in texts]
    assert batches == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(("size", "text"), [(0, "a"), (10_000, "a" * 10_000)], ids=["off", "large"])
def test_what_does_not_fit_is_not_kept(size, text):
    cache, batches = IdCache(size), Batches()
    find(cache, [text], batches)
    find(cache, [text], batches)
    assert batches == [[text], [text]]


def test_a_text_in_use_outlives_the_others():
    cache, batches = IdCache(10_000), Batches()
    for number in [*range(1000), 0]:
        find(cache, ["system", str(number)], batches)
    assert sum("system" in batch for batch in batches) == 1
    assert batches[-1] == ["0"]


@pytest.mark.parametrize("length", [1, 1000])
def test_memory_is_bounded(length):
    cache = IdCache(200_000)
    gc.collect()  # or tuples come from free lists that earlier tests left, unseen
    tracemalloc.start()
    for number in range(5000):
        find(cache, [f"{number:04}" + "京" * length], Batches())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 100_000 < peak < 220_000


def test_threads_share_a_tokenizer_whose_cache_keeps_turning_over():
    tokenizer = PromptTokenizer(tokenizer_path(), cache_bytes=4000)
    expected = {text: encode(text) for text in [f"text {number}" for number in range(60)]}

    def is_right(seed):
        texts = random.Random(seed).choices(list(expected), k=20)
        ids = tokenizer.encode(Segment(text, False) for text in texts)
        return ids == [token for text in texts for token in expected[text]]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(1000)))


def test_a_cached_text_is_still_no_control_token(prompt_tokenizer):
    typed, control = Segment("</think>", False), Segment("</think>", True)
    for _ in range(2):
        assert prompt_tokenizer.encode([typed, control]) == [1718, 37947, 32, 128822]
    with pytest.raises(ValueError, match="no token <｜nothing｜>"):
        prompt_tokenizer.encode([Segment("<｜nothing｜>", True)])


def test_a_copy_has_a_cache_of_its_own(prompt_tokenizer, monkeypatch):
    segments, batches = [Segment("four", False)], Batches()
    monkeypatch.setattr(PromptTokenizer, "_tokenize", staticmethod(batches))
    first = copy.copy(prompt_tokenizer)
    for tokenizer in (first, first, copy.copy(first)):
        tokenizer.encode(segments)
    assert batches == [["four"], ["four"]]


def test_a_pickled_tokenizer_works_and_carries_no_text(prompt_tokenizer):
    segments = [Segment("a secret of 12345", False)]
    ids = prompt_tokenizer.encode(segments)
    pickled = pickle.dumps(prompt_tokenizer)
    assert b"a secret of 12345" not in pickled
    assert pickle.loads(pickled).encode(segments) == ids


@pytest.mark.parametrize("method", ["encode", "render", "bridge"])
def test_text_sent_under_one_salt_is_no_hit_under_another(prompt_tokenizer, monkeypatch, method):
    batches, told = Batches(), [{"role": "user", "content": "secret"}]
    monkeypatch.setattr(PromptTokenizer, "_tokenize", staticmethod(batches))
    arguments = {
        "encode": [[Segment("secret", False)]],
        "render": [told, "chat"],
        "bridge": [[0], [1], told, "chat"],
    }
    send = getattr(copy.copy(prompt_tokenizer), method)
    for count, salt in enumerate(["a", None, "b", ""], start=1):
        assert send(*arguments[method], cache_salt=salt) == send(*arguments[method], cache_salt="a")
        send(*arguments[method], cache_salt=salt)
        assert batches == [["secret"]] * count


def test_a_salt_also_guards_the_old_generation_and_counts_towards_the_size():
    cache, batches = IdCache(1000), Batches()
    for text, salt in [("x", "a"), ("y", "a"), ("x", "b"), ("z", "c" * 1000), ("z", "c" * 1000)]:
        cache.find([Segment(text, False)], {}, batches, salt)
    assert batches == [["x"], ["y"], ["x"], ["z"], ["z"]]


def test_the_vocabulary_is_that_of_the_file(vocabulary):
    tokenizer = PromptTokenizer(tokenizer_path())
    assert tokenizer.vocabulary is tokenizer.vocabulary
    assert tokenizer.vocabulary.table.fingerprint == vocabulary.table.fingerprint
