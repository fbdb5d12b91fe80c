"""`MessagesRequest`: what is particular to reading Messages."""

import json

import pytest
from support import block, invoke, outcome, parameter

from dsv4_stream.chat import ChatRequest
from dsv4_stream.messages import MessagesRequest, RequestError

USER = {"role": "user", "content": "Hi"}
THINKING = {"type": "adaptive"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
PDF = {"type": "document", "source": {"type": "base64", "data": "AA=="}}
NESTED = {
    "type": "document",
    "source": {"type": "content", "content": [{"type": "text", "text": "a"}, IMAGE]},
}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}


def tool(name, **more):
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    return {"name": name, "description": f"The {name} tool.", "input_schema": schema, **more}


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def calling(arguments=None):
    use = {"type": "tool_use", "id": "a", "name": "find", "input": arguments or {"q": "x"}}
    return said("assistant", use)


def result(*blocks, **more):
    return {"type": "tool_result", "tool_use_id": "a", "content": list(blocks), **more}


def request(*messages, **body):
    return MessagesRequest.parse({"model": "m", "messages": list(messages or [USER]), **body})


def shown_as_result(*blocks, **more):
    prompt = request(USER, calling(), said("user", result(*blocks, **more))).prompt
    return prompt.partition("<tool_result>")[2].partition("</tool_result>")[0]


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        ({}, "</think>"),
        ({"output_config": {"effort": "high"}}, "<think>"),
        ({"output_config": {"effort": "high"}, "thinking": {"type": "disabled"}}, "</think>"),
        ({"thinking": {"type": "disabled"}}, "</think>"),
        ({"thinking": {"type": "adaptive", "display": "omitted"}}, "<think>"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "<think>"),
    ],
)
def test_it_thinks_only_when_asked(body, ending):
    assert request(**body).prompt.endswith(f"<｜Assistant｜>{ending}")


def test_options_reach_the_neutral_request():
    made = request(
        thinking={"type": "enabled", "budget_tokens": 2000},
        max_tokens=9,
        stream=True,
        top_k=3,
        metadata={"user_id": "u"},
        context_management={"edits": []},
    )
    assert (made.request.thinking_budget, made.max_tokens, made.stream) == (2000, 9, True)
    assert made.sampling == {"top_k": 3}


def test_a_request_for_no_tokens_is_read():
    assert request(max_tokens=0).max_tokens == 0


def test_the_output_config_is_an_effort_and_a_format():
    schema = {"type": "object", "required": ["title"]}
    wanted = {"type": "json_schema", "schema": schema}
    chat = {
        "messages": [USER],
        "reasoning_effort": "max",
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    for body in (
        {"output_config": {"effort": "max", "format": wanted}},
        {"output_config": {"effort": "max"}, "output_format": wanted},
    ):
        assert request(thinking=THINKING, **body).prompt == ChatRequest.parse(chat).prompt


def test_the_billing_line_is_left_out():
    line = "x-anthropic-billing-header: cc_version=2.1.358.a1f; cc_entrypoint=sdk-cli;"
    plain = request(system="A.\n\nB.").prompt
    assert request(system=[text(line), text("A."), text("B.")]).prompt == plain
    assert request(system=f"{line}\nA.\n\nB.").prompt == plain
    assert request(system=[text(line)]).prompt == request().prompt
    assert line in request(said("user", text(line))).prompt


def test_a_system_message_may_come_last():
    prompt = request(USER, said("system", text("Be brief."))).prompt
    assert "Hi\n\n<system-reminder>\nBe brief.\n</system-reminder><｜Assistant｜>" in prompt


def test_a_last_assistant_message_is_a_prefill():
    assert request(USER, said("assistant", text("{"))).prompt == request().prompt + "{"
    thought = said("assistant", {"type": "thinking", "thinking": "So", "signature": ""})
    made = request(USER, thought, thinking=THINKING)
    assert made.prompt.endswith("<think>So")
    assert outcome((p := made.parser()).feed(".</think>Yes") + p.finish("stop"))["content"] == "Yes"


@pytest.mark.parametrize("rest", [[], [USER]], ids=["prefill", "history"])
def test_assistant_messages_in_a_row_are_one(rest):
    apart = [said("assistant", text("A")), said("assistant", text("B"))]
    whole = said("assistant", text("A"), text("B"))
    assert request(USER, *apart, *rest).prompt == request(USER, whole, *rest).prompt


def test_reasoning_that_each_call_repeats_is_written_once():
    part = said("assistant", {"type": "thinking", "thinking": "Hm."}, *calling()["content"])
    made = request(
        USER, part, part, said("user", result()), thinking=THINKING, tools=[tool("find")]
    )
    assert made.prompt.count("Hm.") == 1


def test_results_show_errors_documents_and_what_cannot_be_shown():
    document = {"type": "document", "title": "T", "source": {"type": "text", "data": "words"}}
    found = {"type": "search_result", "title": "T", "source": "kb/1", "content": [text("words")]}
    assert shown_as_result(text("no"), is_error=True) == "Error: no"
    assert shown_as_result(text("no"), status="failed") == "Error: no"
    assert shown_as_result(IMAGE, PDF) == "[Unsupported Image]\n\n[Unsupported Document]"
    assert shown_as_result(document, NESTED) == "T\n\nwords\n\na\n\n[Unsupported Image]"
    assert shown_as_result(found) == "T\n\nkb/1\n\nwords"
    assert shown_as_result() == ""


def test_a_history_is_never_refused():
    foreign = said(
        "assistant",
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "web_search_tool_result", "content": {"error_code": "unavailable"}},
    )
    beside = said("user", result(text("read \ud83d")), PDF)
    prompt = request(said("user", IMAGE), foreign, USER, calling(), beside).prompt
    assert (
        "Image]<｜Assistant｜></think>[web_search_tool_result]\nerror_code: unavailable<" in prompt
    )
    assert "read \ufffd</tool_result>\n\n[Unsupported Document]" in prompt


def test_unparsed_arguments_are_written_as_cut_ones_are():
    raw = '{"q": "cu'
    wrapped = calling({"__unparsedToolInput": {"raw": raw, "len": len(raw)}})
    cut = {"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": raw}}]}
    chat = ChatRequest.parse({"messages": [USER, cut, USER], "reasoning_effort": "none"})
    assert request(USER, wrapped, USER).prompt == chat.prompt


def test_a_deferred_tool_is_shown_where_it_is_referenced():
    listed = [tool("find"), tool("dummy", defer_loading=True), tool("last")]
    first = request(tools=listed)
    listed.insert(1, tool("fetch", defer_loading=True))
    reference = result({"type": "tool_reference", "tool_name": "fetch"})
    second = request(USER, calling(), said("user", reference), tools=listed)
    assert second.prompt.startswith(first.prompt)
    assert '<tool_result>{"name": "fetch", "description": "The fetch tool.", "' in second.prompt
    assert "dummy" not in second.prompt
    parser = second.parser()
    events = parser.feed(block(invoke("fetch", parameter("q", "x")))) + parser.finish("stop")
    assert outcome(events)["tool_calls"] == [{"name": "fetch", "arguments": {"q": "x"}}]
    gone = {"type": "tool_reference", "tool_name": "gone"}
    assert shown_as_result(gone) == "[Unavailable tool: gone]"


@pytest.mark.parametrize(
    "others", [[], [tool("find"), {"type": "tool_search_tool_regex_20251119", "name": "search"}]]
)
def test_a_deferred_tool_that_nothing_could_find_is_listed(others):
    assert "The fetch tool." in request(tools=[*others, tool("fetch", defer_loading=True)]).prompt


def test_a_tools_examples_are_shown():
    prompt = request(tools=[tool("find", input_examples=[{"q": "x"}])]).prompt
    assert json.dumps('The find tool.\nExample input: {"q": "x"}') in prompt


@pytest.mark.parametrize("choice", [None, {"type": "any"}, {"type": "tool", "name": "web_search"}])
def test_server_tools_are_left_out(choice):
    made = request(tools=[WEB_SEARCH], tool_choice=choice, mcp_servers=[{"name": "s"}])
    assert made.prompt == request().prompt
    assert made.request.left_out == ["web_search_20250305", "mcp_servers"]


def test_parallel_calls_can_be_turned_off():
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    parser = request(tools=[tool("find")], tool_choice=choice).parser()
    events = parser.feed(block(invoke("find"), invoke("find"))) + parser.finish("stop")
    assert len(outcome(events)["tool_calls"]) == 1


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [said("user", {"text": "x"})]}, "messages[0].content[0].type"),
        ({"messages": [said("user", {"type": ["text"]})]}, "messages[0].content[0].type"),
        ({"messages": [said("user", text("See"), IMAGE)]}, "messages[0].content[1].type"),
        ({"messages": [said("user", IMAGE), said("assistant")]}, "messages[0].content[0].type"),
        ({"messages": [said("user", NESTED)]}, "messages[0].content[0].source.content[1].type"),
        ({"messages": [USER, calling()]}, "messages[1].content"),
        ({"system": 3}, "system"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"stop_sequences": [""]}, "stop_sequences[0]"),
        ({"thinking": {"type": "on"}}, "thinking.type"),
        ({"output_config": {"effort": "great"}}, "output_config.effort"),
        ({"tools": [WEB_SEARCH, tool('a"b')]}, "tools[1].name"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"input_schema": {}}]}, "tools[0].name"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tool_choice": {"type": "tool", "name": "f"}}, "tool_choice.name"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
    ],
)
def test_an_error_names_its_field(body, place):
    with pytest.raises(RequestError) as caught:
        request(**body)
    assert caught.value.place == place


@pytest.mark.parametrize("depth", [300, 5000])
def test_blocks_nested_without_end_are_refused(depth):
    nested = '[{"type": "search_result", "content": ' * depth + '"x"' + "}]" * depth
    with pytest.raises(RequestError):
        MessagesRequest.parse(f'{{"messages": [{{"role": "user", "content": {nested}}}]}}')


@pytest.mark.parametrize(
    ("system", "thinks"), [("Be brief.", True), ("x-anthropic-billing-header: a\nBe brief.", False)]
)
def test_an_effort_alone_thinks_unless_claude_code_sends_it(system, thinks):
    asked = request(system=system, output_config={"effort": "high"})
    assert asked.prompt.endswith("<think>") == thinks
