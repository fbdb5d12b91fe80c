"""The guard never makes a call worse than the parser alone would have left it.

The model here follows a script. Once the guard refuses one of its ids, it has seen its slip: it
writes what it had meant from that place in the markup on, and keeps to the mask.

One kind of slip is left out: a tag's bracket replaced by the start of another tag that may come
there. The mask cannot tell it from a choice, and docs/guard.md says so.
"""

import json
import random

import pytest
from damage import INTRUDERS, QUOTATIONS, TOOLS, TURNS, judge, random_calls, write
from real_tokenizer import decode, encode
from support import DSML, EOS, dsml

from dsv4_stream import MarkupGuard, StreamParser, collect

TAG_STARTS = {"<", "</", "\n"}  # a blank line begins the end of an empty call
RANKS = ["wrong", "lost", "kept"]
OPEN_TOOLS = [
    {**each["function"], "parameters": schema | {"additionalProperties": True}}
    for each in TOOLS
    for schema in [each["function"]["parameters"]]
]


class Model:
    def __init__(self, tokenizer, tools):
        self.guard, self.tools = MarkupGuard(tokenizer, tools), tools
        self.vocabulary = tokenizer.vocabulary

    def parser(self):
        return StreamParser("chat", vocabulary=self.vocabulary, tools=self.tools)

    def verdict(self, calls, ids):
        parser = self.parser()
        made = collect(parser.feed_ids(ids) + parser.finish("stop"))["tool_calls"]
        functions = [each["function"] for each in made]
        return judge(calls, [(f["name"], json.loads(f["arguments"])) for f in functions])

    def allowed_start(self, ids):
        height = len(ids) + 1
        mask = memoryview(bytearray(height * 16_160)).cast("i", (height, 4040))
        return ids[: self.guard.fill_bitmask(self.parser(), mask, 0, ids)]

    def guarded(self, ids, meant, slip):
        """The ids under the mask. `slip` is where in `meant` the script departs from it."""
        start = self.allowed_start(ids)
        if start == ids:
            return ids
        # The rest of what it meant that the mask takes, beginning as near to the slip as can be.
        for at in sorted(range(len(meant)), key=lambda at: abs(at - slip))[:80]:
            mended = start + encode(meant[at:] + EOS)
            if self.allowed_start(mended[: len(start) + 8]) == mended[: len(start) + 8]:
                return mended
        raise AssertionError(f"no way on from {decode(start)!r}")

    def compare(self, calls, ids, slip):
        guarded = self.guarded(ids, write(calls)[0], slip)
        alone, masked = self.verdict(calls, ids), self.verdict(calls, guarded)
        assert RANKS.index(masked) >= RANKS.index(alone), (decode(ids), decode(guarded))
        return alone, masked


def slips(calls, rng, count):
    """One token of the markup left out, doubled or replaced, or a whole closer left out."""
    text, tokens = write(calls)
    closer = dsml("</§parameter>")
    edits = [(a, b, new) for a, b in tokens for new in ("", text[a:b] * 2, *INTRUDERS)]
    edits = [(a, b, new) for a, b, new in edits if not {text[a:b], new} <= TAG_STARTS]
    closers = [(at, at + len(closer), "") for at in range(len(text)) if text.startswith(closer, at)]
    for start, end, new in closers + rng.sample(edits, min(count, len(edits))):
        yield encode(text[:start]) + encode(new) + encode(text[end:] + EOS), start


@pytest.mark.parametrize("tools", [TOOLS, OPEN_TOOLS], ids=["listed names", "any names"])
def test_a_slip_is_never_worse_under_the_mask(prompt_tokenizer, tools):
    model, rng = Model(prompt_tokenizer, tools), random.Random(0)
    verdicts = [
        model.compare(calls, ids, slip)
        for calls in [*TURNS, *(random_calls(rng) for _ in range(4))]
        for ids, slip in slips(calls, rng, 60)
    ]
    assert ("lost", "kept") in verdicts


@pytest.mark.parametrize(
    ("right", "slip"),
    [
        ("a.py</§parameter>", "a.py"),
        ("a.py</§parameter>", "a.py</parameter>"),
        ('"path" string', '"path string'),
        ('="path', '="="path'),
    ],
)
def test_the_guard_does_not_close_a_text_that_has_swallowed_a_slip(prompt_tokenizer, right, slip):
    model, calls = Model(prompt_tokenizer, OPEN_TOOLS), [("grep", {"path": "a.py"})]
    before, _, after = write(calls)[0].partition(dsml(right))
    ids = encode(before) + encode(slip + after + EOS)
    assert model.compare(calls, ids, len(before))[1] != "wrong"


@pytest.mark.parametrize(
    "value",
    [
        *QUOTATIONS,
        *map(dsml, ["</§invoke>", "a\n</§invoke>\nb", "end with </§parameter> here"]),
        *map(dsml, ["x = 'ls</§parameter>'", 'assert text.endswith("a</§tool_calls>")']),
    ],
)
def test_a_value_can_quote_markup(prompt_tokenizer, value):
    model, calls = Model(prompt_tokenizer, TOOLS), [("write", {"content": value, "path": "a"})]
    ids = encode(write(calls)[0] + EOS)
    assert encode(DSML)[0] in ids
    assert model.allowed_start(ids) == ids
