"""The steps that a `MarkupGuard` saves, and what it costs beside xgrammar.

A step is one forward pass. The turns are scripts, so no figure says anything of real weights.
The long ones repeat a sample text, which flatters n-gram lookup.
"""

import copy
import random
from collections import defaultdict
from functools import cache, partial
from uuid import uuid4

import pytest
from real_tokenizer import encode
from support import EOS, TOOLS, invoke, parameter, tokenizer_path, tool
from workloads import COMPLETIONS, USUAL, agent_turn, sample

from dsv4_stream import MarkupGuard, PromptTokenizer, State, StreamParser
from dsv4_stream.chat import ChatRequest

TURNS = {name: COMPLETIONS[name] for name in USUAL} | {
    "agent turn after 1k of reasoning": lambda: sample("english.md", 1000) + agent_turn(),
}
QUESTION = [{"role": "user", "content": "Why is the import slow?"}]
SIDES = ["dsv4_stream", "dsv4_stream, first turn", "parser alone", "xgrammar"]
DRAFT_LENGTH, LONGEST_NGRAM = 10, 3
BATCH, BATCH_DRAFT = 256, 4


@cache
def tokenizer():
    return PromptTokenizer(tokenizer_path())


def new_parser(tools=TOOLS):
    return StreamParser("thinking", tools=tools, vocabulary=tokenizer().vocabulary)


def look_up(context):
    """What followed the latest earlier occurrence of the context's end, the longest end first."""
    for size in range(LONGEST_NGRAM, 0, -1):
        at = context.rfind(context[-size:], 0, -1)
        if at >= 0:
            return context[at + size : at + size + DRAFT_LENGTH]
    return ""


def count_steps(prompt, ids, guard=None, drafts=False):
    """Each step accepts as much of its draft as is right, and gives one token more."""
    text = "".join(map(chr, prompt + ids))  # a character for each id, so that `rfind` can search
    parser, at, steps = new_parser(), len(prompt), 0
    while at < len(text):
        draft = look_up(text[:at]) if drafts else ""
        while not text.startswith(draft, at):
            draft = draft[:-1]
        given = text[at : at + len(draft) + 1]
        parser.feed_ids(list(map(ord, given)))
        forced = guard.forced_ids(parser) if guard else []
        parser.feed_ids(forced)
        assert text.startswith(given + "".join(map(chr, forced)), at)
        at, steps = at + len(given) + len(forced), steps + 1
    return steps


@pytest.mark.parametrize("name", TURNS)
def test_steps(benchmark, name):
    prompt, ids = (
        tokenizer().render(QUESTION, "thinking", tools=TOOLS).ids,
        encode(TURNS[name]() + EOS),
    )
    guard = MarkupGuard(tokenizer(), TOOLS)
    steps = {
        "plain": len(ids),
        "guard": benchmark.pedantic(count_steps, (prompt, ids, guard)),
        "lookup": count_steps(prompt, ids, drafts=True),
        "both": count_steps(prompt, ids, guard, drafts=True),
    }
    benchmark.extra_info.update(path="guard steps", workload=name, side="guard", units=len(ids))
    benchmark.extra_info.update(steps=steps)
    print(f"\n{name}:", *(f"{how} {n} ({len(ids) / n:.2f}×)" for how, n in steps.items()))


def many_tools(count):
    """The usual four, and more of four parameters each."""
    more = [
        tool(
            f"look_up_{n}",
            [f"key_{n}"],
            **{f"key_{n}": "string"},
            limit="integer",
            exact="boolean",
            scope="string",
        )
        for n in range(count - len(TOOLS))
    ]
    return TOOLS + more


@cache
def xgrammar_compiler():
    """Like our index of tokens, it is made once for a tokenizer, and is not timed."""
    xgrammar = pytest.importorskip("xgrammar")
    from transformers import PreTrainedTokenizerFast

    loaded = PreTrainedTokenizerFast(tokenizer_file=str(tokenizer_path()), eos_token=EOS)
    return xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(loaded), cache_enabled=False
    )


def compile_grammar(tools):
    compiler = xgrammar_compiler()
    from xgrammar import get_model_structural_tag

    return compiler.compile_structural_tag(
        get_model_structural_tag("deepseek_v4", tools, "auto", reasoning=True)
    )


@cache
def grammar(count):
    return compile_grammar(many_tools(count))


@pytest.mark.parametrize("side", ["dsv4_stream", "xgrammar"])
@pytest.mark.parametrize("count", [5, 20, 100])
def test_build_beside_an_engine(measure, count, side):
    xgrammar_compiler()
    MarkupGuard(tokenizer(), TOOLS)
    build = compile_grammar if side == "xgrammar" else lambda tools: MarkupGuard(tokenizer(), tools)
    measure("guard, build", f"{count} tools", side, lambda: many_tools(count), build, 1)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("count", [5, 20, 100])
def test_step_beside_an_engine(measure, count, side):
    """For each token of the agent turn: find what may come, and read the token."""
    xgrammar = pytest.importorskip("xgrammar")
    tools, ids = many_tools(count), encode(agent_turn() + EOS)
    used = MarkupGuard(tokenizer(), tools)
    mask = xgrammar.allocate_token_bitmask(1, len(tokenizer().vocabulary))

    def make():
        if side == "xgrammar":
            return xgrammar.GrammarMatcher(grammar(count))
        if side != "dsv4_stream, first turn":
            return used, new_parser(tools)
        # Guards with the same tools share their answers, so this one gets a tool of its own.
        return MarkupGuard(tokenizer(), [*tools, tool(f"new_{uuid4().hex}")]), new_parser(tools)

    def with_guard(made):
        guard, parser = made
        for each in ids:
            guard.allowed_ids(parser)
            parser.feed_ids([each])

    def with_parser(made):
        for each in ids:
            made[1].feed_ids([each])

    def with_xgrammar(matcher):
        for each in ids:
            matcher.fill_next_token_bitmask(mask)
            assert matcher.accept_token(each)

    work = {"xgrammar": with_xgrammar, "parser alone": with_parser}.get(side, with_guard)
    measure("guard, step", f"{count} tools", side, make, work, len(ids))


def opened(tools):
    tools = copy.deepcopy(tools)
    for each in tools:
        each["function"]["parameters"]["additionalProperties"] = True
    return tools


def even_mix():
    """A turn, and places in it: a quarter each in reasoning, prose, tags and values."""
    calls = agent_turn().partition("at once.")[2]
    page = parameter("path", "a.html"), parameter("content", sample("page.html", 200))
    calls = calls.replace(">\n", ">\n" + invoke("write_file", *page), 1)
    ids = encode(f"{sample('english.md', 200)}</think>{sample('english.md', 200)}{calls}{EOS}")
    parser, places = new_parser(), defaultdict(list)
    for at, each in enumerate(ids[:-BATCH_DRAFT]):
        places["tags" if parser.in_markup else parser.state].append(at)
        parser.feed_ids([each])
    kinds = [State.THINKING, State.CONTENT, "tags", State.PARAMETER]
    return ids, [at for kind in kinds for at in spread(places[kind], BATCH // 4)]


def short_calls():
    """Places all over the agent turn. Half of the rows are in its tags."""
    ids = encode(agent_turn() + EOS)
    return ids, spread(range(len(ids) - BATCH_DRAFT), BATCH)


def spread(places, count):
    return [places[n * len(places) // count] for n in range(count)]


BATCHES = {
    "even mix": (even_mix, many_tools(20)),
    "even mix, open schemas": (even_mix, opened(many_tools(20))),
    "short calls": (short_calls, many_tools(20)),
    "short calls, open schemas": (short_calls, opened(many_tools(20))),
}


def start_sequence(tools, ids):
    """What fills the rows of a sequence that has got this far. Each has tools of its own."""
    request = ChatRequest.parse({"messages": QUESTION, "tools": copy.deepcopy(tools)})
    completion = next(iter(request.turn(tokenizer())))
    for each in ids:
        completion.feed_ids([each])
    assert not completion.done
    return completion.fill_bitmask


def start_matcher(compiled, ids):
    from xgrammar import GrammarMatcher

    matcher = GrammarMatcher(compiled)
    assert all(map(matcher.accept_token, ids))

    def fill_bitmask(mask, row, draft):
        usable = 0
        matcher.fill_next_token_bitmask(mask, row)
        while usable < len(draft) and matcher.accept_token(draft[usable]):
            usable += 1
            matcher.fill_next_token_bitmask(mask, row + usable)
        matcher.rollback(usable)
        return usable

    return fill_bitmask


@cache
def batch(workload, side):
    make, tools = BATCHES[workload]
    ids, cuts = make()
    start = partial(start_sequence, tools)
    if side == "xgrammar":
        start = partial(start_matcher, compile_grammar(tools))
    random.Random(0).shuffle(cuts)
    return [(start(ids[:at]), ids[at : at + BATCH_DRAFT]) for at in cuts]


@pytest.mark.parametrize("side", ["dsv4_stream", "xgrammar"])
@pytest.mark.parametrize("workload", BATCHES)
def test_batch_beside_an_engine(measure, workload, side):
    """One step: five rows for each sequence. Every draft is right, which costs both sides most."""
    xgrammar = pytest.importorskip("xgrammar")
    mask = xgrammar.allocate_token_bitmask(BATCH * (BATCH_DRAFT + 1), len(tokenizer().vocabulary))

    def step(sequences):
        for n, (fill_bitmask, draft) in enumerate(sequences):
            assert fill_bitmask(mask, n * (BATCH_DRAFT + 1), draft) == BATCH_DRAFT

    sequences = batch(workload, side)
    measure("guard, batch", workload, side, lambda: sequences, step, 1)
