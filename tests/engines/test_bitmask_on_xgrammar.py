"""xgrammar allocates the mask, the guard fills it, and xgrammar's kernel applies it."""

import pytest
import torch
import xgrammar
from real_tokenizer import encode
from support import EOS, TOOLS, block, invoke, parameter

from dsv4_stream import MarkupGuard, StreamParser

TURN = block(invoke("shell", parameter("command", "ls")), invoke("any", parameter("a", "1"))) + EOS


@pytest.fixture
def guard(prompt_tokenizer):
    return MarkupGuard(prompt_tokenizer, [*TOOLS, {"name": "any"}])


@pytest.mark.parametrize("padding", [0, 100])
def test_the_logits_that_are_left_are_the_allowed_ids(guard, vocabulary, padding):
    parser, draft = StreamParser("chat", vocabulary=vocabulary), encode(TURN)
    size = len(vocabulary) + padding
    mask = xgrammar.allocate_token_bitmask(len(draft) + 1, size)
    logits = torch.zeros(len(draft) + 1, size)
    assert guard.fill_bitmask(parser, mask, 0, torch.tensor(draft)) == len(draft)
    xgrammar.apply_token_bitmask_inplace(logits, mask)
    for row, each in zip(logits, draft, strict=False):
        left = row.isfinite().nonzero().flatten().tolist()
        assert left == sorted(guard.allowed_ids(parser) or range(size))
        parser.feed_ids([each])


def test_a_tensor_that_is_given_other_memory_is_written_there(guard, vocabulary):
    parser, mask = StreamParser("chat", vocabulary=vocabulary), torch.zeros(1, 4040).int()
    guard.fill_bitmask(parser, mask)
    mask.set_(torch.zeros_like(mask))
    guard.fill_bitmask(parser, mask)
    assert (mask == -1).all()


@pytest.mark.parametrize(
    ("mask", "error", "problem"),
    [
        (torch.zeros(1, 4040, dtype=torch.int64), TypeError, "int32, not int64"),
        (torch.zeros(1, 4040, dtype=torch.int32, device="meta"), TypeError, "cpu"),
        (torch.zeros(4040, 2, dtype=torch.int32).T, ValueError, "contiguous"),
    ],
)
def test_a_wrong_tensor_is_named(guard, vocabulary, mask, error, problem):
    with pytest.raises(error, match=problem):
        guard.fill_bitmask(StreamParser("chat", vocabulary=vocabulary), mask)
