"""The encoder beyond its vectors: segments, ids, errors, and the reference's names."""

from enum import Enum
from types import MappingProxyType

import pytest
from real_tokenizer import encode
from support import EOS, TOOLS, block, case_id, dsml, invoke, parameter, vectors

from dsv4_stream import FormatError, PromptError, encode_messages, encode_segments
from dsv4_stream import encoding_dsv4 as reference

USER = {"role": "user", "content": "Hi"}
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


def test_an_unknown_role_is_dropped_with_old_reasoning_and_refused_elsewhere():
    messages = [{"role": "robot", "content": "Beep"}, USER]
    assert encode_messages(messages, "thinking") == encode_messages([USER], "thinking")
    with pytest.raises(NotImplementedError, match=r"messages\[0\].role"):
        encode_messages(messages, "chat")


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
