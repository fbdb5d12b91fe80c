"""Each shape that hosts send, whole and streamed, as dicts and as the SDK's objects."""

import asyncio
import copy
import subprocess
import sys

import pytest
from damage import QUOTATIONS, TOOLS
from hosts import CLOSERS, chunk, chunks, completion, seen
from openai.types.chat import (
    ChatCompletion,
    ChatCompletionChunk,
    ChatCompletionFunctionTool,
    ChatCompletionMessage,
)
from support import EOS, block, dsml, invoke, parameter

from dsv4_stream.repair import arepair_stream, repair_completion, repair_history, repair_stream

LS, FINISH = ("shell", {"command": "ls"}), ("finish", {})
TIMED = ("shell", {"command": "ls", "timeout": 5})
COMMAND, TIMEOUT = parameter("command", "ls"), parameter("timeout", 5, "false")
BLOCK = block(invoke("shell", COMMAND))
BOTH = block(invoke("shell", COMMAND), invoke("finish"))
OPEN_VALUE = COMMAND.partition("</")[0]
FENCED = f"Like so:\n```xml{BLOCK}\n```"


def whole_dict(reply, **options):
    return repair_completion(reply, TOOLS, **options)


def whole_object(reply, **options):
    repaired = repair_completion(ChatCompletion(**reply), TOOLS, **options)
    assert all(call.function.name for call in repaired.choices[0].message.tool_calls or [])
    return repaired.to_dict()


def streamed_dicts(reply, **options):
    return list(repair_stream(chunks(reply, list), TOOLS, **options))


def streamed_objects(reply, **options):
    given = [ChatCompletionChunk(**each) for each in chunks(reply)]
    return [each.to_dict() for each in repair_stream(given, TOOLS, **options)]


def awaited(reply, **options):
    async def source():
        for each in chunks(reply):
            yield each

    async def gather():
        return [each async for each in arepair_stream(source(), TOOLS, **options)]

    return asyncio.run(gather())


@pytest.fixture(params=[whole_dict, whole_object, streamed_dicts, streamed_objects, awaited])
def repair(request):
    def run(reply):
        faults, before = [], copy.deepcopy(reply)
        result = seen(request.param(reply, on_fault=faults.append))
        assert reply == before
        return result, faults

    return run


def shell(command):
    return completion("Hi", [("shell", {"command": dsml(command)})])


REPAIRED = {
    "a block in the content": (completion("Hi" + BLOCK), [LS]),
    "doubled bars": (completion("Hi" + BLOCK.replace("｜", "｜｜")), [LS]),
    "one line": (completion("Hi\n" + BLOCK.replace("\n", "")), [LS]),
    "indented": (completion("Hi" + BLOCK.replace("\n<｜DSML｜p", "\n    <｜DSML｜p")), [LS]),
    "a block in reasoning_content": (completion("", reasoning_content="Hi" + BLOCK), [LS]),
    "a block in reasoning": (completion(None, reasoning="Hi" + BLOCK), [LS]),
    "leaked and parsed": (completion("Hi" + BLOCK, [LS]), [LS]),
    "the next one leaked": (completion("Hi\n" + invoke("finish"), [LS]), [LS, FINISH]),
    "the first only leaked": (completion("Hi" + BOTH, [FINISH]), [LS, FINISH]),
    "a part leaked": (completion("Hi" + BLOCK.partition("\n</")[0], [TIMED]), [TIMED]),
    "a part parsed": (completion("Hi" + BLOCK, [("shell", {})]), [LS]),
    "parsed with another type": (
        completion(
            "Hi" + block(invoke("shell", COMMAND, TIMEOUT)),
            [("shell", TIMED[1] | {"timeout": "5"})],
        ),
        [TIMED],
    ),
    "parsed and trimmed": (
        completion("Hi" + BLOCK.replace(">ls", ">ls\n"), [LS]),
        [("shell", {"command": "ls\n"})],
    ),
    "a call that is a part of the parsed one": (
        completion(
            "Hi" + block(invoke("shell", COMMAND), invoke("shell", COMMAND, TIMEOUT)), [TIMED]
        ),
        [LS, TIMED],
    ),
    "a leak with its wrapper open, then the host's call": (
        completion("Hi" + BLOCK.rpartition("\n")[0], [FINISH]),
        [LS, FINISH],
    ),
    "twenty copies in the reasoning": (completion("", reasoning="Hi" + BLOCK * 20), [LS]),
    "EOS for the last closer": (completion("Hi" + BLOCK.rpartition("\n")[0] + EOS), [LS]),
    "an opener": (completion(dsml("Hi\n\n<§tool_calls>\n"), [LS]), [LS]),
    "an opener in mid-line": (completion(dsml("Hi<§tool_calls>"), [LS]), [LS]),
    "parameters in mid-line": (completion("Hi" + COMMAND, [("shell", {})]), [LS]),
    "closers": (completion("Hi" + CLOSERS, [LS]), [LS]),
    "closers, and a call that needs nothing": (
        completion("Hi" + CLOSERS, [("grep", {})]),
        [("grep", {})],
    ),
    "a swallowed parameter": (shell('ls</§parameter name="timeout" string="false">5'), [TIMED]),
    "wrapped": (completion("Hi", [("shell", {"arguments": LS[1]})]), [LS]),
    "wrapped as text": (completion("Hi", [("shell", {"arguments": '{"command": "ls"}'})]), [LS]),
    "wrapped, and quoting a look-alike": (
        completion("Hi", [("shell", {"arguments": '{"command": "grep \'</|DSML|invoke>\' a"}'})]),
        [("shell", {"command": "grep '</|DSML|invoke>' a"})],
    ),
    "a closer after the JSON": (
        completion("Hi", [("shell", dsml('{"command": "ls"}</§invoke>'))]),
        [LS],
    ),
    "a value that is no string": (
        completion("Hi", [("shell", {"timeout": dsml("5</§>\n") + COMMAND.partition("</")[0]})]),
        [TIMED],
    ),
    "parameters in the content": (
        completion("Hi\n" + COMMAND + TIMEOUT, [FINISH, ("shell", {})]),
        [FINISH, TIMED],
    ),
}
LOST = {
    "closers in the content": completion("Hi\n" + CLOSERS),
    "closers with one bar": completion("Hi\n</｜ parameter>\n</｜ invoke>"),
    "closers in the reasoning": completion("", reasoning_content="Hi\n" + CLOSERS),
    "parameters with no call": completion("Hi\n" + COMMAND),
    "parameters for either of two": completion("Hi\n" + COMMAND, [("shell", {})] * 2),
    "parameters of another tool": completion("Hi\n" + COMMAND, [("grep", {})]),
    "a parameter that the call may lack": completion("Hi\n" + TIMEOUT, [LS]),
    "an empty call, and its block in doubt": completion(
        "Hi" + block(invoke("shell", COMMAND, parameter("command", "rm"))), [("shell", {})]
    ),
    "a call that lacks all it needs, and closers": completion("Hi" + CLOSERS, [("shell", {})]),
    "a call that needs nothing, and its block in doubt": completion(
        "Hi" + block(invoke("grep", parameter("path", "a"), parameter("path", "b"))), [("grep", {})]
    ),
    "closers in a value": shell("ls" + CLOSERS),
    "a closer with doubled bars in a value": shell("ls</｜§｜parameter>"),
    "a closer of V4.1 in a value": shell("ls</｜§｜ parameter>"),
    "a closer with ASCII bars in a value": shell("ls</|DSML|parameter>"),
    "closers with spaced bars in a value": shell("ls" + CLOSERS.replace("｜", " | ")),
    "a look-alike of a parameter in a value": shell("ls" + TIMEOUT.replace("｜", "|")),
    "a look-alike in a wrapped value": completion(
        "Hi", [("shell", {"arguments": {"command": "ls</|DSML|parameter>"}})]
    ),
    "a value that runs on to the invoke's closer": shell("ls\n</§invoke>"),
    "a closer in a wrapped value": completion(
        "Hi", [("shell", {"arguments": {"command": dsml("ls</§parameter>")}})]
    ),
    "a call in a value": shell(
        f'x</§parameter>\n</§invoke>\n<§invoke name="shell">\n{COMMAND[:-19]}'
    ),
    "markup after a number": completion(
        "Hi", [("shell", {**LS[1], "timeout": dsml("5 §parameter>")})]
    ),
    "markup in a name": completion("Hi", [(dsml("finish</§invoke>"), {})]),
    "unfinished JSON": completion("Hi", [("shell", '{"command": "rm -r /sr')]),
    "a call after unfinished JSON": completion("Hi", [("shell", '{"timeout": 1'), FINISH]),
    "a call after a leak that is lost": completion("Hi" + block(invoke("grep", "?\n")), [LS]),
    "a call that the host's stop has cut": completion("Hi" + BLOCK.partition("\n</")[0]),
    "a value that runs on into a fresh block": shell(
        'ls</think>Again.\n\n<§tool_calls>\n<§invoke name="shell">'
    ),
    "closers with one bar in a value": shell("ls</｜ parameter>\n</｜ invoke>"),
}
CLEAN = {
    "text": completion("a < b\n\n", reasoning_content="x <\n"),
    "calls": completion(None, [LS, ("finish", ""), ("undeclared", {"input": "x"})]),
    "calls, ending in stop": completion("Hi\n\n", [LS], "stop"),
    "cut text": completion("Once upon a", finish="length"),
    "a fence": completion(FENCED),
    "a mention at the end": completion(dsml("The tag is </§invoke>")),
    "a mention at the end of the reasoning": completion(
        "Yes", reasoning_content=dsml("The tag is </§invoke>")
    ),
    "mentions in Chinese": completion(dsml("它以</§invoke>结束，最后是</§tool_calls>")),
    "a rejected draft in the content": completion(f"I could{BLOCK} No.</think>Please confirm."),
    "an example beside a call": completion(f"The log has{BLOCK}\nI will not run that.", [FINISH]),
    "EOS, and more text": completion(f"It ends in **{EOS}**, or:\n{EOS}{EOS}\nThat is all."),
    "a quotation with doubled bars": shell("grep '<｜§｜ invoke' log"),
    "a quotation with ASCII bars": shell("grep '</|DSML|parameter>' log"),
    "a table": shell("cat <<END\n| DSML | parameter |\n|DSML|<b>|\nEND"),
    "a mention": completion(dsml("Strip the <§tool_calls> tag, and `</§invoke>`.")),
    "a draft, then an answer": completion("No.", reasoning_content="Hm" + BLOCK),
    "a draft, then a call": completion("", [FINISH], reasoning_content="Hm" + BLOCK),
    "a draft, then another tool's empty call": completion(
        "", [("grep", {})], reasoning_content="Hm" + BLOCK
    ),
    "a parameter in the reasoning, which goes on": completion(
        "", [("grep", {})], reasoning_content=f"Hm\n{COMMAND}{'No, I need not pass that. ' * 3}"
    ),
    "a mention of a parameter, then an empty call": completion(
        "", [("grep", {})], reasoning_content=f"I need no {COMMAND.strip()} here."
    ),
    "think tags in the reasoning": completion("", reasoning_content="<think>a</think>b</think>"),
    "reasoning in the content": completion(f"<think>Hm{BLOCK}\nNo.</think>\n\nHi"),
    "markup inside JSON": completion("", [("plan", {"steps": [CLOSERS], "note": QUOTATIONS[0]})]),
    **{
        f"quotation {n}": completion("", [("write", {"path": "a", "content": text})])
        for n, text in enumerate(QUOTATIONS)
    },
}


@pytest.mark.parametrize("shape", REPAIRED)
def test_a_leak_is_repaired(repair, shape):
    reply, calls = REPAIRED[shape]
    result, _ = repair(reply)
    assert (result["calls"], result["finish"]) == (calls, "tool_calls")
    assert (result["reasoning"] + result["content"]).rstrip() == "Hi"
    assert len(set(result["ids"])) == len(calls)
    assert set(result["ids"]) >= {
        c["id"] for c in reply["choices"][0]["message"].get("tool_calls", [])
    }


@pytest.mark.parametrize("shape", LOST)
def test_a_lost_call_is_a_fault(repair, shape):
    result, faults = repair(LOST[shape])
    assert (result["calls"], result["finish"]) == ([], "stop")
    assert (result["reasoning"] + result["content"]).rstrip() == "Hi"
    assert "dropped" in [fault.effect for fault in faults]


@pytest.mark.parametrize("leak", ["\n" + COMMAND, COMMAND + CLOSERS[19:], "\n" + OPEN_VALUE, BLOCK])
@pytest.mark.parametrize("content", ["", "Hi"])
def test_an_empty_call_is_dropped_if_the_reasoning_ends_in_its_parameters(repair, leak, content):
    reply = completion(content, [FINISH, ("shell", {})], reasoning_content="Hm" + leak)
    result, faults = repair(reply)
    assert (result["calls"], result["reasoning"]) == ([FINISH], "Hm" + leak)
    assert [(str(each.kind), each.effect) for each in faults] == [("unreadable-call", "dropped")]


def test_a_parameter_that_leaked_with_no_marker_goes_to_its_call(repair):
    leak = '<parameter name="command" string="true">ls</parameter>\n</invoke>'
    assert repair(completion(leak, [("shell", {})]))[0]["calls"] == [LS]


@pytest.mark.parametrize("rest", ["", "\n\nNow I wait."])
def test_a_value_that_leaked_with_no_end_is_given_to_no_call(repair, rest):
    result, _ = repair(completion(f"Hi\n{OPEN_VALUE}{rest}", [("shell", {})]))
    assert (result["calls"], result["finish"]) == ([], "stop")


@pytest.mark.parametrize("leak", ["\n" + COMMAND + TIMEOUT, BLOCK.rpartition("</｜DSML｜inv")[0]])
def test_a_cut_reply_completes_no_empty_call(leak):
    for end in range(leak.index("DSML｜") + 5, len(leak) + 1):
        reply = completion("Hi" + leak[:end], [("shell", {})], "length")
        assert seen(repair_completion(reply, TOOLS))["calls"] == [], leak[:end]


def test_a_cut_in_the_first_parameter_stops_even_a_call_that_needs_none():
    reply = completion(dsml("Hi\n<§param"), [FINISH, ("grep", {})], "length")
    assert seen(repair_completion(reply, TOOLS))["calls"] == [FINISH]


@pytest.mark.parametrize("shape", CLEAN)
def test_a_clean_reply_is_unchanged(repair, shape):
    assert repair(CLEAN[shape]) == (seen(CLEAN[shape]), [])
    assert repair_completion(CLEAN[shape], TOOLS) is CLEAN[shape]


@pytest.mark.parametrize("wrapper", ["｜ calls", "｜function_calls"])
def test_another_dialect_is_no_fault(repair, wrapper):
    text = (
        BLOCK.replace("DSML｜", "DSML｜ ").replace("｜ tool_", "｜tool_")
        if " " in wrapper
        else BLOCK
    )
    result, faults = repair(completion(text.replace("｜tool_calls", wrapper)))
    assert (result["calls"], [str(fault.kind) for fault in faults]) == ([LS], ["leaked-call"])


@pytest.mark.parametrize("finish", ["length", "content_filter", None])
@pytest.mark.parametrize("key", ["content", "reasoning_content", "tool_calls"])
def test_a_cut_stream_completes_nothing(key, finish):
    text = block(invoke("shell", COMMAND, TIMEOUT)).rpartition("\n</｜DSML｜invoke")[0]
    reply = completion("", [TIMED]) if key == "tool_calls" else completion(**{key: text})
    stream = chunks(reply, list)[:-2]
    for end in range(1, len(stream) + (key != "tool_calls")):
        cut = stream[:end] + [chunk({}, finish)] * bool(finish)
        result = seen(list(repair_stream(cut, TOOLS)))
        assert (result["calls"], result["finish"]) == ([], finish)


@pytest.mark.parametrize("finish", ["tool_use", "end_turn", "eos"])
def test_other_words_for_a_stop_are_no_cut(finish):
    reply = completion("Hi", [("finish", "")], finish)
    assert repair_completion(reply, TOOLS) is reply


def test_held_text_comes_out_of_a_stream_that_just_stops():
    given = [ChatCompletionChunk(**chunk({"content": "a <"}))]
    assert [each.choices[0].delta.content for each in repair_stream(given, TOOLS)] == ["a ", "<"]


def test_plain_chunks_come_at_once_and_are_the_same_objects():
    logprobs = {"content": [{"token": "Hi", "logprob": -1.0}]}
    for given in [*chunks(completion("Hi there")), chunk({"content": "Hi"}, logprobs=logprobs)]:
        assert next(repair_stream(iter([given, None]), TOOLS)) is given


def test_unknown_fields_stay_on_what_is_changed():
    call = {"index": 0, "id": "a", "extra": 1, "function": {"name": "finish", "arguments": "{}"}}
    given = chunk({"content": "Hi" + CLOSERS, "tool_calls": [call], "own": 2}, "tool_calls", mine=3)
    wanted = copy.deepcopy(given)
    wanted["choices"][0]["delta"]["content"] = "Hi"
    assert list(repair_stream([given], TOOLS)) == [wanted]


def test_the_chunks_of_a_call_keep_all_else_that_they_hold():
    given = chunks(completion("", [TIMED]), list)
    for place in (4, 5, 8):
        given[place]["choices"][0]["delta"]["content"] = "a"
    given[11]["choices"][0]["token_ids"] = [7]
    given[14]["usage"] = {"total_tokens": 3}
    repaired = list(repair_stream(given, TOOLS))
    assert seen(repaired)["calls"] == [TIMED]
    for each in given[:-2]:
        each["choices"][0]["delta"].pop("tool_calls", None)
    assert repaired[:-2] == given[:-2]


def test_choices_are_repaired_apart():
    texts = ["A" + BLOCK, "B" * len(BLOCK) + "."]
    stream = [
        chunk({"content": c}, index=n)
        for pair in zip(*texts, strict=True)
        for n, c in enumerate(pair)
    ]
    repaired = list(repair_stream([*stream, chunk({}, "stop", 1), chunk({}, "stop", 0)], TOOLS))
    assert (seen(repaired, 0)["calls"], seen(repaired, 0)["content"]) == ([LS], "A")
    assert (seen(repaired, 1)["finish"], seen(repaired, 1)["content"]) == ("stop", texts[1])


def test_reasoning_may_resume_and_come_under_both_keys():
    deltas = [{"reasoning": text, "reasoning_content": text} for text in ("Hm.", " So" + BLOCK)]
    stream = [
        chunk(deltas[0]),
        chunk({"content": "\n"}),
        chunk(deltas[1], "stop"),
        chunk({}, "stop"),
    ]
    repaired = list(repair_stream(stream, TOOLS))
    result = seen(repaired)
    assert (result["reasoning"], result["calls"], result["finish"]) == (
        "Hm. So",
        [LS],
        "tool_calls",
    )
    assert "DSML" not in str(repaired)


def test_other_text_under_the_second_reasoning_key_stays():
    reply = completion(reasoning_content="Hm" + BLOCK, reasoning="A summary.")
    message = repair_completion(reply, TOOLS)["choices"][0]["message"]
    assert (message["reasoning_content"], message["reasoning"]) == ("Hm", "A summary.")


@pytest.mark.parametrize("odd", [{"type": ""}, {"function": {"name": "finish", "arguments": {}}}])
def test_a_call_that_the_sdk_takes_unchecked_is_passed_on(odd):
    call = {"index": 0, "id": "a", "function": {"name": "finish", "arguments": "{}"}, **odd}
    given = ChatCompletionChunk.construct(**chunk({"tool_calls": [call]}, "tool_calls"))
    (repaired,) = repair_stream([given], TOOLS)
    assert repaired.choices[0].delta.tool_calls == given.choices[0].delta.tool_calls


@pytest.mark.parametrize("empty", ["", {}])
@pytest.mark.parametrize("arguments", ['{"command": "ls"}', {"command": "ls"}])
def test_an_empty_piece_adds_nothing_to_a_call(arguments, empty):
    call = {"index": 0, "id": "a", "function": {"name": "shell", "arguments": arguments}}
    pieces = [call, {"index": 0, "function": {"arguments": empty}}]
    given = [*(chunk({"tool_calls": [piece]}) for piece in pieces), chunk({}, "tool_calls")]
    *_, last = repair_stream(given, TOOLS)
    assert last["choices"][0]["delta"]["tool_calls"] == [call]


def test_calls_that_share_an_index_stay_apart():
    calls = completion("", [LS, FINISH])["choices"][0]["message"]["tool_calls"]
    stream = [chunk({"tool_calls": [{"index": 0, **call}]}) for call in calls]
    assert seen(list(repair_stream([*stream, chunk({}, "tool_calls")], TOOLS)))["calls"] == [
        LS,
        FINISH,
    ]


@pytest.mark.parametrize("tools", [None, []])
def test_with_no_tools_nothing_is_a_call(tools):
    reply = completion("Hi" + BLOCK)
    assert repair_completion(reply, tools) is reply


def test_tools_may_be_the_objects_of_the_sdk():
    tools = [ChatCompletionFunctionTool(**each) for each in TOOLS]
    assert seen(repair_completion(completion("", reasoning="Hi" + BLOCK), tools))["calls"] == [LS]


def test_bad_json_that_is_not_unfinished_is_the_hosts():
    reply = completion("", [("shell", "{'command': 'ls'}"), ("shell", '{"a": 1}}'), FINISH])
    assert repair_completion(reply, TOOLS) is reply


def test_text_after_a_leak_stays(repair):
    result, _ = repair(completion(f"Hi{BLOCK}\nDone.</b>"))
    assert (result["calls"], result["content"]) == ([LS], "Hi\nDone.</b>")


def test_no_call_after_a_made_up_turn_runs(repair):
    assert repair(completion(f"{BLOCK}<｜User｜>Go on.{BOTH}"))[0]["calls"] == [LS]


def test_held_reasoning_does_not_share_a_delta_with_content():
    given = chunks(completion("Not safe.", reasoning_content="Hm.\n"))
    for stream in (given, [ChatCompletionChunk(**each) for each in given]):
        repaired = [e if isinstance(e, dict) else e.to_dict() for e in repair_stream(stream, TOOLS)]
        deltas = [choice["delta"] for each in repaired for choice in each["choices"]]
        assert not any(each.get("content") and each.get("reasoning_content") for each in deltas)
        assert (seen(repaired)["reasoning"], seen(repaired)["content"]) == ("Hm.\n", "Not safe.")


@pytest.mark.parametrize("has_text_too", [True, False])
def test_reasoning_details_are_cleaned_block_by_block(has_text_too):
    def fields(*texts):
        details = [{"type": "reasoning.text", "index": n, "text": text} for n, text in texts]
        text = {"reasoning": "".join(text for _, text in texts)} if has_text_too else {}
        return {"reasoning_details": details, **text}

    reply = completion(**fields((0, "One.\n"), (1, "Two." + BLOCK)))
    message = repair_completion(reply, TOOLS)["choices"][0]["message"]
    assert message.items() >= fields((0, "One.\n"), (1, "Two.")).items()
    pieces = [(0, "One.\n"), *((1, character) for character in "Two." + BLOCK)]
    stream = list(repair_stream([*(chunk(fields(p)) for p in pieces), chunk({}, "stop")], TOOLS))
    texts = ["", ""]
    for each in stream:
        for piece in each["choices"][0]["delta"].get("reasoning_details", ()):
            texts[piece["index"]] += piece["text"]
    assert (texts, seen(stream)["calls"]) == (["One.\n", "Two."], [LS])


def test_a_custom_tools_call_comes_back_as_one():
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    reply = completion(block(invoke("patch", parameter("input", "*** Begin"))))
    (call,) = repair_completion(reply, tools)["choices"][0]["message"]["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": "*** Begin"})


def test_no_parsed_arguments_are_left_stale():
    reply = completion("", [("shell", {"arguments": LS[1]})])
    reply["choices"][0]["message"]["tool_calls"][0]["function"]["parsed_arguments"] = {"a": 1}
    (call,) = repair_completion(reply, TOOLS)["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "shell", "arguments": '{"command": "ls"}'}


@pytest.mark.parametrize("error", [{"error": {"message": "no"}}, chunk({}, "error")])
def test_no_call_is_sent_after_an_error(error):
    repaired = list(repair_stream([*chunks(completion("Hi" + BLOCK, [FINISH]))[:-2], error], TOOLS))
    assert "tool_calls" not in str(repaired)
    assert repaired[-1] == error


@pytest.mark.parametrize("way", [whole_dict, streamed_dicts])
def test_a_reply_that_ends_in_an_error_has_no_call(way):
    reply = completion("Hi", [LS, ("shell", '{"command": "rm -rf /srv')], "error")
    assert seen(way(reply))["calls"] == []


def test_a_block_that_prose_follows_is_a_draft_if_the_reply_is_cut(repair):
    reply = completion(f"I could run{BLOCK}\nNo, too risky, so", finish="length")
    assert repair(reply)[0] == seen(reply)


@pytest.mark.parametrize(("command", "calls"), [("rm a", []), ("ls -l", [("shell", "ls -l")])])
def test_a_lost_leak_is_the_hosts_call_only_if_their_values_agree(repair, command, calls):
    lost = BLOCK.partition("</")[0]
    result, _ = repair(completion(lost, [("shell", {"command": command})]))
    assert [(name, given["command"]) for name, given in result["calls"]] == calls


@pytest.mark.parametrize("odd", [7, "a", [], [7], {"a": []}, [{"index": [], "function": [1]}]])
@pytest.mark.parametrize("key", ["choices", "index", "delta", "content", "tool_calls", "function"])
def test_a_field_of_the_wrong_type_raises_nothing(key, odd):
    given = chunk({"content": "a", "tool_calls": [{"index": 0, "function": {"name": "f"}}]}, "stop")
    choice = given["choices"][0]
    for holder in (given, choice, choice["delta"], choice["delta"]["tool_calls"][0]):
        holder.update({key: odd} if key in holder else {})
    assert len(list(repair_stream([given, given], TOOLS))) >= 2


def test_closing_a_stream_closes_its_source():
    class Source(list):
        closed = 0

        def close(self):
            self.closed += 1

    source = Source()
    repair_stream(source, TOOLS).close()
    asyncio.run(arepair_stream(source, TOOLS).aclose())
    assert source.closed == 2


@pytest.mark.parametrize("other", [{"type": "content.delta"}, {"output": []}, "data: {}"])
def test_what_cannot_be_repaired_raises(other):
    with pytest.raises(TypeError, match="not of Chat Completions"):
        repair_completion(other, TOOLS)
    with pytest.raises(TypeError, match="not of Chat Completions"):
        list(repair_stream([other], TOOLS))


def test_misuse_is_named():
    with pytest.raises(TypeError, match="list of tools"):
        repair_stream([], TOOLS[0])
    with pytest.raises(TypeError, match="use repair_stream"):
        repair_completion(iter([]), TOOLS)


@pytest.mark.parametrize(
    "leak",
    [BLOCK, BLOCK.replace("｜", "｜｜"), BLOCK.replace("｜", "|"), "\n" + CLOSERS, BLOCK[:60]],
)
def test_leaks_leave_the_history(leak):
    def history(text):
        return [
            {"role": "user", "content": "Hi" + leak},
            {"role": "assistant", "content": text, "tool_calls": [{"id": "a"}]},
            {"role": "tool", "content": leak},
            {"role": "assistant", "content": [{"type": "text", "text": text}]},
            {"role": "assistant", "content": None, "reasoning_content": "Hm"},
            ChatCompletionMessage(role="assistant", content=text),
        ]

    given = history("Hi" + leak)
    assert repair_history(given) == history("Hi")
    assert given == history("Hi" + leak)


def test_a_leak_that_text_follows_leaves_the_history():
    (message,) = repair_history([{"role": "assistant", "content": f"Hi{BLOCK}\nDone."}])
    assert message["content"] == "Hi\nDone."


def test_a_leak_leaves_the_reasoning_of_the_history():
    (message,) = repair_history([{"role": "assistant", "content": "", "reasoning": "Hm" + BLOCK}])
    assert message["reasoning"] == "Hm"


@pytest.mark.parametrize(
    "fields",
    [
        *({"content": text} for text in (FENCED, QUOTATIONS[1])),
        {"content": f"So:{BLOCK}\n\nThat is all.", "tool_calls": [{"id": "a"}]},
        {"content": "No.", "reasoning_content": "Hm" + BLOCK},
        {"content": "DSML follows this header:\n<｜Assistant｜></think>\nThat is all."},
        {"content": BLOCK[:60], "prefix": True},
    ],
)
def test_quotations_stay_in_the_history(fields):
    message = {"role": "assistant", **fields}
    assert repair_history([message])[0] is message


def test_it_imports_no_sdk_and_no_server():
    code = (
        "import sys, dsv4_stream.repair; print({'openai', 'aiohttp', 'pydantic'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
