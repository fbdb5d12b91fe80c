"""The grammars of turns and plugins, in real xgrammar: a strict tool must not make a turn worse."""

import json
from functools import partial
from itertools import permutations
from types import SimpleNamespace

import pytest
import xgrammar
from sglang.srt.constrained.json_schema_validation import validate_xgrammar_json_schema
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest as SglangRequest
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from support import EOS, block, dsml, invoke, outcome, parameter
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest as VllmRequest
from vllm.parser.parser_manager import ParserManager
from vllm.v1.structured_output.backend_xgrammar import has_xgrammar_unsupported_json_features
from xgrammar.testing import _is_grammar_accept_string

from dsv4_stream.chat import ChatRequest
from dsv4_stream.format.dialects import DIALECTS, REMINDER, SYSTEM
from dsv4_stream.integrations import sglang, vllm
from dsv4_stream.serving.turns.loosening import loosen

TEXT = {"type": "string"}
ODD_NAMES = ("-i", "max-count", "城市")
CLOSERS = dsml("</§invoke>\n</§tool_calls>")
JSON_MODE = {"response_format": {"type": "json_object"}}
# With `retries=0` a grammar holds the first try, and a format has one always.
WAYS = {"free": ({}, 1), "no tries": ({}, 0), "format": (JSON_MODE, 1), "both": (JSON_MODE, 0)}
ways = pytest.mark.parametrize("way", WAYS)


def tool(name, strict=True, **properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "strict": strict, "parameters": schema}}


def accepts(grammar, text):
    tag = json.dumps({"type": "structural_tag", "format": grammar.rules})
    return _is_grammar_accept_string(xgrammar.Grammar.from_structural_tag(tag), text)


def play(way, tools, *script, dialect="v4", **body):
    """Each completion says the first of its texts that its grammar allows."""
    more, retries = WAYS[way]
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": tools, **more, **body}
    request = ChatRequest.parse({"reasoning_effort": "none", **body}, dialect)
    events, grammars = [], []
    for completion, texts in zip(request.turn(None, retries=retries), script, strict=True):
        grammars.append(grammar := completion.grammar)
        said = next(text for text in texts if grammar is None or accepts(grammar, text))
        events += completion.feed(said + EOS) + completion.finish("stop")
    calls = [call["arguments"] for call in outcome(events)["tool_calls"]]
    return SimpleNamespace(calls=calls, grammars=grammars)


@ways
@pytest.mark.parametrize("name", ["strict", "lax"])
@pytest.mark.parametrize("rule", [{}, {"maxLength": 900}, {"pattern": "^[^x]*$"}])
@pytest.mark.parametrize("closer", ["</§param>", "</§invoke>", "</§parameter"])
def test_a_misspelt_closer_is_no_trap(way, name, rule, closer):
    tools = [tool("strict", a=TEXT | rule), tool("lax", False, a=TEXT | rule)]
    good = block(invoke(name, parameter("a", "ls")))
    slip = good.replace(dsml("</§parameter>"), dsml(closer))
    if way != "free":
        [grammar] = play(way, tools, [good]).grammars
        assert not accepts(grammar, slip + good)  # as it would, if the slip were part of a value
    if closer == "</§param>":
        assert play(way, tools, [slip, good]).calls == [{"a": "ls"}]


@ways
@pytest.mark.parametrize("name", ["strict", "lax"])
def test_declared_names_may_come_in_any_order(way, name):
    odd = dict.fromkeys(ODD_NAMES, TEXT)
    tools = [tool("strict", **odd), tool("lax", False, **odd)]
    for names in permutations(ODD_NAMES):
        said = block(invoke(name, *[parameter(each, "x") for each in names]))
        assert play(way, tools, [said]).calls == [dict.fromkeys(names, "x")]


@ways
@pytest.mark.parametrize("end", ["", "</think>"])
def test_a_call_at_the_end_of_the_reasoning_stands(way, end):
    said = "Hm." + block(invoke("f", parameter("a", "ls"))) + end
    turn = play(way, [tool("f", a=TEXT)], [said], reasoning_effort="high")
    assert turn.calls == [{"a": "ls"}]


def test_only_the_second_try_is_held_to_the_schema():
    bad, good = parameter("a", "x"), parameter("a", 3, "false")
    script = [block(invoke("f", bad))], [bad + CLOSERS, good + CLOSERS]
    turn = play("free", [tool("f", a={"type": "integer"})], *script)
    assert (turn.grammars[0], turn.calls) == (None, [{"a": 3}])


@ways
def test_calls_with_no_parameters_and_with_json(way):
    tools = [tool("f"), tool("g", False)]
    values = [parameter("a", '{"b-c": [1, "x"]}', "false"), parameter("b", '"\n<b>')]
    said = block(invoke("f"), invoke("g"), invoke("g", *values))
    assert play(way, tools, [said]).calls == [{}, {}, {"a": {"b-c": [1, "x"]}, "b": '"\n<b>'}]


PAIR = {"type": "object", "properties": {"x": TEXT}, "required": ["x"]}
HARD = [
    ({"type": "integer", "multipleOf": 5}, 10),
    ({"type": "string", "pattern": r"^(?!x)(\w)\1$"}, "aa"),
    ({"type": "string", "pattern": "@", "format": "email", "minLength": 2}, "a@b.co"),
    ({"type": "string", "pattern": r"^[A-Z_.-]{2}-\d+$", "maxLength": 9}, "A.-12"),
    ({"type": "string", "format": "binary"}, "x"),
    ({"type": "integer", "minimum": 1.5, "maximum": 10**30}, 2),
    ({"type": ["integer", "null"], "minimum": 5, "maximum": 1}, None),
    ({"type": "array", "uniqueItems": True, "contains": TEXT}, [1, "a"]),
    ({"type": "array", "prefixItems": [TEXT], "items": False}, ["a"]),
    ({"type": "object", "properties": {"no": False, "e": {"enum": []}}}, {}),
    ({**PAIR, "patternProperties": {"^-": TEXT}, "propertyNames": TEXT}, {"x": "", "-y": ""}),
    ({**PAIR, "required": ["x", "y"]}, {"x": "", "y": 1}),
    ({"allOf": [PAIR, {"properties": {"y": TEXT}}]}, {"x": "", "y": ""}),
    ({**PAIR, "oneOf": [{"properties": {"y": TEXT}}]}, {"x": "", "y": ""}),
    ({"anyOf": [TEXT, {"type": "array", "items": {"$ref": "#/properties/a"}}]}, [["a"]]),
    ({"anyOf": [PAIR, {"$ref": "#/properties/a/anyOf/0"}]}, {"x": ""}),
    ({"enum": [{"x": 1}, 2]}, {"x": 1}),
    ({"not": TEXT, "if": TEXT, "then": TEXT}, 1),
]


@pytest.mark.parametrize(("schema", "value"), HARD)
def test_a_schema_that_an_engine_would_refuse_is_loosened(schema, value):
    is_text = isinstance(value, str)
    said = parameter("a", value) if is_text else parameter("a", json.dumps(value), "false")
    tools = [tool("f", a=schema)]
    assert play("no tries", tools, [block(invoke("f", said))]).calls == [{"a": value}]

    loose = loosen(tools[0]["function"]["parameters"])
    validate_xgrammar_json_schema(loose)
    assert not has_xgrammar_unsupported_json_features(loose)
    grammar = xgrammar.Grammar.from_json_schema(json.dumps(loose))
    assert _is_grammar_accept_string(grammar, json.dumps({"a": value}))


@pytest.mark.parametrize(
    ("schema", "wrong"),
    [
        ({"type": "integer", "minimum": 1, "multipleOf": 5}, 0),
        ({"type": "string", "pattern": r"^\d{3}$"}, "12"),
        ({"type": "string", "format": "date"}, "soon"),
        ({"type": "array", "maxItems": 2}, [1, 2, 3]),
        ({"type": "array", "items": PAIR, "uniqueItems": True}, [{}]),
        ({"oneOf": [{"const": "a"}, {"$ref": "#"}]}, "b"),
    ],
)
def test_what_compiles_is_still_enforced(schema, wrong):
    loose = loosen(tool("f", a=schema)["function"]["parameters"])
    grammar = xgrammar.Grammar.from_json_schema(json.dumps(loose))
    assert not _is_grammar_accept_string(grammar, json.dumps({"a": wrong}))


def spelt(dialect, text):
    ours, theirs = DIALECTS["v4"].tags.names, DIALECTS[dialect].tags.names
    for old, new in zip(ours, theirs, strict=True):
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("is_root_a_reference", [False, True])
def test_a_definition_serves_as_a_parameter_and_inside_one(dialect, is_root_a_reference):
    own = "#/$defs/node" if is_root_a_reference else "#"
    tools = [tool("f", a={"$ref": "#/$defs/text"}, next={"$ref": own})]
    node = tools[0]["function"]["parameters"]
    root = {"$ref": own} if is_root_a_reference else node
    tools[0]["function"]["parameters"] = {**root, "$defs": {"text": TEXT, "node": node}}
    said = block(invoke("f", parameter("a", "x"), parameter("next", '{"a": "y"}', "false")))
    turn = play("no tries", tools, [spelt(dialect, said)], dialect=dialect)
    assert turn.calls == [{"a": "x", "next": {"a": "y"}}]


# The plugins. They tell the dialect by the tokenizer's markers.

MARKERS = {"v4": [REMINDER], "v4.1": [REMINDER, SYSTEM], "v3.2": []}
SHELL = tool("shell", a=TEXT, n={"type": "integer"})
SHELL["function"]["parameters"]["required"] = ["a"]
LAX = {"type": "function", "function": {"name": "lax"}}
GOOD = invoke("shell", parameter("a", "ls"))


def vllm_tag(tokenizer, body, **options):
    vllm.register()
    request = VllmRequest(**body)
    parser_class = ParserManager.get_parser("dsv4_stream", None, True, **options)
    parser = parser_class(tokenizer, request.tools)
    outputs = parser.adjust_request(request).structured_outputs
    return outputs and json.loads(outputs.structural_tag)


def sglang_tag(tokenizer, body, thinks=False):
    sglang.register()
    request = SglangRequest(**body)
    parser = FunctionCallParser(request.tools, "dsv4_stream", tokenizer=tokenizer)
    found = parser.get_structure_constraint(
        request.tool_choice, request.parallel_tool_calls, thinks
    )
    return found and found[1].model_dump()


def plugin_grammar(engine_tag, dialect, *more, **body):
    """Whether it allows a text, which is given in V4's tags. None if there is no grammar."""
    vocabulary = dict.fromkeys(MARKERS[dialect], 0).copy
    tokenizer = SimpleNamespace(get_vocab=vocabulary, get_added_vocab=vocabulary)
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": [SHELL, LAX]}
    tag = engine_tag(tokenizer, asked | body, *more)
    return tag and (
        lambda text: accepts(SimpleNamespace(rules=tag["format"]), spelt(dialect, text))
    )


@pytest.mark.parametrize("engine_tag", [vllm_tag, sglang_tag])
@pytest.mark.parametrize("dialect", MARKERS)
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_plugin_gives_the_dialects_tag(engine_tag, dialect, choice):
    allows = plugin_grammar(engine_tag, dialect, tool_choice=choice)
    odd = invoke("lax", *[parameter(name, "x") for name in ODD_NAMES])
    assert allows(block(GOOD, odd))
    assert allows("Words.") == (choice == "auto")
    assert not allows(block(invoke("shell", parameter("a", "ls"), parameter("n", "x"))))
    assert not allows(block(invoke("shell", parameter("n", 1, "false"))))
    for call in (GOOD, odd):
        slip = block(call).replace(dsml("</§parameter>"), dsml("</§param>"))
        assert not allows(slip + block(call))


@pytest.mark.parametrize("engine_tag", [vllm_tag, sglang_tag])
def test_a_plugins_tag_keeps_to_the_request(engine_tag):
    named = {"type": "function", "function": {"name": "shell"}}
    for body in ({"parallel_tool_calls": False}, {"tool_choice": named}):
        allows = plugin_grammar(engine_tag, "v4.1", **body)
        assert (allows(block(GOOD)), allows(block(GOOD, GOOD))) == (True, False)
    assert not allows(block(invoke("lax")))
    assert plugin_grammar(engine_tag, "v4.1", tools=[LAX]) is None


def test_sglangs_tag_covers_the_reasoning_if_no_parser_does():
    allows = plugin_grammar(sglang_tag, "v4", True, tool_choice="required")
    assert (allows("Hm.</think>" + block(GOOD)), allows("Hm.</think>No.")) == (True, False)


@pytest.mark.parametrize(
    "engine_tag", [partial(vllm_tag, tool_strict_level="function"), sglang_tag]
)
def test_an_engines_switch_gives_every_tool_a_grammar(engine_tag, monkeypatch):
    monkeypatch.setenv("SGLANG_TOOL_STRICT_LEVEL", "1")
    allows = plugin_grammar(engine_tag, "v4", tools=[LAX])
    assert (allows(block(invoke("lax"))), allows(block(GOOD))) == (True, False)
