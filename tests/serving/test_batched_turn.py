"""What a batched engine and a trainer need of a turn: masks, forced ids, loops and rollouts."""

import copy
import pickle
import random
import runpy

import damage
import numpy as np
import pytest
from real_tokenizer import decode, encode
from support import EOS, ROOT, TOOLS, block, dsml, fault_kinds, invoke, merged, outcome, parameter

from dsv4_stream import MarkupGuard, StreamParser
from dsv4_stream.chat import ChatRequest
from dsv4_stream.responses import ResponsesRequest
from dsv4_stream.serving import ReplyError

LS = invoke("shell", parameter("command", "ls"))
BROKEN = invoke("forecast", parameter("city", "a"), parameter("city", "b"))
REST_OF_FORECAST = parameter("city", "a") + dsml("</§invoke>\n</§tool_calls>") + EOS
LOOP = "Let me check that again.\n" * 3000


@pytest.fixture
def new_turn(prompt_tokenizer):
    def make(options=None, **body):
        body = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, **body}
        return ChatRequest.parse(body).turn(prompt_tokenizer, grammars=(), **(options or {}))

    return make


def play(turn, *texts, size=1, as_text=False):
    events = []
    for completion, text in zip(turn, texts, strict=True):
        ids = encode(text)
        for at in range(0, len(ids), size):
            some = ids[at : at + size]
            if not completion.done:
                events += completion.feed(decode(some)) if as_text else completion.feed_ids(some)
        events += completion.finish()
    return events


def allowed(completion, draft=()):
    """For each row, the ids that are allowed, or None for all."""
    mask = np.zeros((len(draft) + 1, 4040), np.int32)
    completion.fill_bitmask(mask, 0, draft)
    bits = np.unpackbits(mask.view(np.uint8), axis=1, bitorder="little")
    return [None if row.all() else np.flatnonzero(row).tolist() for row in bits]


def names_allowed(completion, text=""):
    completion.feed_ids(encode(dsml(text)))
    return {decode([each]) for each in allowed(completion)[0]}


def test_a_completions_mask_is_that_of_the_guard(new_turn, prompt_tokenizer, vocabulary):
    guard, rng = MarkupGuard(prompt_tokenizer, damage.TOOLS), random.Random(0)
    for _ in range(6):
        ids = encode("Hm.</think>" + damage.write(damage.random_calls(rng))[0] + EOS)
        completion = next(iter(new_turn(tools=damage.TOOLS)))
        parser = StreamParser("thinking", tools=damage.TOOLS, vocabulary=vocabulary)
        expected, forced = [], []
        for each in ids:
            expected.append(guard.allowed_ids(parser) and sorted(guard.allowed_ids(parser)))
            forced.append(guard.forced_ids(parser))
            parser.feed_ids([each])
        for at in range(0, len(ids) - 4, 3):
            assert allowed(completion, ids[at : at + 3]) == expected[at : at + 4]
            assert completion.forced_ids() == forced[at]
            completion.feed_ids(ids[at : at + 3])


def test_the_mask_keeps_to_the_choice_of_tools(new_turn):
    only = [{"type": "function", "function": {"name": "forecast"}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": only}}
    completion = next(iter(new_turn(tool_choice=choice, reasoning_effort="none")))
    assert '<｜DSML｜invoke name="forecast' in decode(completion.forced_ids())


def test_the_mask_knows_custom_and_namespaced_tools(prompt_tokenizer):
    member = {"type": "function", "name": "read", "parameters": {"properties": {}}}
    for tool, expected in [
        ({"type": "custom", "name": "patch"}, 'patch">\n<｜DSML｜parameter name="input" string'),
        ({"type": "namespace", "name": "fs", "tools": [member]}, "fs__read"),
    ]:
        body = {
            "input": "Hi",
            "tools": [tool],
            "tool_choice": "required",
            "reasoning_effort": "none",
        }
        turn = ResponsesRequest.parse(body).turn(prompt_tokenizer)
        assert expected in decode(next(iter(turn)).forced_ids())


def test_the_mask_holds_a_second_try(new_turn):
    completions = iter(new_turn())
    first = next(completions)
    first.feed_ids(encode("</think>" + block(LS, BROKEN) + EOS))
    assert (allowed(first), first.forced_ids()) == ([None], [])
    first.finish()
    names = names_allowed(next(completions), '<§parameter name="')
    assert {"city", "days"} <= names
    assert "command" not in names


def test_forced_ids_keep_within_the_limit(new_turn):
    turn = new_turn(tool_choice="required", reasoning_effort="none", max_tokens=3)
    assert len(next(iter(turn)).forced_ids()) == 3


def test_with_no_tools_every_row_is_free(new_turn):
    assert allowed(next(iter(new_turn(tools=None))), encode(block(LS))[:5]) == [None] * 6


@pytest.mark.parametrize(("size", "stop"), [(2, None), (4, None), (7, " it")])
def test_ids_in_groups_give_what_they_give_alone(new_turn, size, stop):
    for text, *_ in damage.cases("one token", 40):
        one, several = (new_turn({"retries": 0}, tools=damage.TOOLS, stop=stop) for _ in "ab")
        text = f"Hm, 龘.</think>{text}{EOS} more"
        try:
            expected = merged(play(one, text))
        except ReplyError:
            continue
        assert (merged(play(several, text, size=size)), several.usage) == (expected, one.usage)


@pytest.mark.parametrize("budget", [None, 9])
def test_usage_keeps_within_max_tokens(new_turn, budget):
    turn = new_turn({"thinking_budget": budget}, max_tokens=10)
    assert play(turn, "word " * 20, size=4)[-1].reason == "length"
    assert turn.usage.completion_tokens == 10


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("loop", [LOOP, "<think>" * 9000], ids=["words", "tags"])
def test_a_loop_in_the_reasoning_is_ended(new_turn, loop, as_text):
    turn = new_turn()
    events = play(turn, "So. " + loop, "Done." + EOS, size=4, as_text=as_text)
    assert fault_kinds(events).count("reasoning-loop") == 1
    assert (outcome(events)["content"], turn.retried) == ("Done.", 0)
    assert len(outcome(events)["reasoning_content"]) < 17_000


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"{LOOP}</think>Done.", {"end_loops": False}),
        (f"</think>{LOOP}", {}),
        ("</think>" + block(invoke("shell", parameter("command", LOOP))), {}),
        ("Hm." + block(invoke("shell", parameter("command", LOOP[:40_000]))), {}),
    ],
    ids=["allowed", "in the answer", "in an argument", "in an argument in the reasoning"],
)
def test_other_repetition_goes_on(new_turn, text, options):
    assert "reasoning-loop" not in fault_kinds(play(new_turn(options), text + EOS, size=4))


def test_a_loop_after_a_draft_that_was_left_open_is_ended_at_last(new_turn):
    draft = block(LS).partition("</")[0]
    events = play(new_turn(), f"Hm.{draft}\n{LOOP * 2}", "Done." + EOS, size=64)
    assert (outcome(events)["content"], outcome(events)["tool_calls"]) == ("Done.", [])


@pytest.mark.parametrize("tools", [TOOLS, None])
def test_padding_in_a_draft_is_refused(new_turn, tools):
    completion, mask = next(iter(new_turn(tools=tools))), np.zeros((5, 4040), np.int32)
    assert completion.fill_bitmask(mask, np.int64(1), [5, -1, -1]) == 1


def test_no_try_is_taken_with_no_tokens_left(new_turn):
    text = "</think>" + block(LS, BROKEN) + EOS
    events = play(new_turn(max_tokens=len(encode(text))), text)
    assert (len(outcome(events)["tool_calls"]), events[-1].reason) == (1, "tool_calls")


@pytest.mark.parametrize("size", [1, 4])
def test_the_answer_after_a_draft_is_not_counted_as_reasoning(new_turn, size):
    turn, thought = new_turn(), f"Hm.{block(LS)}</think>"
    play(turn, f"{thought}No need to run it.{EOS}", size=size)
    assert turn.usage.reasoning_tokens == len(encode(thought))


def test_a_rollout_can_be_bridged(new_turn, prompt_tokenizer):
    turn = new_turn({"thinking_budget": 1})
    play(turn, "Hm so", block(LS) + EOS)
    rollout, result = turn.rollout(), {"role": "tool", "tool_call_id": "a", "content": "ok"}
    bridged = prompt_tokenizer.bridge(rollout, [], [result], "thinking", tools=TOOLS)
    rest = bridged.ids[len(rollout.ids) :]
    assert decode(rest).startswith("<｜User｜><tool_result>ok")
    assert bridged.sampled == rollout.sampled + [False] * len(rest)
    assert bridged.message_indices[len(rollout.ids)] == 2


def parts(turn):
    """The turn's part of its rollout: what was sampled, and what was put in."""
    rollout = turn.rollout()
    start = rollout.message_indices.count(-1)
    assert not any(rollout.sampled[:start])
    pairs = list(zip(rollout.ids, rollout.sampled, strict=True))[start:]
    return [i for i, sampled in pairs if sampled], decode(
        [i for i, sampled in pairs if not sampled]
    )


def test_a_rollout_has_the_very_ids_and_marks_what_the_turn_put_in(new_turn):
    turn, odd = new_turn({"thinking_budget": 3}), [*encode("H"), *encode("m"), *encode(".")]
    completions = iter(turn)
    first = next(completions)
    first.feed_ids([*odd, *encode(" unused")])
    first.finish()
    second = next(completions)
    second.feed_ids(encode("Yes" + EOS))
    second.finish()
    assert turn.rollout().ids == second.ids + encode("Yes" + EOS)
    assert parts(turn) == (odd + encode("Yes" + EOS), "</think>")


@pytest.mark.parametrize("size", [1, 1000])
def test_a_rollout_leaves_out_the_try_that_was_thrown_away(new_turn, size):
    turn, kept = new_turn(), dsml("Hm.</think>Ok.\n\n<§tool_calls>\n") + LS
    play(turn, kept + BROKEN + dsml("</§tool_calls>") + EOS, REST_OF_FORECAST, size=size)
    opener = dsml('<§invoke name="forecast">\n')
    assert parts(turn) == (encode(kept) + encode(REST_OF_FORECAST), opener)


def test_a_rollout_works_after_an_error(new_turn):
    turn, text = new_turn({"retries": 0}), "</think>" + block(BROKEN) + EOS
    with pytest.raises(ReplyError):
        play(turn, text)
    assert parts(turn) == (encode(text), "")


def test_the_next_completion_does_not_read_the_reasoning_again(new_turn, vocabulary, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        vocabulary.__class__, "decode", lambda _, ids: decoded.extend(ids) or "</think>"
    )
    completions = iter(new_turn(tool_choice="required"))
    first = next(completions)
    first.feed_ids([*range(1000, 3000), vocabulary.think_end_id])
    first.finish()
    assert len(next(completions).ids) > 2000 > 10 > len(decoded)


@pytest.mark.parametrize("clone", [pickle.dumps, copy.deepcopy])
def test_a_turn_refuses_to_be_pickled(new_turn, clone):
    turn = new_turn()
    for each in (turn, next(iter(turn))):
        with pytest.raises(TypeError, match="one process"):
            clone(each)


def test_the_example_of_a_batched_engine(prompt_tokenizer):
    generate = runpy.run_path(str(ROOT / "examples" / "batched_engine.py"))["generate"]
    sequences, steps = generate(prompt_tokenizer, ["Tartu", "São Paulo"])
    for each, city in zip(sequences, ["Tartu", "São Paulo"], strict=True):
        assert outcome(each.events)["tool_calls"] == [
            {"name": "forecast", "arguments": {"city": city}}
        ]
        assert (fault_kinds(each.events), steps < len(each.sampled) / 3) == ([], True)
