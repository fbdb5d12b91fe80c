"""The guard never stands in the way of a good turn, and lets no bad markup through."""

import json
import random

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_tokenizer import decode, encode
from strategies import dialects, modes
from support import (
    DSML,
    EOS,
    TOOLS,
    block,
    dsml,
    fault_kinds,
    invoke,
    parameter,
    tokenizer_path,
    tool,
)
from tokenizers import Tokenizer

from dsv4_stream import (
    Limits,
    MarkupGuard,
    ParameterStart,
    State,
    StreamParser,
    ToolCallEnd,
    Vocabulary,
    collect,
)
from dsv4_stream.parsing.lexing.tags import SPELLINGS

NAMES = st.sampled_from(
    [
        *["get", "getter", "get_", "get_file", "get_files", "get.x", "get2", "get2024", "a b"],
        *["_id", "$ref", ".env", "/x", "-v", "x)", "x;", "x=", "string", "true", "input"],
        *["城市", "城", "naïve", "🫠", "🫡x"],
    ]
) | st.text(st.characters(codec="utf-8", exclude_characters='"<>\r\n:'), min_size=1, max_size=5)
STRINGS = st.builds(
    str.__add__,
    st.sampled_from(["", "\n", "\n\n", "/", "</", "<", '"', "{", "{{", "&", " ", ">", "<?"]),
    st.sampled_from(["", "ls", ".", "<", "</b>", "。", "🫠", "\n"]),
)
VALUES = {
    "string": STRINGS,
    "integer": st.integers(),
    "boolean": st.booleans(),
    "array": st.lists(STRINGS | st.lists(st.integers(), max_size=1), max_size=2),
    "object": st.dictionaries(STRINGS, st.none(), max_size=1),
}
VALUES[None] = st.one_of(*VALUES.values(), st.none())
OPEN = dsml("\n\n<§tool_calls>\n")
IN_SHELL = OPEN + dsml('<§invoke name="shell">\n')


@st.composite
def schemas(draw):
    kinds = draw(st.dictionaries(NAMES, st.sampled_from(list(VALUES)), max_size=3))
    return {
        "properties": {name: {"type": kind} if kind else {} for name, kind in kinds.items()},
        "required": [name for name in kinds if draw(st.booleans())],
        **draw(
            st.sampled_from([{}, {"additionalProperties": False}, {"additionalProperties": {}}])
        ),
    }


@st.composite
def toolboxes(draw):
    """A dialect, each tool's schema by the name that the model writes, and the request's list."""
    dialect = draw(dialects)
    spaces = st.sampled_from(["", "fs", "fs2", "文件"] if dialect == "v4.1" else [""])
    listed = draw(st.dictionaries(st.tuples(spaces, NAMES), schemas(), min_size=1, max_size=4))
    tools = [
        {"type": "function", "namespace": space, "function": {"name": name, "parameters": schema}}
        for (space, name), schema in listed.items()
    ]
    by_name = {
        f"{space}::{name}".removeprefix("::"): each for (space, name), each in listed.items()
    }
    return dialect, by_name, tools


def is_open(schema):
    return schema.get("additionalProperties") == {}


@st.composite
def valid_calls(draw, by_name):
    name = draw(st.sampled_from(sorted(by_name)))
    schema, listed = by_name[name], by_name[name]["properties"]
    keys = [key for key in listed if key in schema["required"] or draw(st.booleans())]
    keys += draw(st.lists(NAMES, max_size=2)) if is_open(schema) else []
    arguments = {
        key: draw(VALUES[listed.get(key, {}).get("type")]) for key in draw(st.permutations(keys))
    }
    return {"function": {"name": name, "arguments": json.dumps(arguments)}}


@given(toolboxes(), modes, st.sampled_from(["", "Ok.", "a <", "```\nx\n```"]), st.data())
def test_a_good_turn_is_never_forbidden_or_forced_wrongly(
    prompt_tokenizer, toolbox, mode, content, data
):
    dialect, by_name, tools = toolbox
    calls = data.draw(st.lists(valid_calls(by_name), min_size=1, max_size=3))
    question = [{"role": "user", "content": "?"}]
    answer = {
        "role": "assistant",
        "reasoning_content": "Hm",
        "content": content,
        "tool_calls": calls,
    }
    prompt = prompt_tokenizer.render(question, mode, dialect=dialect).ids
    ids = prompt_tokenizer.render([*question, answer], mode, dialect=dialect).ids[len(prompt) :]
    vocabulary = prompt_tokenizer.vocabulary
    if data.draw(st.booleans()):  # the model also leaves out the blank line of an empty call
        ids = encode(vocabulary.decode(ids).replace(dsml('">\n\n</§'), dsml('">\n</§')))
    guard = MarkupGuard(prompt_tokenizer, tools, dialect)
    parser = StreamParser.after(prompt, vocabulary=vocabulary, tools=tools, dialect=dialect)
    guarded = 0
    for at, token_id in enumerate(ids):
        allowed, forced = guard.allowed_ids(parser), guard.forced_ids(parser)
        assert allowed is None or token_id in allowed, vocabulary.decode(ids[: at + 1])
        assert forced == ids[at : at + len(forced)], vocabulary.decode(ids[:at])
        guarded += bool(allowed and forced)
        parser.feed_ids([token_id])
    assert guarded


@given(toolboxes(), st.builds(random.Random, st.integers()), st.booleans(), st.integers(1, 3))
def test_any_choice_among_the_allowed_ids_is_a_valid_call(
    prompt_tokenizer, toolbox, rng, skips, max_calls
):
    dialect, by_name, tools = toolbox
    for schema in filter(is_open, by_name.values()):
        schema["required"] = []  # among all names, chance would never hit on these
    vocabulary, guard = prompt_tokenizer.vocabulary, MarkupGuard(prompt_tokenizer, tools, dialect)
    options = {"tools": tools, "dialect": dialect, "max_calls": max_calls, "limits": Limits(tag=90)}
    parser = StreamParser("chat", vocabulary=vocabulary, **options)
    ids = encode(dsml("\n\n<§"))
    events = parser.feed_ids(ids)
    while not parser.done:
        assert len(ids) < 20_000
        allowed = guard.allowed_ids(parser)
        if allowed is None:
            assert parser.state is State.PARAMETER, vocabulary.decode(ids)
            opener = next(e for e in reversed(events) if isinstance(e, ParameterStart))
            begun = vocabulary.decode(ids).rpartition('">')[2]
            more = encode(("x" if opener.is_string else rest_of_json(begun)) + "</" + DSML)
        else:
            more = (skips and guard.forced_ids(parser)) or [rng.choice(allowed)]
        ids += more
        events += parser.feed_ids(more)
    events += parser.finish()
    assert fault_kinds(events) == [], vocabulary.decode(ids)
    message = collect(events)
    assert 1 <= len(message["tool_calls"]) <= max_calls
    for call in (event for event in events if isinstance(event, ToolCallEnd)):
        schema, keys = by_name[call.name], json.loads(call.arguments).keys()
        assert set(schema["required"]) <= keys
        assert is_open(schema) or keys <= schema["properties"].keys()
        for opener in (
            e for e in events if isinstance(e, ParameterStart) and e.index == call.index
        ):
            kind = schema["properties"].get(opener.name, {}).get("type")
            assert kind is None or opener.is_string == (kind == "string")
    reference = StreamParser("chat", dialect=dialect, strict=True, vocabulary=vocabulary)
    assert collect(reference.feed_ids(ids) + reference.finish()) == message


def rest_of_json(begun):
    """The token that ends an opener may already hold the start of the value."""
    ends = {"": "1", "-": "1", "[": "]", "{": "}", '"': '"'}
    return ends[begun.strip()]


@pytest.fixture
def ask(prompt_tokenizer):
    """The allowed tokens and the forced text after the start of a turn."""

    def ask(text, mode="chat", tools=TOOLS, **options):
        vocabulary, guard = prompt_tokenizer.vocabulary, MarkupGuard(prompt_tokenizer, tools)
        parser = StreamParser(mode, vocabulary=vocabulary, tools=tools, **options)
        parser.feed_ids(encode(dsml(text)) if isinstance(text, str) else text)
        allowed, forced = guard.allowed_ids(parser), guard.forced_ids(parser)
        return allowed and {vocabulary.decode([each]) for each in allowed}, vocabulary.decode(
            forced
        )

    return ask


@pytest.mark.parametrize(
    ("text", "forced"),
    [
        ("Ok.\n\n<§", 'tool_calls>\n<§invoke name="'),
        (OPEN + '<§invoke name="shell', '">\n<§parameter name="'),
        (IN_SHELL + '<§parameter name="timeout', '" string="false'),
        (IN_SHELL + parameter("timeout", 1, "false"), '<§parameter name="command" string="true'),
        (IN_SHELL + '<§parameter name="command" string="true">ls</§', "parameter>\n"),
        (OPEN + invoke("finish") + "</", "§tool_calls>" + EOS),
    ],
)
def test_what_is_forced(ask, text, forced):
    assert ask(text)[1] == dsml(forced)


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("thinking", "Perhaps\n\n<§"),
        ("thinking", "Perhaps" + IN_SHELL),
        ("chat", "Ok.\n\n<"),
        ("chat", "Write `<§"),
        ("chat", "```xml\n<§"),
        ("chat", IN_SHELL + '<§parameter name="command" string="true">ls</'),
        ("chat", IN_SHELL + '<§parameter name="command" string="true">ls <§'),
        ("chat", IN_SHELL + '<§parameter name="timeout" string="false">oops</§parameter>\n'),
        ("chat", IN_SHELL + "<§param "),
        ("chat", IN_SHELL + '<§parameter name="colour'),
        ("chat", OPEN + invoke("finish") + '<§invoke name="other">\n'),
        ("chat", "\n\n<§function_calls>\n"),
        ("chat", block(invoke("finish")) + "So"),
        ("chat", block(invoke("finish")) + EOS),
    ],
)
def test_it_leaves_alone_prose_values_and_what_has_gone_wrong(ask, mode, text):
    assert ask(text, mode) == (None, "")


def test_only_its_own_id_is_the_marker(ask):
    assert ask(OPEN + "<")[0] == {DSML}
    assert ask(encode(OPEN + "<｜")) == (None, "")


def test_a_call_closes_only_with_its_required_parameters(ask):
    assert "</" not in ask(IN_SHELL)[0]
    assert "</" in ask(IN_SHELL + parameter("command", "ls"))[0]
    tools = [{"name": "shell", "parameters": {"required": ["command"]}}]  # it takes any name
    assert "</" not in ask(IN_SHELL + parameter("other", "ls"), tools=tools)[0]
    assert "</" in ask(IN_SHELL + parameter("command", "ls"), tools=tools)[0]


def test_it_obeys_the_options_of_the_parser(ask):
    assert ask(OPEN, allowed_tools=["forecast"])[1].startswith(dsml('<§invoke name="forecast">'))
    assert ask(OPEN + invoke("finish"), max_calls=1)[1] == dsml("</§tool_calls>") + EOS
    assert ask("\n\n<§", max_calls=0) == ask("\n\n<§", tools=[]) == (None, "")


@pytest.mark.parametrize(
    ("schema", "is_free"),
    [
        (None, True),
        ({"type": "object"}, True),
        ({"properties": {"a": {}}, "patternProperties": {"x": {}}}, True),
        ({"properties": {}}, False),
        ({"additionalProperties": False}, False),
    ],
)
def test_which_tools_take_any_name(ask, schema, is_free):
    allowed, _ = ask(OPEN + '<§invoke name="f">\n<', tools=[{"name": "f", "parameters": schema}])
    assert (DSML in allowed) == is_free


B = {"properties": {"b": {"type": "string"}}}
A_IS_ONE = {"properties": {"a": {"const": "1"}}}


@pytest.mark.parametrize(
    "more",
    [
        {"if": B},
        {"if": A_IS_ONE, "then": B},
        {"if": {"not": A_IS_ONE}, "else": {"allOf": [B]}},
        {"if": A_IS_ONE, "then": {"required": ["b"]}},
        {"if": {"not": A_IS_ONE}, "then": {"properties": {"b": {"type": "integer"}}}},
        {"anyOf": [A_IS_ONE, {"properties": {"b": {"type": "integer"}}}]},
        {"anyOf": [{"required": ["b"]}, {"required": ["c"]}]},
        {"dependentSchemas": {"a": {"$ref": "#/$defs/b"}}, "$defs": {"b": B}},
        {"dependentSchemas": {"b": A_IS_ONE}},
        {"dependencies": {"a": B}},
        {"dependencies": {"a": ["b"]}},
        {"dependentRequired": {"a": ["b"]}},
        {"unevaluatedProperties": {"type": "string"}},
        {"if": A_IS_ONE, "then": {"patternProperties": {"^b": {}}}},
        {"$ref": "#more", "$defs": {"more": {"$anchor": "more", **B}}},
    ],
)
def test_a_parameter_is_allowed_wherever_the_schema_declares_it(prompt_tokenizer, more):
    schema = {"properties": {"a": {"type": "string"}}, **more}
    assert jsonschema_rs.is_valid(schema, {"a": "1", "b": "x"})
    guard = MarkupGuard(prompt_tokenizer, [{"name": "f", "parameters": schema}])
    parser = StreamParser("chat", vocabulary=prompt_tokenizer.vocabulary)
    ids = encode(block(invoke("f", parameter("a", "1"), parameter("b", "x"))))
    for at, each in enumerate(ids):
        assert each in (guard.allowed_ids(parser) or [each]), decode(ids[: at + 1])
        parser.feed_ids([each])


@pytest.mark.parametrize(
    ("listed", "name"),
    [
        ({"type": "custom", "custom": {"name": "patch"}}, "patch"),
        ({"type": "custom", "name": "patch"}, "patch"),
        ({"type": "namespace", "name": "fs", "tools": [{"type": "custom", "name": "x"}]}, "fs__x"),
    ],
)
def test_a_custom_tool_takes_one_string(ask, listed, name):
    call = f'<§invoke name="{name}">\n<§parameter name="input" string="true'
    assert ask(OPEN, tools=[listed])[1] == dsml(call)


def test_a_free_name_is_neither_empty_nor_given_twice(ask):
    start = OPEN + '<§invoke name="f">\n' + parameter("a", "1") + '<§parameter name="'
    can_end = ['"' in ask(start + name, tools=[{"name": "f"}])[0] for name in ("", "a", "ab")]
    assert can_end == [False, False, True]


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"type": ["string", "null"]}}},
        {"properties": {"a": {"type": "string", "nullable": True}}},
        {"properties": {"a": {"anyOf": [{"type": "string"}, {"minimum": 1}]}}},
        {"properties": {"a": {"type": "str"}}},
        {"oneOf": [{"properties": {"a": {"type": kind}}} for kind in ("string", "integer")]},
        {"properties": {}, "required": ["a"]},
    ],
)
def test_the_string_attribute_is_free_unless_the_type_is_plain(ask, schema):
    text = OPEN + '<§invoke name="f">\n<§parameter name="a" string="'
    assert {"true", "false"} <= ask(text, tools=[{"name": "f", "parameters": schema}])[0]


def test_the_caller_may_change_what_it_is_given(prompt_tokenizer):
    guard = MarkupGuard(prompt_tokenizer, TOOLS)
    parser = StreamParser.after(
        encode("<｜Assistant｜>" + IN_SHELL), vocabulary=prompt_tokenizer.vocabulary
    )
    for question in (guard.allowed_ids, guard.forced_ids):
        question(parser).clear()
        assert question(parser)


def test_misuse_is_named(prompt_tokenizer):
    with pytest.raises(ValueError, match="unknown dialect"):
        MarkupGuard(prompt_tokenizer, TOOLS, "v5")
    with pytest.raises(TypeError, match="list of tools"):
        MarkupGuard(prompt_tokenizer, None)
    with pytest.raises(ValueError, match="not a JSON Schema"):
        MarkupGuard(prompt_tokenizer, [{"name": "f", "parameters": '{"properties": {}}'}])
    for broken in (tool('a"b'), tool("f", ["a>b"]), "shell", {"type": "web_search"}):
        with pytest.raises(ValueError, match="cannot be called"):
            MarkupGuard(prompt_tokenizer, [broken])
    parser = StreamParser("chat", dialect="v4.1")
    parser.feed("\n\n" + SPELLINGS["v4.1"].wrapper)
    with pytest.raises(ValueError, match="same dialect"):
        MarkupGuard(prompt_tokenizer, TOOLS).allowed_ids(parser)


def test_a_guard_from_a_path(vocabulary):
    parser = StreamParser("chat", vocabulary=vocabulary)
    parser.feed_ids(encode(block(invoke("finish"))))
    assert MarkupGuard(tokenizer_path(), TOOLS).forced_ids(parser) == [vocabulary.eos_id]


def test_a_vocabulary_from_a_tokenizer(vocabulary, prompt_tokenizer):
    loaded = Tokenizer.from_file(str(tokenizer_path()))
    for each in [loaded, *([loaded.compile()] if hasattr(loaded, "compile") else [])]:
        assert Vocabulary.from_tokenizer(each).table.fingerprint == vocabulary.table.fingerprint
    assert Vocabulary.from_tokenizer(prompt_tokenizer) is prompt_tokenizer.vocabulary
    with pytest.raises(ValueError, match="from_file"):
        Vocabulary.from_tokenizer("tokenizer.json")


def test_a_tokenizer_in_place_of_a_vocabulary_is_named(prompt_tokenizer):
    with pytest.raises(TypeError, match=r"Vocabulary\.from_tokenizer"):
        StreamParser("chat", vocabulary=prompt_tokenizer)
    with pytest.raises(TypeError, match=r"Vocabulary\.from_tokenizer"):
        StreamParser.after([0], vocabulary=prompt_tokenizer)
