"""In every protocol, what a request holds reaches the prompt or is refused."""

import json

import deepseek_recipe as recipe
import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from support import case_id, vectors

from dsv4_stream.chat import ChatRequest, RequestError
from dsv4_stream.messages import MessagesRequest
from dsv4_stream.responses import ResponsesRequest

PROTOCOLS = {"chat": ChatRequest, "messages": MessagesRequest, "responses": ResponsesRequest}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
USER, ANSWER = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Done."}
OPEN = "<｜Assistant｜><think>"


def parse(protocol, *history, dialect="v4", **body):
    key = "input" if protocol == "responses" else "messages"
    return PROTOCOLS[protocol].parse({key: list(history or [USER]), **body}, dialect)


@pytest.mark.parametrize("case", vectors("requests"), ids=case_id)
def test_vector(case):
    def prompt(body):
        return PROTOCOLS[case["protocol"]].parse(body, case["dialect"]).prompt

    written, expect = prompt(case["body"]), case["expect"]
    if "same_as" in expect:
        assert written == prompt(expect["same_as"])
    else:
        assert all(text in written for text in expect["contains"])
        assert written.endswith(expect["ends_with"])


@each_protocol
@pytest.mark.parametrize("is_on", [True, False])
def test_every_switch_for_thinking_is_read(protocol, is_on):
    for body in (
        {"thinking": {"type": "enabled" if is_on else "disabled"}},
        {"reasoning": {"enabled": is_on}},
        {"reasoning": {"effort": "low" if is_on else "none"}},
        {"reasoning_effort": "low" if is_on else "none"},
        {"enable_thinking": is_on},
        {"chat_template_kwargs": {"enable_thinking": is_on}},
        {"chat_template_kwargs": {"thinking_mode": "thinking" if is_on else "chat"}},
    ):
        assert parse(protocol, **body).prompt.endswith(OPEN) == is_on, body


@pytest.mark.parametrize("kwargs", [{"preserve_thinking": True}, {"clear_thinking": False}])
def test_old_reasoning_is_kept_on_request(kwargs):
    history = USER, {**ANSWER, "reasoning": "Hm."}, USER
    assert "Hm." not in parse("chat", *history).prompt
    assert "Hm." in parse("chat", *history, chat_template_kwargs=kwargs).prompt


def test_openrouters_effort_and_budget():
    made = parse("chat", reasoning={"effort": "max", "max_tokens": 7})
    assert made.prompt == parse("chat", reasoning_effort="max").prompt != parse("chat").prompt
    assert made.request.thinking_budget == 7


@each_protocol
@pytest.mark.parametrize("key", ["guided_json", "guided_regex", "guided_choice", "guided_grammar"])
def test_an_engines_grammar_is_refused(protocol, key):
    with pytest.raises(RequestError, match=f"^{key}"):
        parse(protocol, **{key: "a"})
    assert parse(protocol, **{key: None}).sampling == {}


def test_a_formats_description_reaches_the_model_and_its_schema_is_optional():
    def wanted(**fields):
        body = {"type": "json_schema", "json_schema": {"name": "n", **fields}}
        return parse("chat", response_format=body).prompt

    schema = {"type": "array", "description": "Own."}
    described = wanted(description="Cities.", schema=schema)
    assert '{"type": "array", "description": "Cities.\\nOwn."}' in described
    text = {"format": {"type": "json_schema", "description": "Cities.", "schema": schema}}
    assert parse("responses", text=text).prompt == described
    assert '{"type": "object", "description": "Cities."}' in wanted(description="Cities.")
    assert wanted() == parse("chat", response_format={"type": "json_object"}).prompt


@pytest.mark.parametrize(
    "part",
    [
        {"type": "reasoning", "text": "Hm."},
        {"type": "reasoning", "reasoning": "Hm."},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
    ],
)
def test_a_part_of_reasoning_is_reasoning(part):
    answer = {
        "role": "assistant",
        "content": [part, {"type": "text", "text": "So"}],
        "prefix": True,
    }
    assert parse("chat", USER, answer).prompt.endswith("<think>Hm.</think>So")


UNKNOWN = {
    "type": "novelty",
    "call_id": "secret",
    "status": "failed",
    "action": {"type": "run", "commands": ["ls", "pwd"], "encrypted_index": "secret"},
    "picture": "data:image/png;base64,secret",
    "result": "secret" * 50,
    "exit": 0,
}
NOTE = (
    "[novelty]\nstatus: failed\ntype: run\ncommands: ls\npwd\n"
    "picture: [Unsupported data]\nresult: [Unsupported data]\nexit: 0"
)


@each_protocol
def test_a_part_of_an_unknown_type_is_written_without_ids_and_binary_data(protocol):
    made = parse(protocol, {"role": "user", "content": [UNKNOWN]})
    assert made.prompt == parse(protocol, {"role": "user", "content": NOTE}).prompt


def test_so_is_an_item():
    made = parse("responses", USER, ANSWER, UNKNOWN)
    assert made.prompt == parse("responses", USER, ANSWER, {**USER, "content": NOTE}).prompt


@each_protocol
@pytest.mark.parametrize(("key", "value"), [("text", "Hi"), ("parts", [{"text": "Hi"}])])
@pytest.mark.parametrize("empty", [{}, {"content": ""}])
def test_text_under_another_formats_key_is_refused(protocol, key, value, empty):
    with pytest.raises(RequestError, match=f"{key}.* is not read"):
        parse(protocol, {"role": "user", key: value, **empty})
    assert parse(protocol, {**USER, key: value}).prompt == parse(protocol).prompt


@each_protocol
def test_a_text_part_may_call_its_text_content(protocol):
    message = {"role": "user", "content": [{"type": "text", "content": "Hi"}]}
    assert parse(protocol, message).prompt == parse(protocol).prompt


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_chats_calls_are_refused_elsewhere(protocol):
    with pytest.raises(RequestError, match="tool_calls"):
        parse(protocol, USER, {**ANSWER, "tool_calls": [{"function": {"name": "f"}}]}, USER)


@pytest.mark.parametrize("flat", [{"args": {"x": 1}}, {"arguments": '{"x": 1}'}])
def test_a_flat_call_keeps_its_name_and_arguments(flat):
    calls = [{"name": "f", **flat}], [{"function": {"name": "f", "arguments": '{"x": 1}'}}]
    given, usual = (parse("chat", USER, {**ANSWER, "tool_calls": each}, USER) for each in calls)
    assert given.prompt == usual.prompt


@pytest.mark.parametrize(
    "item",
    [
        {"type": "compaction_trigger"},
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "reasoning", "encrypted_content": "x"},
        {"type": "configuration_update"},
        {"type": "additional_tools", "tools": []},
        {"type": "agent_message", "content": []},
    ],
    ids=lambda item: item["type"],
)
def test_an_item_with_no_text_leaves_no_finished_answer_open(item):
    assert parse("responses", USER, ANSWER, item).prompt.endswith(
        f"Done.<｜end▁of▁sentence｜>{OPEN}"
    )


def test_reasoning_is_read_back_from_what_the_writer_put_in_encrypted_content():
    first = parse("responses")
    parser = first.parser()
    [item, _] = first.writer().response(parser.feed("Hm.</think>A") + parser.finish("stop"))[
        "output"
    ]
    bare = {"type": "reasoning", "encrypted_content": item["encrypted_content"], "summary": "Short"}
    assert parse("responses", USER, bare).prompt == first.prompt + "Hm."


def test_an_item_with_only_an_id_is_a_reference():
    with pytest.raises(RequestError, match="store: false"):
        parse("responses", USER, {"id": "msg_1"})


def test_a_summary_of_compacted_turns_is_kept():
    summary = {"role": "assistant", "content": [{"type": "compaction", "content": "So far."}]}
    assert "</think>So far.<" in parse("messages", USER, summary, USER).prompt


def test_a_system_message_may_clear_itself_and_set_the_effort():
    note = {"role": "system", "content": "Once.", "clear_at": "next_user_message"}
    assert "Once." in parse("messages", USER, note).prompt
    assert "Once." not in parse("messages", USER, note, ANSWER, USER).prompt
    harder = {"role": "system", "content": [], "output_config": {"effort": "max"}}
    made = parse("messages", USER, harder, output_config={"effort": "low"})
    assert made.prompt == parse("messages", output_config={"effort": "max"}).prompt


def test_a_history_may_hold_the_objects_of_the_sdks():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    chat = {"role": "assistant", "content": "A", "tool_calls": [call]}
    blocks = [
        {"type": "text", "text": "A"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
    ]
    reply = Message.construct(role="assistant", content=blocks)
    said = ResponseOutputMessage.construct(
        type="message", role="assistant", content=[{"type": "output_text", "text": "A"}]
    )
    called = ResponseFunctionToolCall(type="function_call", call_id="a", **call["function"])
    expected = parse("chat", USER, chat, USER, enable_thinking=False).prompt
    for protocol, *answer in [
        ("chat", ChatCompletionMessage(**chat)),
        ("chat", {**chat, "content": reply.content[:1]}),
        ("messages", reply),
        ("messages", {"role": "assistant", "content": reply.content}),
        ("responses", said, called),
    ]:
        assert parse(protocol, USER, *answer, USER, enable_thinking=False).prompt == expected


def tool(protocol, name, **more):
    key = "input_schema" if protocol == "messages" else "parameters"
    kind = {} if protocol == "messages" else {"type": "function"}
    return {
        **kind,
        "name": name,
        "description": f"Does {name}.",
        key: {"type": "object"},
        **more,
    }


def change(protocol, add=(), remove=()):
    """Each tool to add is a definition, or the name of one that is known."""
    if protocol == "responses":
        added = [
            {"reference": {"type": "function", "name": each}}
            if isinstance(each, str)
            else {"definition": each}
            for each in add
        ]
        removed = [{"type": "function", "name": each} for each in remove]
        return {"type": "configuration_update", "tools": {"add": added, "remove": removed}}

    def block(kind, each):
        if isinstance(each, str):
            return {"type": kind, "tool": {"type": "tool_reference", "name": each}}
        return {"type": kind, "tool": {"type": "tool_definition", "definition": each}}

    blocks = [block("tool_addition", each) for each in add]
    return {"role": "system", "content": blocks + [block("tool_removal", each) for each in remove]}


def names(request):
    return [each.name for each in request.tools]


@pytest.mark.parametrize("protocol", ["messages", "responses"])
@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
def test_tools_change_where_the_history_says_and_break_no_prefix(protocol, dialect):
    options = {"dialect": dialect, "tools": [tool(protocol, "old"), tool(protocol, "stays")]}
    history = [USER, ANSWER, USER]
    first = parse(protocol, *history, **options).prompt.rpartition("<｜Assistant｜>")[0]
    history.append(change(protocol, [tool(protocol, "new")], ["old"]))
    second = parse(protocol, *history, **options)
    told = second.prompt.removeprefix(first)
    assert second.prompt.startswith(first)
    assert "Does new." in told
    assert "no longer available: old" in told
    assert (names(second), second.request.removed_tools) == (["stays", "new"], ["old"])
    third = parse(protocol, *history, ANSWER, USER, change(protocol, ["old"]), **options)
    assert third.prompt.startswith(second.prompt)
    assert (names(third), third.request.removed_tools) == (["old", "stays", "new"], [])


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_the_first_tools_are_listed_at_the_start_however_late_they_come(protocol):
    late = parse(protocol, USER, change(protocol, [tool(protocol, "f")]))
    assert late.prompt == parse(protocol, tools=[tool(protocol, "f")]).prompt


def test_an_update_replaces_the_tools_the_effort_and_the_format():
    kept = [{"reference": {"type": "function", "name": "b"}}, {"definition": tool("", "c")}]
    made = parse(
        "responses",
        USER,
        {"type": "configuration_update", "tools": {"replace": kept}},
        tools=[tool("", "a"), tool("", "b")],
    )
    assert names(made) == ["b", "c"]
    assert "no longer available: a\n" in made.prompt
    settings = {"reasoning": {"effort": "max"}, "text": {"format": {"type": "json_object"}}}
    made = parse(
        "responses",
        USER,
        {"type": "configuration_update", **settings},
        reasoning={"effort": "none"},
    )
    assert made.prompt == parse("responses", **settings).prompt


def found(*tools):
    references = [{"type": "tool_reference", "tool_name": each} for each in tools]
    use = {"type": "tool_use", "id": "1", "name": "find", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": references}
    more = {"type": "text", "text": "Go on."}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result, more]}]


def searched(*tools):
    fields = {"call_id": "1", "execution": "client"}
    call = {"type": "tool_search_call", "arguments": {"q": "a"}, **fields}
    return [call, {"type": "tool_search_output", "tools": list(tools), **fields}]


GROUP = {
    "type": "namespace",
    "name": "n",
    "description": "é",
    "tools": [tool("", "c", strict=False)],
}


@pytest.mark.parametrize(
    ("protocol", "history"),
    [
        ("messages", found("a")),
        ("messages", found("b", "a")),
        ("messages", [change("messages", ["a", "b"])]),
        ("responses", searched(tool("", "a"), GROUP)),
        ("responses", searched()),
    ],
)
def test_v41_writes_a_deferred_tool_as_deepseek_recipe_does(protocol, history):
    body = {"model": "DeepSeek-V4.1-Flash"}
    if protocol == "messages":
        tools = [tool(protocol, name, defer_loading=name != "find") for name in ("find", "a", "b")]
        body |= {"max_tokens": 9, "thinking": {"type": "adaptive"}, "tools": tools}
        theirs = recipe.MessagesRequest({**body, "messages": [USER, *history]})
    else:
        search = {**tool("", "tool_search"), "type": "tool_search", "execution": "client"}
        body["tools"] = [search]
        theirs = recipe.ResponsesRequest(json.dumps({**body, "input": [USER, *history]}).encode())
    conversation = theirs.convert(recipe.ConversionOptions()).conversation
    expected = recipe.DeepseekV41Encoding().render_conversation(conversation).prompt
    assert parse(protocol, USER, *history, dialect="v4.1", **body).prompt == expected


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_references_cannot_blow_a_small_body_up(protocol):
    large = tool(protocol, "f", description="x " * 50_000)
    with pytest.raises(RequestError, match="too often"):
        parse(protocol, USER, change(protocol, ["f"] * 1000), tools=[large])
