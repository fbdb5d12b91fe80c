"""Values to JSON: their types, the tools' schemas, repeats and nesting."""

import pytest
from openai.types.chat import ChatCompletionFunctionTool
from parsing_support import OPEN, commands, parse
from support import block, fault_kinds, invoke, outcome, parameter, run, tool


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
    assert (commands(events), len(fault_kinds(events))) == (["12"], 1)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("NaN", "NaN"),
        (" -Infinity ", "-Infinity"),
        ("(1, None)", [1, None]),
        ("1,000", "1,000"),
        ("[1e999, True]", "[1e999, True]"),
        (r"{'a': '\\d\n'}", {"a": "\\d\n"}),
        (r"['\d+', 'a']", ["\\d+", "a"]),
        (r"['C:\data\new']", r"['C:\data\new']"),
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


def test_a_python_literal_past_the_limit_stays_text():
    written = "[" + "None, " * 17_000 + "]"
    events = run(block(invoke("f", parameter("a", written, "false"))))
    assert outcome(events)["tool_calls"][0]["arguments"] == {"a": written}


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
        ([ChatCompletionFunctionTool(**tool("f", a="string"))], "12"),
        ([None, "f", {}, {"function": None}, {"function": {"name": []}}, {"name": "f"}], 12),
    ],
)
def test_tools_of_any_shape(tools, value):
    events = parse('<§invoke name="f">\n<§parameter name="a">12</§parameter>', tools=tools)
    assert outcome(events)["tool_calls"] == [{"name": "f", "arguments": {"a": value}}]


def test_wrapped_arguments_that_repeat_a_key():
    wrapped = parameter("input", '{"command": "ls", "command": "rm"}', "false")
    assert commands(parse(block(invoke("shell", wrapped)))) == []


def test_parameters_nested_in_an_object():
    inner = parameter("b", "\n" + parameter("c", "[1]", "false"), "false") + parameter("d", "x")
    text = block(invoke("f", parameter("a", "\n" + inner, "false")))
    (call,) = outcome(parse(text, tools=declared({"type": "object"})))["tool_calls"]
    assert call["arguments"] == {"a": {"b": {"c": [1]}, "d": "x"}}


@pytest.mark.parametrize(("value", "expected"), [("3", []), (" True", [{"a": " True"}])])
def test_a_damaged_string_attribute_is_not_guessed(value, expected):
    text = block(invoke("f", parameter("a", value, "x")))
    calls = outcome(parse(text, tools=declared({"type": ["string", "integer"]})))["tool_calls"]
    assert [call["arguments"] for call in calls] == expected
