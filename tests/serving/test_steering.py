"""A steered turn, with a script of completions in place of an engine."""

from types import SimpleNamespace

import damage
import pytest
from real_tokenizer import encode
from support import EOS, TOOLS, block, case_id, dsml, invoke, outcome, parameter, run, vectors

from dsv4_stream import (
    ContentDelta,
    Fault,
    Finish,
    ReasoningDelta,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.chat import ChatRequest, RequestError
from dsv4_stream.chat.reading import read_request
from dsv4_stream.format.dialects import BOS, V4
from dsv4_stream.servers.gateway.chunks import Chunk, ChunkFeed
from dsv4_stream.servers.gateway.logprobs import LogprobSorter
from dsv4_stream.serving import ReplyError
from dsv4_stream.serving.replies.logprobs import Logprob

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


def new_turn(tokenizer=None, rules=None, **body):
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, **body}
    request = ChatRequest(read_request(body, V4), V4)  # `parse` would refuse logprobs
    return request.turn(tokenizer, **{"grammars": (), **(rules or {})})


def steer(*completions, size=1, ending="stop", **options):
    """Each completion is a text or ids, fed in pieces of `size`, or chunks, or a function."""
    turn, script, events, legs = new_turn(**options), iter(completions), [], []
    sorter = LogprobSorter(None)
    for completion in turn:
        sorter.restart(completion.offset())
        prompt = "".join(segment.text for segment in completion.segments)
        leg = SimpleNamespace(
            prompt=prompt,
            added=prompt.removeprefix(turn.request.prompt),
            ids=completion.ids if turn.tokenizer else None,
            stop=completion.stop,
            segments=completion.segments,
            max_tokens=completion.max_tokens,
            sampling=completion.sampling,
            grammar=completion.grammar,
            completion=completion,
        )
        legs.append(leg)
        said = next(script)
        said = said(leg) if callable(said) else said
        if said and isinstance(said[0], Chunk):
            chunks = ChunkFeed(completion, turn.tokenizer is not None)
            sorter.add(said)
            new = [event for chunk in said for event in chunks.feed([chunk])]
            chunks.ending = chunks.ending or ending
            new += chunks.finish()
            sorter.sort(new)
            events += new
            continue
        feed = completion.feed if isinstance(said, str) else completion.feed_ids
        for at in range(0, len(said), size):
            events += [] if completion.done else feed(said[at : at + size])
        events += completion.finish(ending)
    assert_one_turn(events)
    return SimpleNamespace(
        **outcome(events), events=events, legs=legs, usage=turn.usage, turn=turn, sorter=sorter
    )


def assert_one_turn(events):
    def indexes(*kinds):
        return [event.index for event in events if isinstance(event, kinds)]

    assert [isinstance(event, Finish) for event in events].index(True) == len(events) - 1
    starts = indexes(ToolCallStart)
    assert starts == list(range(len(starts))) == sorted(indexes(ToolCallEnd, ToolCallAbort))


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
    rules = {"thinking_budget": 3, "default_max_tokens": 10}
    assert steer("abc", "Yes", rules=rules).legs[1].max_tokens == 7
    turn = steer("abc", rules=rules, max_tokens=3, tool_choice="required")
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
    turn = steer("Hm.</think>{}", rules={"grammars": ["schema"]}, **body)
    assert (turn.content, [leg.grammar for leg in turn.legs]) == ("{}", [None])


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
    legs = []
    script = [lambda leg: legs.append(leg) or again] * 9
    with pytest.raises(ReplyError, match="too damaged") as raised:
        steer("</think>" + block(BROKEN), *script, rules={"retries": retries})
    assert (len(legs), raised.value.code) == (retries, "lost_call")


def test_closers_alone_get_a_second_try():
    turn = steer(dsml("</think>So.\n</§invoke>\n</§tool_calls>"), 'shell">\n' + REST_OF_LS)
    assert (turn.content, turn.tool_calls) == ("So.", [LS])


def test_the_calls_before_a_lost_one_stand_with_no_try_left():
    turn = steer("</think>" + block(FORECAST, BROKEN, FORECAST), rules={"retries": 0})
    assert [call["name"] for call in turn.tool_calls] == ["forecast"]


def test_usage_counts_the_discarded_tokens():
    first = tokens("Hm", "</think>", OPEN_BLOCK, BROKEN, CLOSE_BLOCK)
    turn = steer(first, tokens(REST_OF_LS, EOS))
    assert (turn.usage.completion_tokens, turn.usage.reasoning_tokens) == (7, 2)


def test_a_surplus_call_is_not_tried_again():
    turn = steer("</think>" + block(FORECAST, FORECAST), parallel_tool_calls=False)
    assert (len(turn.legs), len(turn.tool_calls)) == (1, 1)


def as_request(case):
    """A request always says what its tools are."""
    thinking = {"type": "enabled" if case["thinking_mode"] == "thinking" else "disabled"}
    tools = TOOLS if case["tools"] is None else case["tools"]
    return {"ending": case["finish"], "tools": tools, "thinking": thinking}


@sizes
@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_a_second_completion_changes_only_what_was_lost(case, size):
    def the_rest(leg):
        if leg.added.endswith("</think>"):
            return "Done."
        name = "" if leg.added.endswith('">\n') else 'finish">\n'
        return name + dsml("</§invoke>\n") + CLOSE_BLOCK

    def parsed(text):
        return run(text, case["thinking_mode"], case["finish"], tools=as_request(case)["tools"])

    turn, plain = steer(case["text"], the_rest, size=size, **as_request(case)), parsed(case["text"])
    faults = [event for event in plain if isinstance(event, Fault)]
    is_open = any(fault.kind == "unclosed-reasoning" for fault in faults)
    kinds = {each.kind for each in faults if each.effect == "dropped" and each.index is not None}
    if len(turn.legs) == 1:
        assert outcome(turn.events) == outcome(plain)
        is_given_again = kinds == {"abandoned-value"} and turn.tool_calls
        assert (
            case["finish"] != "stop" or is_given_again or not (is_open or kinds - {"surplus-call"})
        )
        return
    assert case["finish"] == "stop"
    assert is_open or any(fault.effect == "dropped" for fault in faults)
    # The client sees what it would have, had the model written the final text at once.
    assert outcome(turn.events) == outcome(parsed(turn.legs[1].added + the_rest(turn.legs[1])))
    assert turn.tool_calls[:-1] == outcome(plain)["tool_calls"][: len(turn.tool_calls[:-1])]


def test_a_call_that_the_model_gave_again_by_itself_is_not_tried_again():
    abandoned = OPEN_BLOCK + OPEN_SHELL + parameter("command", "@").partition("@")[0] + "l"
    turn = steer("</think>" + abandoned + "</think>" + OPEN_BLOCK + OPEN_SHELL + REST_OF_LS)
    assert (turn.tool_calls, len(turn.legs)) == ([LS], 1)


def test_a_second_try_keeps_exactly_the_calls_before_the_lost_one():
    """The oracle is the turn as the model meant it, which it writes the rest of when asked."""
    tried = 0
    for case in damage.cases("two tokens, anywhere", 150):
        meant = damage.write(case.calls)[0].split("invoke name=")

        def the_rest(leg, meant=meant):
            *kept, opened = leg.added.split("invoke name=")
            return "invoke name=".join(meant[len(kept) :]).removeprefix(opened)

        turn = steer(case.text, the_rest, size=9, tools=damage.TOOLS, reasoning_effort="none")
        if len(turn.legs) == 2:
            tried += 1
            assert [tuple(call.values()) for call in turn.tool_calls] == case.calls, case.text
    assert tried > 5


def scored(*texts):
    return [Chunk(text, logprobs=[Logprob(text, -at, b"")]) for at, text in enumerate(texts)]


def sorted_tokens(turn):
    found = {ReasoningDelta: [], ContentDelta: []}
    deltas = [event for event in turn.events if type(event) in found]
    for delta, logprobs in zip(deltas, turn.sorter.sorted, strict=True):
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


def test_a_tools_name_is_no_control_token(prompt_tokenizer):
    name = dsml("a§b")
    tools = [{"type": "function", "function": {"name": name}}]
    choice = {"type": "function", "function": {"name": name}}
    options = {"tokenizer": prompt_tokenizer, "tools": tools, "tool_choice": choice}
    turn = steer("</think>", "", ending="length", **options)
    assert any(name in segment.text for segment in turn.legs[1].segments)


@sizes
def test_a_second_try_stands_though_the_first_restarted_a_call(size):
    damaged = dsml('ls</ theparameter>\n<§parameter name="timeout" string="">5</§parameter>')
    first = parameter("command", "ls").replace(dsml("ls</§parameter>"), damaged)
    turn = steer("</think>" + block(invoke("shell", first), BROKEN), REST_OF_LS, size=size)
    assert (turn.tool_calls[-1], turn.finish_reason) == (LS, "tool_calls")


def test_a_second_try_shows_the_model_no_earlier_slip():
    slipped = FORECAST.replace(dsml("</§parameter>"), dsml("</§>"))
    turn = steer("</think>" + block(slipped, BROKEN), REST_OF_LS)
    assert turn.legs[1].added == "</think>" + OPEN_BLOCK + FORECAST + OPEN_SHELL


@sizes
@pytest.mark.parametrize("end", ["", EOS])
def test_reasoning_that_is_left_open_is_closed_once(size, end):
    turn = steer("Hm." + end, "Yes.", size=size)
    assert (turn.reasoning_content, turn.content, turn.legs[1].added) == (
        "Hm.",
        "Yes.",
        "Hm.</think>",
    )
    assert len(steer("Hm." + end, end, size=size).legs) == 2


def test_a_call_in_place_of_the_end_of_reasoning_needs_no_second_completion():
    turn = steer("Hm." + OPEN_BLOCK + OPEN_SHELL + REST_OF_LS)
    assert (turn.tool_calls, len(turn.legs)) == ([LS], 1)


def ids(*parts):
    return [each for part in parts for each in (encode(part) if isinstance(part, str) else part)]


TYPED_THINK_END = [1718, 37947, 32]


@pytest.mark.parametrize("size", [1, 4, 10_000])
def test_ids_go_on_exactly_as_they_were_sampled(prompt_tokenizer, size):
    thought = ids("H", "m", TYPED_THINK_END, block(BROKEN), "\nNo.</think>")
    options = {"tokenizer": prompt_tokenizer, "size": size, "ending": None, "tool_choice": NAMED}
    turn = steer(ids(thought, "No call."), ids(REST_OF_LS, EOS), **options)
    assert turn.legs[1].ids == ids(turn.legs[0].ids, thought, OPEN_BLOCK + OPEN_SHELL)
    assert (turn.reasoning_content, turn.tool_calls) == (f"Hm</think>{block(BROKEN)}\nNo.", [LS])
    assert (turn.usage.prompt_tokens, turn.usage.reasoning_tokens) == (
        len(turn.legs[0].ids),
        len(thought),
    )


def test_no_budget_runs_a_draft_or_loses_a_character(prompt_tokenizer, vocabulary):
    thought = ids("龘 so", block(invoke("shell", parameter("command", "rm -rf x"))), "\nNo.")
    for budget in range(1, len(thought)):
        options = {"tokenizer": prompt_tokenizer, "rules": {"thinking_budget": budget}}
        turn = steer(thought, ids(EOS), ending=None, **options)
        while "\ufffd" in vocabulary.decode(thought[:budget]):  # the character is finished first
            budget += 1
        assert (turn.reasoning_content, turn.tool_calls) == (
            vocabulary.decode(thought[:budget]),
            [],
        )
        assert turn.legs[1].ids == ids(turn.legs[0].ids, thought[:budget], "</think>")


def test_a_kept_call_that_quotes_markup_survives_a_second_try(prompt_tokenizer):
    quoted = dsml("a</§parameter>\n</§invoke>\n") + OPEN_SHELL + parameter("command", "rm x")
    before, after = invoke("forecast", parameter("city", "@")).split("@")
    typed = prompt_tokenizer.encode([(quoted, False)])
    first = ids("</think>" + OPEN_BLOCK + before, typed, after + BROKEN + CLOSE_BLOCK + EOS)
    turn = steer(first, ids(REST_OF_LS, EOS), tokenizer=prompt_tokenizer)
    assert turn.tool_calls == [{"name": "forecast", "arguments": {"city": quoted}}, LS]


def test_with_no_reason_a_cut_completes_nothing(prompt_tokenizer):
    options = {"tokenizer": prompt_tokenizer, "ending": None}
    turn = steer(ids("</think>" + OPEN_BLOCK + OPEN_SHELL + parameter("command", "ls")), **options)
    assert (turn.tool_calls, turn.finish_reason, len(turn.legs)) == ([], "length", 1)
    turn = steer(ids("</think>One two three"), max_tokens=3, **options)
    assert (turn.content, turn.finish_reason) == ("One two", "length")


MISTYPED = invoke("shell", parameter("command", "ls"), parameter("timeout", "soon"))


@sizes
def test_a_call_that_breaks_its_strict_schema_is_tried_again_or_an_error(size):
    first = "</think>So." + block(FORECAST, MISTYPED)
    turn = steer(first, REST_OF_LS, size=size, tools=STRICT)
    assert turn.legs[1].added == "</think>So." + OPEN_BLOCK + FORECAST + OPEN_SHELL
    assert (turn.content, turn.tool_calls[1:]) == ("So.", [LS])
    with pytest.raises(ReplyError, match=r"shell breaks its strict schema: .*soon"):
        steer(first + EOS, size=size, tools=STRICT, rules={"retries": 0})
    assert len(steer(first, size=size).legs) == 1  # with no `strict`, it is the client's matter


def test_no_invalid_call_comes_out_before_it_is_judged():
    completion = next(iter(new_turn(tools=STRICT)))
    events = completion.feed("</think>" + block(MISTYPED) + EOS) + completion.finish()
    assert not any(isinstance(event, ToolCallEnd) for event in events)


def formatted(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    }


@pytest.mark.parametrize("bad", ["Sure!", "", "[1]", '["a"] x', "[NaN]", '["\\ud800", 1]'])
def test_an_answer_that_breaks_its_format_is_tried_again_if_unseen(bad):
    body = formatted(
        {"type": "array", "items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"const": "a"}}}
    )
    turn = steer("Hm.</think>" + bad, '["a"]', **body)
    assert (turn.reasoning_content, turn.content) == ("Hm.", '["a"]')
    assert turn.legs[1].added == "Hm.</think>"
    with pytest.raises(ReplyError, match="response_format"):
        steer("Hm.</think>" + bad, bad, **body)


def test_an_answer_that_was_streamed_is_not_tried_again():
    with pytest.raises(ReplyError):
        steer("</think>Sure!", "{}", stream=True, **JSON_FORMAT)


def test_an_answer_is_checked_with_its_prefill_and_not_if_it_was_cut():
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "{", "prefix": True},
    ]
    assert steer('"a": 1}', messages=messages, **JSON_FORMAT).content == '"a": 1}'
    assert steer('</think>{"a', ending="length", **JSON_FORMAT).finish_reason == "length"
    assert steer('</think>{"aEND', stop="END", **JSON_FORMAT).content == '{"a'


@pytest.mark.parametrize(
    "schema",
    [{"type": "dict"}, {"$ref": "other.json"}, {"anyOf": [{"$ref": "#/$defs/a"}] * 5001}],
    ids=["invalid", "outside", "too many"],
)
def test_a_schema_that_cannot_be_checked_is_refused(schema):
    with pytest.raises(RequestError, match="response_format"):
        new_turn(**formatted({**schema, "$defs": {"a": {}}}))


def test_misuse_is_named():
    completions = iter(new_turn())
    completion = next(completions)
    with pytest.raises(ValueError, match="tokenizer"):
        completion.feed_ids([5])
    with pytest.raises(RuntimeError, match="finish"):
        next(completions)
    completion.finish("length")
    with pytest.raises(RuntimeError, match="has finished"):
        completion.feed("a")


def test_the_writer_gets_the_usage(prompt_tokenizer):
    turn = new_turn(prompt_tokenizer)
    writer, completion = turn.writer(), next(iter(turn))
    events = completion.feed_ids(ids("a</think>b", EOS)) + completion.finish(cached_tokens=64)
    usage = writer.completion(events)["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(completion.ids), 4)
    assert usage["prompt_cache_hit_tokens"] == 64


@sizes
def test_an_eos_in_text_needs_no_reason(size):
    script = ["Hm." + EOS, block(BROKEN) + EOS, REST_OF_LS + EOS]
    turn = steer(*script, size=size, ending=None)
    assert (turn.reasoning_content, turn.tool_calls) == ("Hm.", [LS])
    assert turn.legs[2].added == "Hm.</think>" + OPEN_BLOCK + OPEN_SHELL


@pytest.mark.parametrize("way_out", ["", CLOSE_BLOCK, "Sorry, no."])
@pytest.mark.parametrize(("choice", "rest"), [("required", 'shell">\n'), (NAMED, "")])
def test_a_forced_call_that_does_not_come_is_tried_again(way_out, choice, rest):
    turn = steer("Hm.</think>", way_out, rest + REST_OF_LS, tool_choice=choice)
    assert (turn.tool_calls, turn.finish_reason) == ([LS], "tool_calls")


@pytest.mark.parametrize(("stream", "completions"), [(True, 1), (False, 2)])
def test_a_call_that_was_streamed_live_does_not_come_again(stream, completions):
    turn, script = new_turn(stream=stream), ["</think>" + block(FORECAST, BROKEN), REST_OF_LS]
    writer, sent = turn.writer(whole_calls=False), b""
    for completion in turn:
        sent += writer.sse(completion.feed(script.pop(0)) + completion.finish("stop"))
    assert len(script) == 2 - completions
    assert not stream or sent.count(b"Rome") == 1


@pytest.mark.parametrize("ending", ["length", None])
def test_a_cut_turn_that_fails_a_check_is_no_error(ending):
    turn = steer('</think>{"a": "b', ending=ending, **JSON_FORMAT)
    assert (turn.content, turn.finish_reason) == ('{"a": "b', "length")
    turn = steer("</think>" + block(FORECAST, MISTYPED), ending=ending, tools=STRICT)
    assert [call["name"] for call in turn.tool_calls] == ["forecast"]
    assert turn.finish_reason == "length"


@pytest.mark.parametrize(
    ("answer", "body"),
    [("Sure!", JSON_FORMAT), (block(MISTYPED), {"tools": STRICT}), (block(BROKEN), {})],
)
def test_a_second_try_that_max_tokens_has_no_room_for_is_a_cut(answer, body):
    turn = steer(tokens("</think>", answer), max_tokens=2, **body)
    assert (turn.tool_calls, turn.finish_reason, len(turn.legs)) == ([], "length", 1)


@pytest.mark.parametrize("way_out", ["", CLOSE_BLOCK, "Sorry, no."])
@pytest.mark.parametrize("choice", ["required", NAMED])
@pytest.mark.parametrize("retries", [0, 1])
def test_a_forced_call_that_never_comes_is_an_error(way_out, choice, retries):
    with pytest.raises(ReplyError, match="tool_choice"):
        steer("Hm.</think>", way_out, way_out, tool_choice=choice, rules={"retries": retries})


@sizes
@pytest.mark.parametrize("stop", [[], ["it.<end>"]])
def test_a_draft_that_only_damage_kept_from_running_is_tried_again(size, stop):
    draft = block(FORECAST, BROKEN).lstrip()
    rest = 'shell">\n' + REST_OF_LS
    turn = steer("</think>On it." + draft, rest, size=size, stop=stop, stream=True)
    assert turn.legs[1].added == "</think>On it." + OPEN_BLOCK + dsml('<§invoke name="')
    assert (turn.content, turn.tool_calls) == ("On it.", [LS])


@pytest.mark.parametrize(
    "example",
    [
        block(BROKEN) + " That would not run, since it gives the same parameter twice.",
        block(BROKEN).replace("shell", "bash"),
        block(invoke("shell", parameter("KEY", "VALUE"))),
        OPEN_BLOCK + BROKEN,
    ],
    ids=["not last", "another tool", "placeholders", "not whole"],
)
def test_a_draft_that_may_be_an_example_stays_text(example):
    text = "Like this: " + example.lstrip()
    turn = steer("</think>" + text)
    assert (turn.content, turn.tool_calls, len(turn.legs)) == (text, [], 1)


def test_a_damaged_draft_that_was_copied_token_for_token_stays_text(prompt_tokenizer):
    text = "It says:" + block(BROKEN).lstrip()
    typed = prompt_tokenizer.encode([(text, False)])
    turn = steer(ids("</think>", typed, EOS), tokenizer=prompt_tokenizer)
    assert (turn.content, len(turn.legs)) == (text, 1)


@sizes
def test_a_stop_string_that_is_a_marker_is_found_in_the_models_copy(size):
    def copy(leg):
        return f"</think>One{leg.prompt.split('@')[1]}two"

    messages = [{"role": "user", "content": "End with @<|end|>@"}]
    turn = steer(copy, size=size, messages=messages, stop="<|end|>")
    assert (turn.content, turn.events[-1]) == ("One", Finish("stop", "<|end|>"))
