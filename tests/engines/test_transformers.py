"""Real `generate()` on a tiny random model, which a logits processor holds to a script."""

import copy
import re
import threading
from collections import defaultdict

import pytest
import torch
from support import (
    DSML,
    EOS,
    ROOT,
    TOOLS,
    block,
    dsml,
    fault_kinds,
    invoke,
    merged,
    outcome,
    parameter,
    run,
    tool,
)
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from dsv4_stream import (
    ContentDelta,
    Finish,
    ParameterDelta,
    ToolCallAbort,
    Vocabulary,
    encode_messages,
)
from dsv4_stream.integrations.transformers import (
    EventStreamer,
    MarkupMask,
    StopAtTurnEnd,
    ThinkingBudget,
    generate_events,
)

LS = block(invoke("shell", parameter("command", "ls 🦀")))
LS_CALL = {"name": "shell", "arguments": {"command": "ls 🦀"}}
COUNTING = "one two three four five six seven eight nine ten"


@pytest.fixture(scope="module")
def tokenizer(model_folder):
    return AutoTokenizer.from_pretrained(model_folder, padding_side="left")


@pytest.fixture(scope="module")
def model(model_folder):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model_folder)).eval()


class Script:
    """Forces each row's ids. A row that has run out repeats its last."""

    def __init__(self, rows, prompt_length):
        self.rows, self.prompt_length, self.steps = rows, prompt_length, 0

    def __call__(self, input_ids, scores):
        self.steps += 1
        position = input_ids.shape[1] - self.prompt_length
        forced = torch.full_like(scores, -torch.inf)
        for row, ids in enumerate(self.rows):
            forced[row, ids[min(position, len(ids) - 1)]] = 0
        return forced


def prompt(mode="chat", question="Go on."):
    return encode_messages([{"role": "user", "content": question}], mode)


def scripted(tokenizer, prompts, replies, **options):
    """Options for `generate()` that make it answer with `replies`, as text or as ids."""
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    rows = [tokenizer.encode(reply) if isinstance(reply, str) else reply for reply in replies]
    script = Script(rows, inputs.input_ids.shape[1])
    return {
        **inputs,
        "logits_processor": [script],
        "max_new_tokens": max(map(len, rows)),
        **options,
    }


def generate(model, tokenizer, options, criteria=(), **parser_options):
    """Each row's events, and the ids that were generated."""
    rows = defaultdict(list)
    streamer = EventStreamer(tokenizer, lambda row, e: rows[row].append(e), **parser_options)
    criteria = [StopAtTurnEnd(streamer), *criteria]
    ids = model.generate(**options, streamer=streamer, stopping_criteria=criteria)
    return [rows[row] for row in range(len(ids))], ids[:, options["input_ids"].shape[1] :]


def test_a_padded_batch_gives_each_row_its_own_turn(model, tokenizer):
    turns = [
        ("thinking", "Look.</think>On it." + LS + EOS, "stop"),
        ("chat", "Hi." + EOS, "stop"),
        ("thinking", " ".join([COUNTING] * 7), "length"),
    ]
    prompts = [prompt(mode, "Well? " * 3 * row) for row, (mode, _, _) in enumerate(turns)]
    options = scripted(tokenizer, prompts, [text for _, text, _ in turns])
    rows, _ = generate(model, tokenizer, options, tools=TOOLS)
    for events, (mode, text, finish) in zip(rows, turns, strict=True):
        assert merged(events) == merged(run(text, mode, finish, tools=TOOLS))
    assert [events[-1].reason for events in rows] == ["tool_calls", "stop", "length"]


def test_a_row_goes_on_from_its_prefill(model, tokenizer):
    opened, rest = LS.split("🦀")
    prompts = [prompt("thinking") + "Hm.</think>It is", prompt() + opened]
    options = scripted(tokenizer, prompts, [" four." + EOS, "🦀" + rest + EOS])
    (answer, call), _ = generate(model, tokenizer, options)
    assert merged(answer) == [ContentDelta(" four."), Finish("stop")]
    assert outcome(call)["tool_calls"] == [LS_CALL]


def test_markers_spelt_with_ordinary_tokens_are_text(model, tokenizer):
    spelt = tokenizer.encode("</") + tokenizer.encode("think>")
    options = scripted(
        tokenizer, [prompt("thinking")], [spelt + tokenizer.encode("</think>A" + EOS)]
    )
    [events], _ = generate(model, tokenizer, options)
    assert (outcome(events)["reasoning_content"], outcome(events)["content"]) == ("</think>", "A")


def test_eos_in_an_open_value_ends_the_turn(model, tokenizer):
    unclosed = LS[: LS.index(dsml("</§parameter"))]
    replies = [unclosed + EOS, unclosed + dsml("</§>") + EOS]
    options = scripted(tokenizer, [prompt()] * 2, replies, pad_token_id=2)
    (broken, repaired), _ = generate(model, tokenizer, options, tools=TOOLS, pad_token_id=2)
    assert [e.text for e in merged(broken) if isinstance(e, ParameterDelta)] == ["ls 🦀"]
    assert ToolCallAbort(0) in broken
    assert broken[-1] == Finish("stop")
    assert outcome(repaired)["tool_calls"] == [LS_CALL]


def test_strict_mode_sees_the_eos(model, tokenizer):
    options = scripted(tokenizer, [prompt()], ["Hi." + EOS])
    [events], _ = generate(model, tokenizer, options, strict=True)
    assert merged(events) == [ContentDelta("Hi."), Finish("stop")]


def test_a_stop_string_ends_the_row_but_not_in_reasoning(model, tokenizer):
    options = scripted(tokenizer, [prompt("thinking")], ["three</think>" + COUNTING])
    [events], [ids] = generate(model, tokenizer, options, stop=[" three", "three"])
    assert outcome(events) == outcome(run("three</think>one two", "thinking"))
    assert tokenizer.decode(ids) == "three</think>one two three four"


def test_an_invented_next_turn_ends_the_row(model, tokenizer):
    options = scripted(tokenizer, [prompt()], [LS + "<｜User｜>" + COUNTING])
    [events], [ids] = generate(model, tokenizer, options)
    assert (outcome(events)["tool_calls"], events[-1].reason) == ([LS_CALL], "tool_calls")
    assert tokenizer.decode(ids) == LS + "<｜User｜>one"


def test_padding_after_another_criterion_is_a_cut(model, tokenizer):
    def end_first_row(input_ids, scores, **kwargs):
        return torch.tensor([True, False])

    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token = "<｜▁pad▁｜>"
    replies = [COUNTING, COUNTING + EOS]
    options = scripted(tokenizer, [prompt()] * 2, replies, pad_token_id=tokenizer.pad_token_id)
    rows, _ = generate(model, tokenizer, options, [end_first_row])
    ends = [(outcome(events)["content"], events[-1].reason) for events in rows]
    assert ends == [("one", "length"), (COUNTING, "stop")]


def iterate(model, tokenizer, options, **parser_options):
    pairs = list(generate_events(model, tokenizer, parser_options=parser_options, **options))
    return [[e for at, e in pairs if at == row] for row in range(len(options["input_ids"]))]


def test_by_default_a_row_that_a_criterion_cuts_completes_no_call(model, tokenizer):
    unclosed = LS[: LS.index(dsml("</§invoke"))]
    options = scripted(tokenizer, [prompt()] * 2, [LS + EOS, unclosed + EOS])
    width = options["input_ids"].shape[1] + len(tokenizer.encode(unclosed))

    def cut_first_row(input_ids, scores, **kwargs):
        return torch.tensor([input_ids.shape[1] == width, False])

    (cut, _), _ = generate(model, tokenizer, options, [cut_first_row], tools=TOOLS)
    assert (outcome(cut)["tool_calls"], cut[-1]) == ([], Finish("length"))
    options["stopping_criteria"] = [cut_first_row]
    cut, stopped = iterate(model, tokenizer, options, tools=TOOLS)
    assert (outcome(cut)["tool_calls"], cut[-1]) == ([], Finish("length"))
    assert outcome(stopped)["tool_calls"] == [LS_CALL]


def test_a_row_on_its_own_is_never_padded(model, tokenizer):
    options = scripted(tokenizer, [prompt()], [LS[: LS.index(dsml("</§invoke"))] + EOS])
    [events], _ = generate(model, tokenizer, options, tools=TOOLS)
    assert outcome(events)["tool_calls"] == [LS_CALL]


def test_a_vocabulary_from_the_tokenizer(tokenizer, vocabulary):
    for loaded in (tokenizer, tokenizer.backend_tokenizer):
        assert Vocabulary.from_tokenizer(loaded).table.fingerprint == vocabulary.table.fingerprint
    with pytest.raises(TypeError, match="from_tokenizer"):
        EventStreamer(tokenizer, print, vocabulary=tokenizer)


def test_assisted_decoding(model, tokenizer, monkeypatch):
    shapes, put = [], EventStreamer.put
    monkeypatch.setattr(
        EventStreamer, "put", lambda s, ids: (shapes.append(ids.shape), put(s, ids))
    )
    text = "Look.</think>" + LS + EOS
    options = scripted(
        tokenizer, [prompt("thinking")], [text], assistant_model=copy.deepcopy(model)
    )
    [events], _ = generate(model, tokenizer, options)
    assert merged(events) == merged(run(text, "thinking"))
    assert max(shape[1] for shape in shapes[1:]) > 1


def test_misuse_is_named(model, tokenizer):
    options = scripted(tokenizer, [prompt()], ["Hi." + EOS])
    streamer = EventStreamer(tokenizer, lambda row, event: None)
    with pytest.raises(RuntimeError, match="streamer="):
        model.generate(**options, stopping_criteria=[StopAtTurnEnd(streamer)])
    model.generate(**options, streamer=streamer)
    with pytest.raises(RuntimeError, match="make a new one"):
        model.generate(**options, streamer=streamer)
    with pytest.raises(ValueError, match="0 or more"):
        ThinkingBudget(tokenizer, -1, 5)


def test_the_iterator_gives_what_the_callback_gets(model, tokenizer):
    options = scripted(tokenizer, [prompt()] * 2, [LS + EOS, COUNTING])
    pairs = list(generate_events(model, tokenizer, parser_options={"stop": "six"}, **options))
    rows, _ = generate(model, tokenizer, options, stop="six")
    assert [[event for at, event in pairs if at == row] for row in (0, 1)] == rows


def test_an_error_in_generate_reaches_the_iterator(model, tokenizer):
    options = scripted(tokenizer, [prompt()], [COUNTING])
    [script] = options["logits_processor"]

    def fail_later(input_ids, scores):
        if script.steps == 2:
            raise MemoryError("out of memory")
        return scores

    options["logits_processor"].append(fail_later)
    events = generate_events(model, tokenizer, **options)
    assert next(events) == (0, ContentDelta("one"))
    with pytest.raises(MemoryError):
        next(events)


def test_options_that_generate_refuses_reach_the_iterator(model, tokenizer):
    options = scripted(tokenizer, [prompt()], [COUNTING], num_beams=2)
    with pytest.raises(ValueError, match="beam"):
        next(generate_events(model, tokenizer, **options))


def test_padding_on_the_right_is_refused(model, tokenizer):
    inputs = tokenizer([prompt(), "Hi"], padding=True, padding_side="right", return_tensors="pt")
    with pytest.raises(ValueError, match="padding_side"):
        list(generate_events(model, tokenizer, max_new_tokens=1, **inputs))


def test_the_iterator_takes_the_stop_strings_of_generate(model, tokenizer):
    options = scripted(tokenizer, [prompt()], [COUNTING], stop_strings=[" three"])
    events = [event for _, event in generate_events(model, tokenizer, **options)]
    assert outcome(events)["content"] == "one two three"


def test_closing_the_iterator_stops_the_generation(model, tokenizer):
    options = scripted(tokenizer, [prompt()], [COUNTING], max_new_tokens=2500)
    threads = set(threading.enumerate())  # those of earlier tests may end meanwhile
    events = generate_events(model, tokenizer, **options)
    next(events)
    events.close()
    assert set(threading.enumerate()) <= threads
    assert options["logits_processor"][0].steps < 4000


class Rambler:
    """Prefers " hm" for ever. After a `</think>` of this turn it prefers "Done" and then EOS."""

    def __init__(self, tokenizer, prompt_length, start=""):
        self.prompt_length, self.start = prompt_length, tokenizer.encode(start)
        self.hm, self.think_end, self.done = tokenizer.encode(" hm</think>Done")

    def __call__(self, input_ids, scores):
        scores = scores.clone()
        for row, ids in enumerate(input_ids[:, self.prompt_length :].tolist()):
            follower = {self.think_end: self.done, self.done: 1}.get(ids[-1]) if ids else None
            opening = self.start[len(ids) :]
            scores[row, opening[0] if opening else follower or self.hm] += 100
        return scores


def with_budget(model, tokenizer, prompts, budget, start="", **options):
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    width = inputs.input_ids.shape[1]
    processors = [Rambler(tokenizer, width, start), ThinkingBudget(tokenizer, budget, width)]
    ids = model.generate(**inputs, logits_processor=processors, **{"max_new_tokens": 8, **options})
    return [tokenizer.decode(row, skip_special_tokens=True) for row in ids[:, width:]]


@pytest.mark.parametrize("budget", [0, 1, 3])
@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "top_k": 5}], ids=["greedy", "sampled"]
)
def test_a_budget_ends_the_reasoning_of_each_row_that_has_some(model, tokenizer, budget, options):
    ended, untouched = " hm" * budget + "</think>Done", " hm" * 8
    rows = {
        prompt("thinking"): ended,
        prompt("thinking", "What is </think> for? " * 5): ended,
        prompt("thinking") + "Let me see, one two three four": ended,
        prompt("thinking") + "Easy.</think>It is": untouched,
        prompt("chat"): untouched,
        prompt("chat", "What is <think> for?"): untouched,
    }
    assert with_budget(model, tokenizer, list(rows), budget, **options) == list(rows.values())


@pytest.mark.parametrize(
    ("mode", "start", "budget", "expected"),
    [
        ("thinking", "So</think>", 3, "So</think>Done"),
        ("thinking", "<｜Assistant｜>So", 3, "<｜Assistant｜>So hm</think>Done"),
        ("chat", "<think>", 3, "<think> hm hm</think>Done"),
        ("chat", "<think>", 0, "<think></think>Done"),
        ("chat", "Use<think>", 3, "Use<think>" + " hm" * 6),
    ],
)
def test_a_budget_follows_what_the_model_does(model, tokenizer, mode, start, budget, expected):
    assert with_budget(model, tokenizer, [prompt(mode)], budget, start) == [expected]


def test_a_budget_that_ends_inside_a_call_in_the_reasoning_makes_no_call(model, tokenizer):
    opened, closers = LS.split("🦀")
    budget = len(tokenizer.encode("Try" + opened))
    reply = tokenizer.encode("Try" + opened) + tokenizer.encode("x" + closers + EOS)
    options = scripted(tokenizer, [prompt("thinking")], [reply])
    options["logits_processor"].append(
        ThinkingBudget(tokenizer, budget, len(options["input_ids"][0]))
    )
    [events], [ids] = generate(model, tokenizer, options, tools=TOOLS)
    assert tokenizer.decode(ids) == "Try" + opened + "</think>" + closers + EOS
    assert outcome(events)["tool_calls"] == []


def test_a_budget_that_ends_right_after_a_call_in_the_reasoning_holds(model, tokenizer):
    budget = len(tokenizer.encode("Try" + LS))
    replies = with_budget(
        model, tokenizer, [prompt("thinking")], budget, "Try" + LS, max_new_tokens=budget + 5
    )
    assert replies == ["Try" + LS + "</think>Done"]


@pytest.mark.parametrize("line_breaks", ["", "\n", "\n\n"])
def test_no_budget_runs_a_call_that_was_only_drafted(model, tokenizer, line_breaks):
    """One row for each place where the budget may end. Its earlier reasoning is prefilled."""
    reasoning, start = tokenizer.encode("Try" + LS + "\nNo"), tokenizer.encode(prompt("thinking"))
    budget = 2
    ends = range(budget, len(reasoning) + 1)
    inputs = tokenizer.pad(
        {"input_ids": [start + reasoning[: end - budget] for end in ends]}, return_tensors="pt"
    )
    after = tokenizer.encode("\n") * len(line_breaks) + tokenizer.encode(EOS)
    width = inputs.input_ids.shape[1]
    script = Script([[*reasoning[end - budget : end], 0, *after] for end in ends], width)
    processors = [script, ThinkingBudget(tokenizer, budget, width)]
    options = {**inputs, "logits_processor": processors, "max_new_tokens": 9}
    for events in iterate(model, tokenizer, options, tools=TOOLS):
        ended = outcome(events)
        assert (ended["tool_calls"], ended["content"].strip(), events[-1]) == (
            [],
            "",
            Finish("stop"),
        )


def test_a_budget_leaves_a_call_that_the_model_ended_in_time(model, tokenizer):
    options = scripted(tokenizer, [prompt("thinking")], ["Try" + LS + "</think>" + EOS])
    budget = options["max_new_tokens"] - 1
    options["logits_processor"].append(
        ThinkingBudget(tokenizer, budget, len(options["input_ids"][0]))
    )
    [events] = iterate(model, tokenizer, options, tools=TOOLS)
    assert outcome(events)["tool_calls"] == [LS_CALL]


def test_a_budget_lets_a_character_be_finished(model, tokenizer):
    assert len(tokenizer.encode("🦀")) > 1
    assert with_budget(model, tokenizer, [prompt("thinking")], 2, "So🦀") == ["So🦀</think>Done"]


def test_a_loop_is_ended_in_the_reasoning_alone(model, tokenizer):
    """To save time, all but the end of each reply is given with the prompt."""
    rule = "-" * 64 + " "
    rows = [
        ("thinking", rule * 600),
        ("thinking", "".join(f"{rule}{number}\n" for number in range(600))),
        ("thinking", "So</think>" + rule * 600),
        ("chat", rule * 600),
    ]
    ids = [tokenizer.encode(prompt(mode)) + tokenizer.encode(text)[:510] for mode, text in rows]
    inputs = tokenizer.pad({"input_ids": ids}, return_tensors="pt")
    width = inputs.input_ids.shape[1]
    processors = [Rambler(tokenizer, width), ThinkingBudget(tokenizer, None, width - 510)]
    ids = model.generate(**inputs, logits_processor=processors, max_new_tokens=4)
    assert tokenizer.batch_decode(ids[:, width:]) == [" hm hm</think>Done", *[" hm" * 4] * 3]


def steer(processor, ids, wanted):
    """The ids that a model writes after `ids`, if it wants these. It is asked no more after EOS."""
    written = []
    while wanted and 1 not in written:
        scores = torch.zeros(1, 129_280)
        scores[0, wanted[0]] = 100
        written.append(int(processor(torch.tensor([ids + written]), scores).argmax()))
        wanted = wanted[written[-1] == wanted[0] :]
    return written


@pytest.mark.parametrize("budget", [None, 50_000])
@pytest.mark.parametrize("end_loops", [True, False])
def test_a_loop_is_ended_between_characters_unless_it_is_allowed(tokenizer, budget, end_loops):
    start, crab = tokenizer.encode(prompt("thinking")), tokenizer.encode("🦀")
    reasoning = tokenizer.encode(" hm") * (128 * 50 - 1)
    options = {} if end_loops else {"end_loops": False}
    processor = ThinkingBudget(tokenizer, budget, len(start), **options)
    written = tokenizer.decode(steer(processor, start + reasoning, crab * 2))
    assert written == ("🦀</think>🦀" if end_loops else "🦀🦀")


def test_an_ended_loop_runs_no_call_that_was_only_drafted(tokenizer):
    start, draft = tokenizer.encode(prompt("thinking")), tokenizer.encode(LS)
    reasoning = tokenizer.encode(" hm") * (128 * 50 - len(draft)) + draft
    written = steer(ThinkingBudget(tokenizer, None, len(start)), start + reasoning, [1])
    assert tokenizer.decode(written) == "</think>\n\n\n" + EOS
    assert outcome(run(tokenizer.decode(reasoning + written), "thinking"))["tool_calls"] == []


class Nudge:
    """The mask leaves a model free in prose and values. This starts a block and ends values."""

    def __init__(self, tokenizer, prompt_length):
        self.tokenizer, self.prompt_length = tokenizer, prompt_length
        self.start = tokenizer.encode("\n\n<" + DSML)

    def __call__(self, input_ids, scores):
        scores = scores.clone()
        for row, ids in enumerate(input_ids[:, self.prompt_length :].tolist()):
            _, opener, value = self.tokenizer.decode(ids).rpartition('string="true">')
            if len(ids) < len(self.start):
                wanted = self.start[len(ids)]
            elif opener and value and DSML not in value:
                # The guard closes a value only where it ends plainly, as in a line of one word.
                steps = {"\nx</": DSML, "\nx": "</", "\n": "x", "": "\n"}
                step = next(step for end, step in steps.items() if value.endswith(end))
                [wanted] = self.tokenizer.encode(step)
            else:
                continue
            scores[row], scores[row, wanted] = -torch.inf, 0
        return scores


@pytest.mark.parametrize(
    ("rows", "search"),
    [
        (4, {"do_sample": True}),
        (1, {"num_beams": 2, "num_return_sequences": 2}),
        (1, {"prompt_lookup_num_tokens": 3}),
    ],
    ids=["sampled", "beams", "lookup"],
)
def test_under_the_mask_a_random_model_writes_valid_calls(model, tokenizer, rows, search):
    tools = [tool("get", ["id"], id="string", 城市="string"), tool("get_all", ["a"], a="string")]
    prompts = [prompt("chat", "Well? " * (row + 1)) for row in range(rows)]
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    width = inputs.input_ids.shape[1]
    processors = [Nudge(tokenizer, width), MarkupMask(tokenizer, tools, max_calls=2)]
    torch.manual_seed(0)
    ids = model.generate(**inputs, logits_processor=processors, max_new_tokens=250, **search)
    for text in tokenizer.batch_decode(ids[:, width:]):
        events = run(text, finish=None, tools=tools)
        assert (fault_kinds(events), events[-1]) == ([], Finish("tool_calls")), text
        for call in outcome(events)["tool_calls"]:
            keys = {"get": [{"id"}, {"id", "城市"}], "get_all": [{"a"}]}[call["name"]]
            assert set(call["arguments"]) in keys


def test_the_mask_wins_over_a_processor_that_bans_all_that_it_allows(model, tokenizer):
    options = scripted(tokenizer, [prompt() + LS], ["More"], do_sample=True)
    options["logits_processor"].append(MarkupMask(tokenizer, TOOLS))
    assert model.generate(**options)[0, -1] == tokenizer.eos_token_id


@pytest.mark.parametrize("search", ["assistant", "lookup", "beams"])
def test_a_budget_holds_when_tokens_are_taken_back(model, tokenizer, search):
    options = {
        "assistant": {"assistant_model": copy.deepcopy(model)},
        "lookup": {"prompt_lookup_num_tokens": 4},
        "beams": {"num_beams": 3, "length_penalty": 0, "max_new_tokens": 6},
    }[search]
    prompts = [prompt("thinking", " hm" * 9)]
    assert with_budget(model, tokenizer, prompts, 3, **options) == [" hm hm hm</think>Done"]


def test_the_example_in_the_docs(model, tokenizer, monkeypatch, capsys):
    page = (ROOT / "docs" / "transformers.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    reply = "Ask.</think>One moment." + block(invoke("forecast", parameter("city", "Tartu"))) + EOS
    steered = copy.deepcopy(model)

    def generate_reply(input_ids, logits_processor, **options):
        script = Script([tokenizer.encode(reply)], input_ids.shape[1])
        return model.generate(input_ids, logits_processor=[script, *logits_processor], **options)

    steered.generate = generate_reply
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda *_, **__: tokenizer)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: steered)
    exec(example, {})
    assert capsys.readouterr().out == 'Ask.One moment.\ncall forecast {"city": "Tartu"}\n'
