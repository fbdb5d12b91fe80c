"""The rules that `serving/` applies to every request, as Chat Completions reaches them."""

import json
from types import MappingProxyType

import pytest
from support import TOOLS, block, dsml, invoke, outcome, parameter

from dsv4_stream import encode_messages
from dsv4_stream.chat import ChatRequest, RequestError

each_dialect = pytest.mark.parametrize("dialect", ["v4", "v4-0731", "v4.1", "v3.2"])
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
FILE = {"type": "file"}
USER = {"role": "user", "content": "more"}
REMINDER = "<system-reminder>\nBe brief.\n</system-reminder>"
PATCH = {
    "type": "custom",
    "custom": {
        "name": "patch",
        "format": {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: X"}},
    },
}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*ids, name="shell", arguments='{"command": "ls"}', **reasoning):
    calls = [{"id": each, "function": {"name": name, "arguments": arguments}} for each in ids]
    return {"role": "assistant", **(reasoning or {"reasoning_content": "Hm."}), "tool_calls": calls}


def result(call_id, content=None):
    return said("tool", content or f"result {call_id}", tool_call_id=call_id)


def request(*messages, dialect="v4", **body):
    return ChatRequest.parse({"messages": list(messages or [USER]), **body}, dialect)


def prompt(*messages, **body):
    return request(*messages, **{"tools": TOOLS, **body}).prompt


def in_namespace(namespace):
    schema = {"properties": {namespace: {"type": "string"}}, "required": [namespace]}
    return {"namespace": namespace, "function": {"name": "f", "parameters": schema}}


@each_dialect
def test_leading_instructions_are_one_system_prompt(dialect):
    split = prompt(said("system", "A."), said("developer", "B."), USER, dialect=dialect)
    assert split == prompt(said("system", "A.\n\nB."), USER, dialect=dialect)


@pytest.mark.parametrize("dialect", ["v4", "v3.2"])
def test_a_late_instruction_joins_the_user_turn_beside_it(dialect):
    late, answer = said("system", "Be brief."), said("assistant", "Ok.")
    assert prompt(USER, late, dialect=dialect).endswith(f"more\n\n{REMINDER}<｜Assistant｜><think>")
    assert f"<｜User｜>{REMINDER}\n\nmore<" in prompt(USER, answer, late, USER, dialect=dialect)


def test_a_late_instruction_has_a_marker_in_v41():
    written = prompt(USER, said("developer", "Be brief."), dialect="v4.1")
    assert written.endswith("more<｜System｜>Be brief.<｜Assistant｜><think>")


@each_dialect
@pytest.mark.parametrize("role", ["system", "latest_reminder"])
@pytest.mark.parametrize("position", [0, 1])
def test_an_instruction_waits_for_the_end_of_a_round(dialect, role, position):
    results, late = [result("b"), result("a")], said(role, "Be brief.")
    among = [*results[:position], late, *results[position:]]
    written = prompt(USER, calling("a", "b"), *among, dialect=dialect)
    assert written == prompt(USER, calling("a", "b"), *results[::-1], late, dialect=dialect)
    assert written.index("result a") < written.index("result b") < written.index("Be brief.")
    assert written.endswith("<｜Assistant｜><think>")


@each_dialect
def test_an_answer_in_two_messages_is_one_turn(dialect):
    split = [USER, calling("a", "b"), said("assistant", "Both."), result("b"), result("a")]
    whole = [USER, {**calling("a", "b"), "content": "Both."}, result("a"), result("b")]
    assert prompt(*split, dialect=dialect) == prompt(*whole, dialect=dialect)


@each_dialect
@pytest.mark.parametrize(
    ("history", "written"),
    [
        ([calling("a"), result("a", "cut \ud83d")], "cut \ufffd"),
        ([calling("a", arguments='{"a": "\\ud800"}'), result("a")], '"true">\ufffd<'),
        ([calling("a"), result("a", [FILE])], "[Unsupported File]"),
        ([calling("a"), result("a"), said("user", [FILE])], "[Unsupported File]"),
        ([said("assistant", "", refusal=False), USER], "more"),
        ([calling("a"), result("a"), USER, said("user", [FILE])], "[Unsupported File]"),
        ([said("user", [{"type": "input_text", "text": "Words."}])], "Words."),
        ([said("user", [IMAGE, FILE]), said("assistant", "Ok."), USER], "[Unsupported File]"),
        ([said("user", [FILE]), calling("a"), result("a")], "[Unsupported File]"),
        ([calling("a", name=""), result("a")], 'name="">'),
        ([calling("a", name='a::b::"c'), result("a")], 'a::b::"c'),
        ([calling("a", arguments='{"command": "l'), result("a")], '{"command": "l'),
        ([calling("a", "b"), result("a"), USER], "result a"),
        ([result("x")], "result x"),
        ([said("assistant", [{"type": "refusal", "refusal": "No."}]), USER], "No."),
        ([said("assistant", None, refusal="No."), USER], "No."),
        ([said("assistant", "Hi.", refusal="No."), USER], "Hi.\n\nNo."),
        ([calling("a", reasoning_details=[{"text": "Hm"}] * 2), result("a")], "HmHm</"),
        ([calling("a", thinking_blocks=[{"thinking": "Hm"}]), result("a")], "Hm</"),
        ([calling("a", thinking="Hm"), result("a")], "Hm</"),
        ([calling("a", reasoning_details=[{"summary": "Hm"}]), result("a")], "Hm</"),
        ([calling("a", reasoning_details=[{"encrypted_content": "x"}]), result("a")], "<think></"),
        ([calling("a", audio={"id": "1"}, parts=[{"type": "step"}]), result("a")], "result a"),
    ],
    ids=range(23),
)
def test_a_history_is_never_refused(dialect, history, written):
    body = json.dumps({"messages": [USER, *history], "tools": TOOLS})
    made = ChatRequest.parse(body, dialect)
    assert written.encode() in made.prompt.encode()
    assert made.prompt.endswith("<think>")


def test_an_image_is_refused_before_a_prefix_too():
    messages = [said("user", [IMAGE]), said("assistant", "It is", prefix=True)]
    with pytest.raises(RequestError, match=r"messages\[0\].content\[0\].type"):
        ChatRequest.parse({"messages": messages})


def test_a_message_may_be_any_mapping_and_any_field_null():
    function = MappingProxyType({"name": "shell", "arguments": "{}", "input": None})
    call = MappingProxyType({"id": "a", "function": function, "custom": None, "namespace": None})
    unset = ["content", "refusal", "reasoning", "tool_call_id", "prefix", "function_call"]
    answer = MappingProxyType({"role": "assistant", "tool_calls": [call], **dict.fromkeys(unset)})
    plain = [USER, said("assistant", "", tool_calls=[{"function": dict(function)}])]
    prompts = [ChatRequest.parse({"messages": each}).prompt for each in ([USER, answer], plain)]
    assert prompts[0] == prompts[1]
    assert 'invoke name="shell"' in prompts[0]


@pytest.mark.parametrize(
    ("body", "mode"),
    [
        ({"thinking": {"type": "adaptive"}}, "thinking"),
        ({"thinking": {"type": "enabled"}, "reasoning_effort": "none"}, "chat"),
        ({"thinking": {"type": "disabled"}, "chat_template_kwargs": {"thinking": True}}, "chat"),
        ({"chat_template_kwargs": {"thinking": False, "enable_thinking": True}}, "thinking"),
        ({"chat_template_kwargs": {"thinking": True, "enable_thinking": False}}, "thinking"),
        ({"chat_template_kwargs": {"thinking": True, "reasoning_effort": "none"}}, "chat"),
    ],
)
def test_one_order_decides_between_switches(body, mode):
    assert request(**body).prompt == encode_messages([USER], mode)


def test_effort_and_old_reasoning_by_template_options():
    history = [USER, said("assistant", "Ok.", reasoning_content="Hm."), USER]
    options = {"reasoning_effort": "ultra", "drop_thinking": False}
    expected = encode_messages(history, "thinking", drop_thinking=False, reasoning_effort="max")
    assert request(*history, chat_template_kwargs=options).prompt == expected


def test_allowed_tools():
    allowed = {"mode": "required", "tools": [{"function": {"name": "finish"}}, TOOLS[0]]}
    written = prompt(tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    assert written == prompt(tools=[TOOLS[0], TOOLS[3]], tool_choice="required")


def test_a_custom_tool_there_and_back():
    first, sampled = (
        request(tools=[PATCH]),
        "</think>" + block(invoke("patch", parameter("input", "X"))),
    )
    assert "lark grammar:\\nstart: X" in first.prompt
    parser = first.parser()
    events = parser.feed(sampled) + parser.finish()
    message = first.writer().completion(events)["choices"][0]["message"]
    (streamed,) = first.writer().chunks(events)[1]["choices"][0]["delta"]["tool_calls"]
    for call in (*message["tool_calls"], streamed):
        assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": "X"})
    assert request(USER, message, result("a"), tools=[PATCH]).prompt.startswith(
        first.prompt + sampled
    )


@pytest.mark.parametrize(("dialect", "name"), [("v4.1", "b::f"), ("v4", "b__f")])
@pytest.mark.parametrize("named", [{"function": {"name": "b::f"}}, in_namespace("b")])
def test_a_choice_among_namespaces(dialect, name, named):
    tools = [in_namespace("a"), in_namespace("b")]
    written = prompt(tools=tools, tool_choice={"type": "function", **named}, dialect=dialect)
    assert written.endswith(f'invoke name="{name}">\n')
    with pytest.raises(RequestError, match="with its namespace"):
        prompt(tools=tools, tool_choice={"type": "function", "function": {"name": "f"}})


def test_a_tool_is_looked_up_by_the_name_in_the_prompt():
    made = request(tools=[in_namespace("a")])
    parser = made.parser()
    events = parser.feed("</think>" + block(invoke("f", dsml('<§parameter name="a">1</§>'))))
    assert '{"name": "f"' in made.prompt
    assert outcome(events + parser.finish())["tool_calls"] == [
        {"name": "f", "arguments": {"a": "1"}}
    ]


def test_an_error_names_the_tool_where_the_client_listed_it():
    tools = [TOOLS[0], {"function": {"name": "a::b::c"}}]
    with pytest.raises(RequestError) as raised:
        prompt(tools=tools, tool_choice={"type": "function", **tools[1]}, dialect="v4.1")
    assert raised.value.place == "tools[1].function.name"
