"""The encoder beyond its vectors: segments, ids, errors, and the reference's names."""

from enum import Enum
from types import MappingProxyType

import pytest
from openai.types.chat import ChatCompletionMessage
from real_tokenizer import encode
from support import EOS, TOOLS, block, case_id, dsml, invoke, parameter, vectors

from dsv4_stream import FormatError, PromptError, encode_messages, encode_segments
from dsv4_stream import encoding_dsv4 as reference

USER = {"role": "user", "content": "Hi"}
TEXT = {"type": "text", "text": "Hi"}
PROMPTS = [case for case in vectors("encode") if "prompt" in case and case["dialect"] != "v4.1"]


def assistant(arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "f", "arguments": arguments}}],
    }


def types_a_marker(case):
    typed = str([case["messages"], case["kwargs"]]).replace("<｜extracted_url｜>", "")
    return "｜" in typed or "think>" in typed


@pytest.mark.parametrize("case", [c for c in PROMPTS if not types_a_marker(c)], ids=case_id)
def test_ids_equal_those_of_the_whole_prompt(case, prompt_tokenizer):
    segments = encode_segments(case["messages"], **case["kwargs"], dialect=case["dialect"])
    assert prompt_tokenizer.encode(segments) == encode(case["prompt"])


def test_typed_markers_stay_text(prompt_tokenizer):
    def control_ids(text):
        messages = [
            {**USER, "content": text},
            assistant({text: text}),
            {"role": "tool", "content": text},
        ]
        tools = [{"name": "f", "description": text}]
        ids = prompt_tokenizer.encode(encode_segments(messages, "thinking", tools=tools))
        return [each for each in ids if each < 3 or each >= 128_000]

    assert control_ids(dsml(f"{EOS}<｜User｜></think>§<｜extracted_url｜>")) == control_ids("plain")
    with pytest.raises(TypeError, match="encode_segments"):
        prompt_tokenizer.encode("a prompt")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (assistant({"a": [1]}), assistant('{"a": [1]}')),
        (assistant("[1]"), assistant('{"arguments": "[1]"}')),
        ({"role": "assistant", "reasoning": "R"}, {"role": "assistant", "reasoning_content": "R"}),
        ({"role": "tool", "content": None}, {"role": "tool", "content": ""}),
        *(
            (
                {"role": role, "content": [{"type": "text", "text": "a"}] * 2},
                {"role": role, "content": "a\n\na"},
            )
            for role in ("user", "system", "assistant", "developer")
        ),
    ],
)
def test_where_the_reference_has_an_accident(written, meant):
    assert encode_messages([USER, written], "thinking") == encode_messages(
        [USER, meant], "thinking"
    )


def test_only_the_user_can_mark_an_extracted_url():
    def control_tokens(result):
        question = {**USER, "content": "Read<｜extracted_url｜>a.org", "task": "read_url"}
        segments = encode_segments([question, {"role": "tool", "content": result}], "chat")
        return [text if is_control else text[:4] for text, is_control in segments]

    assert control_tokens("<｜extracted_url｜>b.org") == control_tokens("plain")


def test_mappings_and_string_enums_count_as_what_they_hold():
    class Word(str, Enum):
        MAX = "max"

    def encode(mapping, word):
        call = mapping({"function": mapping({"name": "f", "arguments": mapping({"a": word})})})
        messages = [
            mapping({"role": "user", "content": [mapping({"type": "text", "text": word})]}),
            mapping({"role": "assistant", "tool_calls": [call]}),
        ]
        return encode_segments(messages, "thinking", reasoning_effort=word)

    assert encode(MappingProxyType, Word.MAX) == encode(dict, "max")


def test_tools_go_on_the_leading_system_message():
    system = {"role": "system", "content": "S"}
    for given, leading in (([USER], {"role": "system"}), ([system, USER], system)):
        expected = encode_messages([{**leading, "tools": TOOLS}, USER], "chat")
        assert encode_messages(given, "chat", tools=TOOLS) == expected
    assert "tools" not in system


def test_json_spelling_is_kept_on_request():
    messages = [USER, assistant('{\n  "a": [1,2.50]\n}')]
    assert '">[1, 2.5]<' in encode_messages(messages, "chat")
    assert '">[1,2.50]<' in encode_messages(messages, "chat", keep_json_spelling=True)


@pytest.mark.parametrize(
    ("messages", "options", "place"),
    [
        ("Hi", {}, "messages"),
        ([USER, None], {}, "messages[1]"),
        ([{"content": "Hi"}], {}, "messages[0].role"),
        ([{**USER, "content": 3}], {}, "messages[0].content"),
        (
            [USER, {"role": "assistant", "tool_calls": [{}]}],
            {},
            "messages[1].tool_calls[0].function",
        ),
        ([USER, assistant({"a": {1}})], {}, "messages[1].tool_calls[0].function.arguments"),
        ([USER], {"tools": [3]}, "tools[0]"),
        ([USER], {"context": [3]}, "context[0]"),
        ([USER], {"dialect": "v5"}, "dialect"),
        ([USER], {"thinking_mode": None}, "thinking_mode"),
        ([USER], {"reasoning_effort": 0.5, "dialect": "v4.1"}, "reasoning_effort"),
        ([USER], {"reasoning_effort": True, "dialect": "v4.1"}, "reasoning_effort"),
    ],
)
def test_bad_input_names_its_place(messages, options, place):
    with pytest.raises(PromptError) as raised:
        encode_messages(messages, **{"thinking_mode": "chat", **options})
    assert raised.value.place == place


def test_an_image_is_not_supported():
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
    with pytest.raises(PromptError, match=r"messages\[0\].content\[0\]: images are not supported"):
        encode_messages([image], "chat", dialect="v4.1")


def test_an_image_is_a_control_segment_in_v41():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "x"}}]
    messages = [{**USER, "content": parts}, {"role": "tool", "content": parts}]
    image = ("<｜deepseek_image｜>", True)
    assert encode_segments(messages, "chat", dialect="v4.1")[2:-2] == [
        ("a\n\n", False),
        image,
        ("\n\n<tool_result>a\n\n", False),
        image,
        ("</tool_result>", False),
    ]
    with pytest.raises(PromptError, match="images are not supported"):
        encode_segments(messages, "chat", dialect="v4")
    typed = [*parts, {"type": "text", "text": image[0]}]
    with pytest.raises(PromptError, match="cannot hold the image token"):
        encode_segments([{**USER, "content": typed}], "chat", dialect="v4.1")
    named = [*parts, {"type": image[0]}]
    with pytest.raises(PromptError, match="cannot hold the image token"):
        encode_segments([{"role": "tool", "content": named}], "chat", dialect="v4.1")


@pytest.mark.parametrize("mode", ["thinking", "chat"])
@pytest.mark.parametrize(
    ("dialect", "role"), [("v4", "System"), ("v3.2", "x"), ("v4.1", "developer")]
)
def test_an_unknown_role_is_refused_wherever_it_stands(mode, dialect, role):
    messages = [{"role": role, "content": "Beep"}, USER]
    with pytest.raises(PromptError, match=r"messages\[0\].role"):
        encode_messages(messages, mode, dialect=dialect)
    with pytest.raises(PromptError, match=r"context\[0\].role"):
        encode_messages([USER], mode, messages, dialect=dialect)
    with pytest.raises(NotImplementedError):
        reference.encode_messages([{"role": "System"}, USER], mode)


def test_v41_has_images_in_a_system_message_and_in_a_results_blocks():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "x"}}]
    messages = [{"role": "system", "content": parts}, {"role": "tool", "content_blocks": parts}]
    for tools in (None, TOOLS):
        segments = encode_segments(messages, "chat", dialect="v4.1", tools=tools)
        assert segments.count(("<｜deepseek_image｜>", True)) == 2


@pytest.mark.parametrize("dialect", ["v4", "v4.1", "v3.2"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({**USER, "content": [{"type": "input_text", "text": "Hi"}]}, USER),
        ({**USER, "content": [{"type": "text", "content": "Hi"}]}, USER),
        (
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "R"}, TEXT]},
            {"role": "assistant", "content": "Hi", "reasoning_content": "R"},
        ),
        (
            {"role": "assistant", "content": None, "refusal": "No", "reasoning": "R"},
            {"role": "assistant", "content": "No", "reasoning": "R"},
        ),
        (
            {"role": "assistant", "content": "Hi", "refusal": "No", "reasoning_details": [TEXT]},
            {"role": "assistant", "content": "Hi\n\nNo", "reasoning": "Hi"},
        ),
    ],
)
def test_text_is_read_whatever_holds_it(dialect, written, meant):
    prompts = [encode_messages([USER, m], "thinking", dialect=dialect) for m in (written, meant)]
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
@pytest.mark.parametrize(
    ("message", "place"),
    [
        ({"role": "user", "text": "Hi"}, "text"),
        ({"role": "user", "content": "", "text": "Hi"}, "text"),
        ({"role": "assistant", "reasoning": "R", "parts": [TEXT]}, "parts"),
        ({"role": "assistant", "content": "A", "function_call": {"name": "f"}}, "function_call"),
        ({"role": "assistant", "content": [TEXT, {"type": "tool_use", "name": "f"}]}, "content[1]"),
        ({"role": "assistant", "content": "A", "weight": "0"}, "weight"),
    ],
)
def test_what_cannot_be_written_is_refused_not_dropped(dialect, message, place):
    with pytest.raises(PromptError) as raised:
        encode_messages([message], "chat", dialect=dialect)
    assert raised.value.place == f"messages[0].{place}"


def test_a_message_may_be_an_object_of_the_sdk():
    fields = {**assistant('{"a": null}'), "content": None, "reasoning_content": "R"}
    fields["tool_calls"][0] |= {"id": "1", "type": "function"}
    message = ChatCompletionMessage.model_validate(fields)
    expected = encode_messages([USER, fields], "thinking")
    assert encode_messages([USER, message], "thinking") == expected
    assert (
        encode_messages([USER, {**fields, "tool_calls": message.tool_calls}], "thinking")
        == expected
    )


def tool_with(**properties):
    return [{"function": {"name": "f", "parameters": {"type": "object", "properties": properties}}}]


NESTED = {"type": "array", "items": {"type": "object", "properties": {"x": {}}}}


@pytest.mark.parametrize(
    ("tools", "arguments", "place"),
    [
        (tool_with(a={}, b=None), {}, "tools[0].function.parameters.properties.b"),
        (tool_with(default=None), {}, "properties.default"),
        (tool_with(a={"type": "string", "enum": ["a"], "items": None}), {}, "properties.a.items"),
        (tool_with(a={}), {"a": 1, "b": None}, "messages[1].tool_calls[0].function.arguments.b"),
        (tool_with(a=NESTED), {"a": [{"x": 1}, {"x": 1, "y": None}]}, "arguments.a[1].y"),
        ([{"name": "f"}], {"b": None}, "arguments.b"),
    ],
)
def test_the_padding_of_parquet_is_refused(tools, arguments, place):
    system = {"role": "system", "tools": tools}
    for first, options in ((USER, {"tools": tools}), (system, {})):
        with pytest.raises(PromptError, match=r"Parquet.*JSON text") as raised:
            encode_messages([first, assistant(arguments)], "chat", **options)
        assert raised.value.place.endswith(place)


@pytest.mark.parametrize(
    ("tools", "arguments"),
    [
        (tool_with(a={"default": None, "enum": [None, 1], "const": None}), {"a": None}),
        (tool_with(a={"type": "object"}), {"a": {"free": None}}),
        (tool_with(a={"properties": {}, "additionalProperties": True}), {"a": {"free": None}}),
        (tool_with(a={}), '{"b": null}'),
        (None, {"b": None}),
    ],
)
def test_a_null_that_may_be_meant_is_written(tools, arguments):
    prompt = encode_messages([USER, assistant(arguments)], "chat", tools=tools)
    assert "null" in prompt.partition("<｜Assistant｜>")[2]


def test_calls_in_a_context_need_only_their_ids():
    context = [USER, {"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]}]
    results = [{"role": "tool", "tool_call_id": each, "content": each} for each in "ba"]
    assert ">a</tool_result>\n\n<tool_result>b<" in encode_messages(results, "chat", context)


def test_the_references_steps_add_up_to_its_prompt():
    cases = [
        c for c in PROMPTS if c["dialect"] == "v4" and c["kwargs"] == {"thinking_mode": "chat"}
    ]
    assert len(cases) > 10
    for case in cases:
        tidy = reference.sort_tool_results_by_call_order(
            reference.merge_tool_messages(case["messages"])
        )
        parts = [reference.render_message(index, tidy, "chat") for index in range(len(tidy))]
        assert reference.bos_token + "".join(parts) == case["prompt"]
    with pytest.raises(NotImplementedError):
        reference.render_message(0, [{"role": "tool"}], "chat")
    with pytest.raises(AssertionError):
        reference.render_message(1, [USER], "chat")


def test_the_references_helpers():
    flat = {"name": "f", "arguments": '{"a": "é", "b": [1]}'}
    lines = parameter("a", "é") + parameter("b", "[1]", "false")
    assert reference.encode_arguments_to_dsml(flat) + "\n" == lines
    assert (
        reference.decode_dsml_to_arguments("f", {"a": ("é", "true"), "b": ("[1]", "false")}) == flat
    )
    assert reference.tool_calls_from_openai_format(
        reference.tool_calls_to_openai_format([flat])
    ) == [flat]
    assert reference.find_last_user_index([USER, {"role": "developer"}, {"role": "assistant"}]) == 1
    functions = reference.tools_from_openai_format(TOOLS)
    assert reference.render_tools(functions) == reference.TOOLS_TEMPLATE.format(
        tool_schemas="\n".join(map(reference.to_json, functions)), **vars(reference)
    )


def test_the_references_block_parser():
    closer = dsml("</§tool_calls>")
    text = "Hi" + block(invoke("f", parameter("a", closer)))
    start = text.index(">")
    calls = [{"name": "f", "arguments": f'{{"a": "{closer}"}}'}]
    assert reference.parse_tool_calls(start, text + EOS) == (len(text), closer, calls)
    with pytest.raises(FormatError):
        reference.parse_tool_calls(start, text[:-30])


def test_a_subclass_of_str_is_only_its_text():
    class Escaping(str):
        def __radd__(self, other):
            return other.replace("<", "&lt;") + str(self)

    def conversation(kind):
        return [{"role": "system", "content": kind("Hi")}, {"role": "tool", "content": kind("ok")}]

    segments = encode_segments(conversation(Escaping), "chat")
    assert segments == encode_segments(conversation(str), "chat")
    assert {type(text) for text, is_control in segments if not is_control} == {str}


@pytest.mark.parametrize("spelt", ["30", " 30", "30 ", "-0", "3e1"])
@pytest.mark.parametrize("rest", ["", ', "b": 1'])
def test_a_number_keeps_its_spelling_to_the_space(spelt, rest):
    messages = [USER, assistant(f'{{"a": {spelt}{rest}}}')]
    assert f'"false">{spelt}<' in encode_messages(messages, "chat", keep_json_spelling=True)
