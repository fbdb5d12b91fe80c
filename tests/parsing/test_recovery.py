"""The rules of recovery on input that the vectors do not hold."""

import json

import pytest
from laws import check_events
from support import (
    EOS,
    TOOLS,
    block,
    dsml,
    fault_kinds,
    invoke,
    merged,
    outcome,
    parameter,
    run,
    splits,
)

from dsv4_stream import (
    Fault,
    FaultKind,
    Limits,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)

LS = invoke("shell", parameter("command", "ls"))
RM = invoke("shell", parameter("command", "rm"))
OPEN = '\n\n<§tool_calls>\n<§invoke name="shell">\n'
COMMAND = '<§parameter name="command" string="true">'
QUOTED_TURN = "Hm.</think>" + block(RM)
FOREIGN = '<tool_call>{"name": "shell", "arguments": {"command": "ls"}}</tool_call>'
ANT = '<invoke name="compile">\n</invoke>'


def parse(text, mode="chat", finish="stop", tools=TOOLS, **options):
    text = dsml(text)
    whole = run(text, mode, finish, tools=tools, **options)
    check_events(whole)
    for chunks in splits(text):
        assert repr(merged(run(chunks, mode, finish, tools=tools, **options))) == repr(
            merged(whole)
        )
    return whole


def commands(events):
    return [call["arguments"].get("command") for call in outcome(events)["tool_calls"]]


CASES = {
    "CRLF throughout": ("Hi." + block(LS).replace("\n", "\r\n"), "Hi.", ["ls"]),
    "a CR before the blank line is content": ("Hi.\r" + block(LS), "Hi.\r", ["ls"]),
    "v4.1 with the marker stripped": (
        block(LS).replace(dsml("§"), " ").replace("tool_", ""),
        "",
        ["ls"],
    ),
    "one bar, and one after the word": (
        block(LS).replace(dsml("§"), "DSML|").replace("calls>", "calls|>"),
        "",
        ["ls"],
    ),
    "no wrapper and a misspelt closer": (LS.replace("parameter>", ">"), "", ["ls"]),
    "half quotes": (
        OPEN + '<§parameter name="command string="true">ls</§parameter></§invoke>',
        "",
        ["ls"],
    ),
    "a parameter opener without its bracket": (
        OPEN + COMMAND + 'ls</§parameter>\n<§parameter name="timeout\n3</§parameter>\n</§invoke>',
        "",
        [],
    ),
    "a repeated invoke opener": (OPEN + LS, "", ["ls"]),
    "a JSON string that never ends": (block(invoke("shell", '{"command": "r\n'), LS), "", ["ls"]),
    "a call quoted in invalid JSON": (block(invoke("shell", f'{{"command": "{RM}"}}')), "", []),
    "two calls quoted in invalid JSON": (
        block(invoke("shell", f'{{"command": "{RM}{RM}"}}'), LS),
        "",
        ["ls"],
    ),
    "a lost quote, and a call quoted in the next": (
        block(
            invoke("shell", '{"command": "r}\n'),
            invoke("shell", parameter("command", '"' + RM + RM)),
        ),
        "",
        ['"' + RM + RM],
    ),
    "a lost quote in each of three bodies": (
        block(invoke("shell", '{"command": "r}\n') * 3, LS),
        "",
        ["ls"],
    ),
    "a misspelt closer on a value that quotes calls": (
        block(*[invoke("shell", dsml(COMMAND + RM + RM + "</§>\n"))] * 2, LS),
        "",
        [RM + RM, RM + RM, "ls"],
    ),
    "a value that ends in a fresh start is abandoned": (
        block(invoke("shell", parameter("command", OPEN + COMMAND)), LS.replace("parameter>", ">")),
        "",
        [],
    ),
    "a value that mentions openers in prose": (
        block(invoke("shell", parameter("command", f'<§invoke name="f"> or {COMMAND}.')), LS),
        "",
        [dsml(f'<§invoke name="f"> or {COMMAND}.'), "ls"],
    ),
    "abandoned twice": (f"{OPEN}{COMMAND}a</think>{OPEN}{COMMAND}b</think>{block(LS)}", "", ["ls"]),
    "a fresh block that quotes a turn": (
        f"{OPEN}{COMMAND}a</think>" + block(invoke("shell", parameter("command", QUOTED_TURN))),
        "",
        [QUOTED_TURN],
    ),
    "a quoted turn, and then no closer": (
        f"{OPEN}{COMMAND}{QUOTED_TURN}\n</§invoke>\n</§tool_calls>",
        "",
        [],
    ),
    "an abandoned value, and a fresh JSON body": (
        f"{OPEN}{COMMAND}rm -" + block(invoke("shell", '{"command": "rm"}\n')),
        "",
        [],
    ),
    "a call quoted after an unreadable opener": (
        f'{OPEN}<§parameter name="command" string="true{RM}</§parameter>\n</§invoke>\n{LS}',
        "",
        ["ls"],
    ),
    "parameters after an end that was repaired": (
        block(LS.replace('l">', 'l"/>')),
        "",
        ["ls"],
    ),
    "a repair of a tool that is not declared": (
        block(invoke("other", dsml(COMMAND + "ls</§>\n"))),
        "",
        [],
    ),
    "a repair beside a parameter that is not declared": (
        block(invoke("shell", dsml(COMMAND + "ls</§>\n"), parameter("force", "yes"))),
        "",
        [],
    ),
    "a closer without its slash, after a sign": (
        block(invoke("shell", dsml(COMMAND + "ls ><§parameter>\n"))),
        "",
        [],
    ),
    "a wrapper without its bracket": ("Hi." + block(LS).replace("<", "", 1), "Hi.", ["ls"]),
    "a quoted call in mid-line, then a block": (f"Not {RM}{block(LS)}", f"Not {RM}", ["ls"]),
    "a foreign call, then a block": (FOREIGN + block(RM), FOREIGN, ["rm"]),
    "half a foreign call, then a block": (FOREIGN[:24] + block(RM), FOREIGN[:24], ["rm"]),
    "openers mentioned in a line, then a block": (
        f'See <§invoke name="shell">{COMMAND}.{block(LS)}',
        dsml(f'See <§invoke name="shell">{COMMAND}.'),
        ["ls"],
    ),
    "prose after a draft that begins like a closer": (
        f"{RM}</§parameter is not needed here.",
        dsml(f"{RM}</§parameter is not needed here."),
        [],
    ),
    "a wrapper without its bracket, and prose": (
        f"§tool_calls>\n{RM}So.",
        dsml(f"§tool_calls>\n{RM}So."),
        [],
    ),
    "an invented result with a tool's name": (
        block(LS, dsml('<§tool_result name="finish">\n</§tool_result>\n')),
        "",
        ["ls"],
    ),
    "a closer with a tool's name": (block(LS, "</" + invoke("finish")[1:]), "", ["ls"]),
    "an invented header inside an invoke": (
        OPEN + parameter("command", "ls") + "<｜Assistant｜><think>So</think>" + block(RM),
        "",
        [],
    ),
    "another word, and no string attribute": (
        OPEN + '<§param name="command">echo "true">f</§param>\n</§invoke>',
        "",
        ['echo "true">f'],
    ),
    "another word in two invokes": (block(LS, RM).replace("invoke", "function"), "", ["ls", "rm"]),
    "a line break after every marker": (block(LS).replace(dsml("§"), dsml("§\n")), "", ["ls"]),
    "a fresh block with a slip of its own": (
        f"{OPEN}{COMMAND}half</think>" + block(LS.replace("parameter n", "param n")),
        "",
        [],
    ),
    "a misspelt closer, then a misspelt opener": (
        f'{OPEN}{COMMAND}ls</§>\n<§param name="timeout" string="false">3</§parameter></§invoke>',
        "",
        [],
    ),
    "a parameter glued to a fence": (
        OPEN + COMMAND + "```\nls\n```" + parameter("timeout", 3, "false") + "</§invoke>",
        "",
        ["```\nls\n```"],
    ),
    "false starts before the closer": (
        block(invoke("shell", parameter("command", "ls</§param</§parameter\n"))),
        "",
        ["ls"],
    ),
    **{
        f"{tail} for a closer": (f"{OPEN}{COMMAND}ls{tail}\n</§invoke>", "", [])
        for tail in ("</", "</command>", "<§parameter/>")
    },
    **{
        f"a file with {name}": (
            block(invoke("shell", parameter("command", text))),
            "",
            [dsml(text)],
        )
        for name, text in {
            "bare tags": f"<§invoke>\n<§parameter>x</§parameter>\n</§invoke>\n{RM}",
            "an opener and the marker": f"OPEN = '{COMMAND}'\nMARK = '§'\n",
        }.items()
    },
    "a long token in the wrapper": (
        block(invoke("finish")).replace(">\n", "<｜tool▁calls▁begin｜>", 1),
        "",
        [None],
    ),
    "the marker in prose": ("The § token.", dsml("The § token."), []),
    "two foreign calls, one with its arguments as text": (
        FOREIGN + '\n<tool_call>{"name": "shell", "arguments": "{\\"command\\": \\"rm\\"}"}'
        "</tool_call>",
        "",
        ["ls", "rm"],
    ),
    "a foreign call in a fence": (f"```\n{FOREIGN}\n```", f"```\n{FOREIGN}\n```", []),
    "a foreign call without its closer": (FOREIGN[:-12], FOREIGN[:-12], []),
    "a spare think tag beside a space": ("One. </think>Two.</think> Three", "One. Two. Three", []),
    "a bracket in a parameter's name": (block(invoke("f", parameter("a>b", 1)), LS), "", ["ls"]),
    "an invoke left open, then a real block": (
        '<invoke name="shell">' + block(LS),
        '<invoke name="shell">',
        ["ls"],
    ),
    "a JSON body left open, then a real block": (
        '<invoke name="shell">{"a": 1}' + block(LS),
        '<invoke name="shell">{"a": 1}',
        ["ls"],
    ),
    "EOS in the value of a draft": (
        '<invoke name="shell"><parameter name="command">r' + EOS,
        '<invoke name="shell"><parameter name="command">r',
        [],
    ),
    "a fence in a list item": (
        "1. ```" + block(RM) + "\n   ```" + block(LS) + "\n.",
        "1. ```" + block(RM) + "\n   ```",
        ["ls"],
    ),
    "a bullet closes no fence": (
        "```\n- ```" + block(RM) + "\n.",
        "```\n- ```" + block(RM) + "\n.",
        [],
    ),
    "a body beside a parameter": (
        block(invoke("shell", '{"timeout": 1}', parameter("command", "ls"))),
        "",
        [],
    ),
    "a body that repeats a key": (
        block(invoke("shell", '{"command": "ls", "command": "rm"}')),
        "",
        [],
    ),
    "XML, then a real block": (ANT + block(LS), ANT, ["ls"]),
    "an invoke alone, then a block": (RM + block(LS), "", ["rm", "ls"]),
    "an invoke alone, a block, then prose": (RM + block(LS) + "\nDone.", RM, ["ls"]),
    "a nameless invoke makes no later one certain": (
        parameter("a", 1) + dsml("</§invoke>\n") + RM + "So.",
        "\n" + RM + "So.",
        [],
    ),
    "an invented result after a broken call": (
        block(invoke("shell", "?")) + "<tool_result>" + block(RM),
        "",
        [],
    ),
    "an invented user inside an invoke": (
        OPEN + parameter("command", "ls") + "<｜User｜>Go" + block(RM),
        "",
        [],
    ),
    "a tilde fence": ("~~~" + block(RM) + "\n~~~", "~~~" + block(RM) + "\n~~~", []),
    "a short run closes no fence": (
        "````\n```" + block(RM) + "\n.",
        "````\n```" + block(RM) + "\n.",
        [],
    ),
    "a closed fence": ("```\nx\n```" + block(LS) + "\nDone.", "```\nx\n```", ["ls"]),
    "a code span is no fence": ("```x```" + block(LS) + "\nDone.", "```x```", ["ls"]),
    "a dropped line keeps its neighbours apart": (
        "One\n</§invoke>\nTwo\n</§invoke>\n" + EOS,
        "One\nTwo",
        [],
    ),
    "prose after a closer without its bracket": ("One </§invoke two", "One  two", []),
    "an echo of the prompt": ("<｜begin▁of▁sentence｜><｜Assistant｜></think>Hi.", "Hi.", []),
    "EOS in a fence": ("```\n" + EOS + block(RM), "```\n", []),
    "a name beyond the tag limit": (
        block(invoke("s" * 2000, parameter("command", "rm")), LS),
        "",
        ["ls"],
    ),
}


@pytest.mark.parametrize(("text", "content", "expected"), CASES.values(), ids=CASES)
def test_content_and_calls(text, content, expected):
    events = parse(text)
    assert (outcome(events)["content"], commands(events)) == (content, expected)


def test_a_misspelt_closer_in_a_call_in_the_reasoning():
    events = parse("Go." + block(LS.replace("parameter>", ">")) + "\n</think>", "thinking")
    assert (outcome(events)["reasoning_content"], commands(events)) == ("Go.", ["ls"])


@pytest.mark.parametrize(
    "attributes",
    [
        'name="command" string=true|false',
        "name=\"command\" string='true|false'",
        'name="command" string="true""',
        'name="command" string"true"',
        'string name="command"',
    ],
)
def test_junk_for_a_string_attribute(attributes):
    events = parse(OPEN + f"<§parameter {attributes}>12</§parameter>\n</§invoke>\n</§tool_calls>")
    assert (commands(events), fault_kinds(events)) == (["12"], ["missing-string-attr"])


def test_an_indented_parameter_ends_a_value_without_closer():
    text = OPEN + COMMAND + "ls\n  " + parameter("timeout", 3, "false") + "</§invoke>"
    assert outcome(parse(text))["tool_calls"][0]["arguments"] == {"command": "ls\n  ", "timeout": 3}


@pytest.mark.parametrize("tail", ["", "<", "</", "</§", "</§tool_c"])
def test_a_cut_draft_leaks_nothing(tail):
    result = outcome(parse("Hm.\n\n<§tool_calls>\n" + LS + tail, "thinking", "length"))
    assert (result["reasoning_content"], result["tool_calls"]) == ("Hm.", [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (LS, "tool_calls"),
        ('<§invoke name="finish"/>', "tool_calls"),
        (OPEN + COMMAND + "ls</§>\n</§invoke>" + EOS, "tool_calls"),
        (OPEN + parameter("command", "ls"), "length"),
        ("Hello.", "length"),
    ],
)
def test_an_unknown_ending(text, reason):
    assert parse(text, finish=None)[-1].reason == reason


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("NaN", "NaN"),
        (" -Infinity ", "-Infinity"),
        ("(1, None)", [1, None]),
        ("1,000", "1,000"),
        ("[1e999, True]", "[1e999, True]"),
        (r"{'a': '\d\n'}", {"a": "\\d\n"}),
        (r"['\ud800']", r"['\ud800']"),
        ("{1, 2}", "{1, 2}"),
        ("1if True else 2", "1if True else 2"),
        ('["a\nb"]', ["a\nb"]),
        ('1, "x": 2', '1, "x": 2'),
        ("", ""),
        *[
            (text, text)
            for text in ("[" * 129 + "]" * 129, "(" * 9999, "-" * 9999 + "1", "()" * 9999)
        ],
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_value_that_is_not_json(written, value):
    events = parse(block(invoke("f", parameter("a", written, "false"))))
    assert outcome(events)["tool_calls"][0]["arguments"] == {"a": value}
    assert fault_kinds(events) == ["bad-json-value"]


@pytest.mark.parametrize(
    ("second", "is_call"), [(' {"b":2, "a":1}', True), ('{"a": true, "b": 2}', False)]
)
def test_a_repeated_value_is_compared_as_json(second, is_call):
    twice = [parameter("x", value, "false") for value in ('{"a": 1, "b": 2}', second)]
    assert bool(outcome(parse(block(invoke("f", *twice))))["tool_calls"]) == is_call


def declared(schema, **more):
    parameters = {"properties": {"a": schema}, **more}
    return [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


@pytest.mark.parametrize(
    ("tools", "value"),
    [
        (declared({"type": ["string", "null"]}), "12"),
        (declared({"type": ["string", "integer"]}), 12),
        (declared({"anyOf": [{"type": "string"}, {"type": "null"}]}), "12"),
        (declared({"enum": ["12", "13"]}), "12"),
        (declared({"$ref": "#/$defs/a"}, **{"$defs": {"a": {"type": "string"}}}), "12"),
        (declared({"$ref": "#/properties/a"}), 12),
        (declared(True, required="a"), 12),
        (declared({"type": {"odd": []}, "anyOf": 3}, required=[["a"]]), 12),
        ([{"name": "f", "input_schema": {"properties": {"a": {"type": "string"}}}}], "12"),
        ([None, "f", {}, {"function": None}, {"function": {"name": []}}, {"name": "f"}], 12),
    ],
)
def test_tools_of_any_shape(tools, value):
    events = parse('<§invoke name="f">\n<§parameter name="a">12</§parameter>', tools=tools)
    assert outcome(events)["tool_calls"] == [{"name": "f", "arguments": {"a": value}}]


def test_wrapped_arguments_that_repeat_a_key():
    wrapped = parameter("input", '{"command": "ls", "command": "rm"}', "false")
    assert commands(parse(block(invoke("shell", wrapped)))) == []


def test_an_aborted_call_keeps_its_index_and_its_source():
    broken = invoke("shell", "please\n")
    events = parse(block(broken, LS))
    assert events[1:3] == [
        Fault(FaultKind.UNREADABLE_CALL, 20, "\n" + broken[:-1]),
        ToolCallAbort(0),
    ]
    assert events[-2] == ToolCallEnd(1, "shell", json.dumps({"command": "ls"}))


def faults(events):
    return [(e.kind.value, e.effect, e.index) for e in events if isinstance(e, Fault)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (block(LS, RM.replace("parameter>", ">")), {}, [("misspelt-closer", "repaired", 1)]),
        (block(LS, invoke("shell", "please\n")), {}, [("unreadable-call", "dropped", 1)]),
        (block(LS, RM), {"max_calls": 1}, [("surplus-call", "dropped", None)]),
        (
            block(LS.replace("\n</", "</§>\n" + parameter("timeout", 3, "false") + "</")),
            {},
            [("misspelt-closer", "repaired", 0)],
        ),
        (
            block(LS, RM.replace("invoke n", "function n")),
            {"max_calls": 1},
            [("wrong-tag-word", "repaired", None), ("surplus-call", "dropped", None)],
        ),
        (block(LS) + "Done.", {}, [("text-after-block", "dropped", None)]),
        (invoke("shell"), {}, [("unvouched-call", "shown", None)]),
        (
            invoke("shell", parameter("a", 1), parameter("a", 2)),
            {},
            [("duplicate-param", "shown", None)],
        ),
        (invoke("shell") + "is an example.", {}, []),
    ],
)
def test_a_fault_says_what_became_of_it(text, options, expected):
    events = parse(text, **options)
    assert faults(events) == expected
    for fault in (event for event in events if isinstance(event, Fault)):
        assert ("no call in it was run" in fault.message) == (fault.effect != "repaired")


def test_a_call_whose_deltas_held_debris_comes_again():
    events = merged(parse(block(LS.replace(dsml("</§parameter>"), "</_parameter>"))))
    assert [event for event in events if not isinstance(event, Fault)][2:-1] == [
        ParameterDelta(0, "ls</_parameter>"),
        ToolCallAbort(0),
        ToolCallStart(1, "shell"),
        ParameterStart(1, "command", False),
        ParameterEnd(1, "command", '"ls"'),
        ToolCallEnd(1, "shell", '{"command": "ls"}'),
    ]


@pytest.mark.parametrize("string", ["true", "false"])
def test_parameters_nested_in_an_object(string):
    inner = parameter("b", "\n" + parameter("c", "[1]", "false"), "false") + parameter("d", "x")
    text = block(invoke("f", parameter("a", "\n" + inner, string)))
    (call,) = outcome(parse(text, tools=declared({"type": "object"})))["tool_calls"]
    assert call["arguments"] == {"a": {"b": {"c": [1]}, "d": "x"}}


@pytest.mark.parametrize(("value", "expected"), [("3", []), (" True", [{"a": " True"}])])
def test_a_damaged_string_attribute_is_not_guessed(value, expected):
    text = block(invoke("f", parameter("a", value, "maybe")))
    calls = outcome(parse(text, tools=declared({"type": ["string", "integer"]})))["tool_calls"]
    assert [call["arguments"] for call in calls] == expected


def test_a_python_literal_past_the_limit_stays_text():
    written = "[" + "None, " * 17_000 + "]"
    events = run(block(invoke("f", parameter("a", written, "false"))))
    assert outcome(events)["tool_calls"][0]["arguments"] == {"a": written}


def test_limits():
    text = "Hi." + block(LS, RM)
    assert commands(parse(text, limits=Limits(turn=len(text)))) == ["ls", "rm"]
    cut = parse(text, limits=Limits(turn=len(text) - 40))
    assert (commands(cut), cut[-1].reason) == (["ls"], "length")
    nested = parse(block(invoke("f", parameter("a", "[[1]]", "false"))), limits=Limits(depth=1))
    assert outcome(nested)["tool_calls"][0]["arguments"] == {"a": "[[1]]"}
    with pytest.raises(ValueError, match="positive"):
        Limits(tag=0)
    with pytest.raises(TypeError, match="whole numbers"):
        Limits(turn=1e6)
