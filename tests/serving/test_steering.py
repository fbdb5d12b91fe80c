"""A steered turn, with a script of completions in place of an engine."""

from types import SimpleNamespace

import pytest
from support import EOS, TOOLS, block, case_id, dsml, invoke, outcome, parameter, run, vectors

from dsv4_stream import ContentDelta, Fault, Finish, ReasoningDelta, ToolCallEnd
from dsv4_stream.chat.reading import read_request
from dsv4_stream.format.dialects import BOS, V4
from dsv4_stream.serving.chunks import Chunk, Logprob
from dsv4_stream.serving.meter import Meter
from dsv4_stream.serving.plan import Plan
from dsv4_stream.serving.steering import Rules, Steering

OPEN_BLOCK = dsml("\n\n<§tool_calls>\n")
OPEN_SHELL = dsml('<§invoke name="shell">\n')
CLOSE_BLOCK = dsml("</§tool_calls>")
REST_OF_LS = parameter("command", "ls") + dsml("</§invoke>\n") + CLOSE_BLOCK
LS = {"name": "shell", "arguments": {"command": "ls"}}
BROKEN = invoke("shell", parameter("command", "rm"), parameter("command", "rm -r"))
FORECAST = invoke("forecast", parameter("city", "Rome"))
NAMED = {"type": "function", "function": {"name": "shell"}}
STRICT = [{**TOOLS[0], "function": {**TOOLS[0]["function"], "strict": True}}, *TOOLS[1:]]
JSON_FORMAT = {"response_format": {"type": "json_object"}}
sizes = pytest.mark.parametrize("size", [1, 7, 10_000])


def steer(*completions, size=1, ending="stop", rules=None, **body):
    """Each completion is a text, cut into tokens of `size`, or chunks, or a function of its leg."""
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, **body}
    plan = Plan(read_request(body, V4), V4, reasons_first=True)
    rules = Rules(**{"max_tokens": 10_000, "retries": 1, **(rules or {})})
    steering = Steering(plan, rules, Meter(None, 0, plan.is_reasoning))
    script, events, legs = iter(completions), [], []
    while not (events and isinstance(events[-1], Finish)):
        leg = steering.next_leg()
        added = "".join(segment.text for segment in leg.segments)
        legs.append(SimpleNamespace(added=added, prompt=plan.prompt + added, **leg._asdict()))
        said = next(script)
        said = said(legs[-1]) if callable(said) else said
        if isinstance(said, str):
            said = [Chunk(said[at : at + size]) for at in range(0, len(said), size)]
        for chunk in [*said, Chunk(ending=ending)]:
            if not steering.wants_no_more:
                events += steering.feed([chunk])
        events += steering.end_leg()
    usage = steering.meter.usage()
    return SimpleNamespace(
        **outcome(events), events=events, legs=legs, usage=usage, steering=steering
    )


def tokens(*texts):
    return [Chunk(text) for text in texts]


def counted(text, so_far):
    return Chunk(text, completion_tokens=so_far)


@pytest.mark.parametrize(
    "first", [tokens("a", "b", "c", "d", "e"), [counted("ab", 2), counted("cde", 5)]]
)
def test_the_budget_ends_the_reasoning(first):
    turn = steer(first, tokens("Yes"), rules={"thinking_budget": 3})
    assert (turn.reasoning_content, turn.content, turn.finish_reason) == ("abc", "Yes", "stop")
    assert (turn.legs[1].added, turn.usage.reasoning_tokens) == ("abc</think>", 3)
    assert turn.legs[1].segments[-1] == ("</think>", True)


@pytest.mark.parametrize("draft", [block(FORECAST), OPEN_BLOCK + FORECAST.partition("Rome")[0]])
@pytest.mark.parametrize("choice", ["auto", NAMED])
def test_a_draft_that_the_budget_ends_is_reasoning(draft, choice):
    rest = REST_OF_LS if choice == NAMED else ""
    turn = steer(tokens("So", draft, " no"), rest, rules={"thinking_budget": 2}, tool_choice=choice)
    assert (turn.reasoning_content, turn.content) == ("So" + draft, "")
    assert turn.tool_calls == ([LS] if choice == NAMED else [])


def test_no_retry_where_no_call_is_wanted():
    assert len(steer("</think>" + block(BROKEN), tools=None).legs) == 1


def test_a_budget_that_is_not_spent_costs_no_second_completion():
    turn = steer(tokens("a", "</think>", *"A long answer"), rules={"thinking_budget": 3})
    assert (turn.content, len(turn.legs)) == ("A long answer", 1)


def test_a_budget_of_nothing():
    turn = steer(REST_OF_LS, rules={"thinking_budget": 0}, tool_choice=NAMED)
    assert (turn.legs[0].added, turn.tool_calls) == ("</think>" + OPEN_BLOCK + OPEN_SHELL, [LS])


def test_max_tokens_covers_all_completions():
    rules = {"thinking_budget": 3, "max_tokens": 10}
    assert steer("abc", "Yes", rules=rules).legs[1].max_tokens == 7
    turn = steer("abc", rules={**rules, "max_tokens": 3}, tool_choice="required")
    assert (turn.reasoning_content, turn.finish_reason) == ("abc", "length")


@sizes
@pytest.mark.parametrize("first", ["Hm.</think>No call for me.", "Hm.", "Hm." + EOS])
@pytest.mark.parametrize(("choice", "opened"), [("required", ""), (NAMED, OPEN_SHELL)])
def test_a_forced_call_follows_real_reasoning(size, first, choice, opened):
    second = (OPEN_SHELL + REST_OF_LS).removeprefix(opened)
    turn = steer(first, second, size=size, tool_choice=choice)
    assert (turn.reasoning_content, turn.content, turn.tool_calls) == ("Hm.", "", [LS])
    assert [leg.added for leg in turn.legs] == ["", "Hm.</think>" + OPEN_BLOCK + opened]
    assert turn.legs[0].stop == ["</think>"]


@pytest.mark.parametrize("stop", ["<", "</", "\n<", "think", "DSML", "end", "ce｜>"])
def test_the_engine_is_offered_no_stop_that_could_cut_a_control_token(stop):
    turn = steer(f"Hm.\n</think>One{stop} two", stop=[stop, "END"])
    assert (turn.legs[0].stop, turn.reasoning_content, turn.content) == (["END"], "Hm.\n", "One")


def test_reasoning_that_is_cut_gets_no_call():
    turn = steer("Hm", ending="length", tool_choice="required")
    assert (turn.reasoning_content, turn.finish_reason, len(turn.legs)) == ("Hm", "length", 1)


@sizes
def test_the_grammar_begins_after_the_reasoning(size):
    options = {"size": size, "rules": {"grammars": ["schema"]}, "tools": [], **JSON_FORMAT}
    turn = steer("Hm.</think>Sure!", "{}", **options)
    assert (turn.reasoning_content, turn.content) == ("Hm.", "{}")
    assert [leg.grammar for leg in turn.legs] == [None, ("schema", {"type": "object"})]
    assert steer("{}", **options, reasoning_effort="none").legs[0].grammar.kind == "schema"


@sizes
@pytest.mark.parametrize("tag", ["</think>", "<｜Assistant｜><think>", dsml("</§invoke>"), BOS])
@pytest.mark.parametrize("tools", [[], TOOLS], ids=["schema", "tags"])
def test_a_tag_in_enforced_json_is_part_of_its_string(size, tag, tools):
    options = {"size": size, "rules": {"grammars": ["schema", "tags"]}, "tools": tools}
    answer = f'{{"text": "a{tag}b"}}'
    assert steer("Hm.</think>", answer, **options, **JSON_FORMAT).content == answer
    assert steer(answer, **options, **JSON_FORMAT, reasoning_effort="none").content == answer


@pytest.mark.parametrize("body", [JSON_FORMAT, {"tools": STRICT}])
def test_a_grammar_that_the_engine_lacks_costs_no_second_completion(body):
    turn = steer("Hm.</think>Sure!", rules={"grammars": ["schema"]}, **body)
    assert (turn.content, [leg.grammar for leg in turn.legs]) == ("Sure!", [None])


@sizes
def test_a_dropped_call_is_sampled_again_from_its_opener(size):
    start = "Hm.</think>On it." + OPEN_BLOCK + FORECAST
    turn = steer(start + BROKEN + FORECAST + CLOSE_BLOCK, REST_OF_LS, size=size)
    assert turn.legs[1].added == start + OPEN_SHELL
    assert (turn.reasoning_content, turn.content) == ("Hm.", "On it.")
    assert turn.tool_calls == [{"name": "forecast", "arguments": {"city": "Rome"}}, LS]


@pytest.mark.parametrize(("choice", "opened"), [("required", ""), (NAMED, OPEN_SHELL)])
def test_a_retry_of_a_call_that_the_prompt_opened(choice, opened):
    first = BROKEN.removeprefix(opened) + CLOSE_BLOCK
    turn = steer(first, REST_OF_LS, tool_choice=choice, reasoning_effort="none")
    assert turn.legs[1].prompt.endswith("</think>" + OPEN_BLOCK + OPEN_SHELL)
    assert turn.tool_calls == [LS]


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_retries_are_limited(retries):
    again = BROKEN.removeprefix(OPEN_SHELL) + CLOSE_BLOCK
    turn = steer("</think>" + block(BROKEN), *[again] * 9, rules={"retries": retries})
    assert (len(turn.legs), turn.tool_calls, turn.finish_reason) == (retries + 1, [], "stop")


def test_usage_counts_the_discarded_tokens():
    first = tokens("Hm", "</think>", OPEN_BLOCK, BROKEN, CLOSE_BLOCK)
    turn = steer(first, tokens(REST_OF_LS, EOS))
    assert (turn.usage.completion_tokens, turn.usage.reasoning_tokens) == (7, 2)


def test_a_surplus_call_is_not_tried_again():
    turn = steer("</think>" + block(FORECAST, FORECAST), parallel_tool_calls=False)
    assert (len(turn.legs), len(turn.tool_calls)) == (1, 1)


@sizes
@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_a_retry_changes_only_the_dropped_call_and_what_follows(case, size):
    def finish_the_call(leg):
        return (
            ("" if leg.added.endswith('">\n') else 'finish">\n')
            + dsml("</§invoke>\n")
            + CLOSE_BLOCK
        )

    thinking = {"type": "enabled" if case["thinking_mode"] == "thinking" else "disabled"}
    options = {"size": size, "ending": case["finish"], "tools": case["tools"], "thinking": thinking}
    turn = steer(case["text"], finish_the_call, **options)
    if len(turn.legs) == 1:
        assert outcome(turn.events) == case["expect"]
        return
    plain = run(case["text"], case["thinking_mode"], case["finish"], tools=case["tools"])
    assert any(isinstance(event, Fault) and event.effect == "dropped" for event in plain)
    # The client sees what it would have, had the model written the final text at once.
    final = turn.legs[1].added + finish_the_call(turn.legs[1])
    at_once = run(final, case["thinking_mode"], case["finish"], tools=case["tools"])
    assert outcome(turn.events) == outcome(at_once)


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_no_retry_after_a_cut_or_a_call_that_was_given_again(case):
    thinking = {"type": "enabled" if case["thinking_mode"] == "thinking" else "disabled"}
    turn = steer(case["text"], "", ending=case["finish"], tools=case["tools"], thinking=thinking)
    events = run(case["text"], case["thinking_mode"], case["finish"], tools=case["tools"])
    lost = {e.index for e in events if isinstance(e, Fault) and e.effect == "dropped"} - {None}
    ended = [event.index for event in events if isinstance(event, ToolCallEnd)]
    if case["id"].startswith("truncated") or (case["id"].startswith("abandoned") and ended):
        assert len(turn.legs) == 1
    elif lost and case["tools"] and case["finish"] == "stop":
        assert len(turn.legs) == 2


def scored(*texts):
    return [Chunk(text, logprobs=[Logprob(text, -at, b"")]) for at, text in enumerate(texts)]


def sorted_tokens(turn):
    found = {ReasoningDelta: [], ContentDelta: []}
    deltas = [event for event in turn.events if type(event) in found]
    for delta, logprobs in zip(deltas, turn.steering.logprobs.sorted, strict=True):
        found[type(delta)] += [logprob.token for logprob in logprobs]
    return tuple(found.values())


def test_logprobs_are_those_of_reasoning_and_content_alone():
    call = ["<", "｜DSML｜", "tool_calls>\n", OPEN_SHELL, REST_OF_LS]
    said = scored("Hm", " <", "b", "</think>", "think", "", "京", ".\n\n", *call)
    turn = steer(said, logprobs=True)
    assert sorted_tokens(turn) == (["Hm", " <", "b"], ["think", "", "京", ".\n\n"])


def test_logprobs_across_completions_and_after_a_prefill():
    prefix = {"role": "assistant", "reasoning_content": "So far", "prefix": True}
    messages = [{"role": "user", "content": "Hi"}, prefix]
    options = {"rules": {"thinking_budget": 2}, "messages": messages, "stop": "END"}
    turn = steer(scored("a", "\n", "c"), scored("x", " E", "ND"), logprobs=True, **options)
    assert sorted_tokens(turn) == (["a", "\n"], ["x", " E"])


def test_a_chunk_with_the_logprobs_of_several_tokens():
    logprobs = [each.logprobs[0] for each in scored("a", "</think>", "b", "c")]
    turn = steer([Chunk("a</think>bc", logprobs=logprobs)], logprobs=True)
    assert sorted_tokens(turn) == (["a"], ["b", "c"])


def test_a_tools_name_is_no_control_token():
    name = dsml("a§b")
    tools = [{"type": "function", "function": {"name": name}}]
    choice = {"type": "function", "function": {"name": name}}
    turn = steer("</think>", "", "", tools=tools, tool_choice=choice)
    assert any(name in segment.text for segment in turn.legs[1].segments)
