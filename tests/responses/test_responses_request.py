"""A Responses body to its prompt."""

import json

import pytest
from responses_support import FUNCTIONS, MAIL, PATCH, SEARCH, SPAWN, TEAM
from support import TOOLS, block, invoke, parameter

from dsv4_stream.chat import ChatRequest
from dsv4_stream.responses import RequestError, ResponsesRequest

ANSWER = "<｜Assistant｜>"
WEB = {"type": "web_search", "filters": {"allowed_domains": []}}
IMAGE = {"type": "input_image", "image_url": "data:,"}
SHELL = FUNCTIONS[0]


def parse(*items, dialect="v4", **body):
    return ResponsesRequest.parse({"input": list(items) or "Go.", **body}, dialect)


def said(role, *parts):
    content = [{"type": "input_text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"type": "message", "role": role, "content": content}


def thought(text, field="content"):
    kind = "reasoning_text" if field == "content" else "summary_text"
    return {"type": "reasoning", "summary": [], field: [{"type": kind, "text": text}]}


def sampled(request, text):
    """The output items of a reply, after a trip through JSON."""
    parser = request.parser()
    response = request.writer().response(parser.feed(text) + parser.finish("stop"))
    return json.loads(json.dumps(response["output"]))


GO = said("user", "Go.")
CALL = {"type": "function_call", "call_id": "1", "name": "shell", "arguments": ""}
RESULT = {"type": "function_call_output", "call_id": "1", "output": "ok"}


def test_instructions_and_leading_developer_messages_are_the_system_prompt():
    request = parse(said("developer", "B", "C"), said("developer", "D"), GO, instructions="A")
    assert request.prompt == f"<｜begin▁of▁sentence｜>A\n\nB\n\nC\n\nD<｜User｜>Go.{ANSWER}<think>"


def test_fields():
    request = parse(model="m", stream=True, max_output_tokens=9, top_p=0.5, store=True, user=None)
    assert (request.model, request.stream, request.max_tokens) == ("m", True, 9)
    assert request.sampling == {"top_p": 0.5}


@pytest.mark.parametrize(
    ("ours", "chats"),
    [
        ({"type": "json_object"}, {"type": "json_object"}),
        (
            {"type": "json_schema", "name": "n", "schema": {"type": "array"}},
            {"type": "json_schema", "json_schema": {"schema": {"type": "array"}}},
        ),
    ],
)
def test_text_format(ours, chats):
    body = {"messages": [{"role": "user", "content": "Go."}], "response_format": chats}
    assert parse(text={"format": ours}).prompt == ChatRequest.parse(body).prompt != parse().prompt


@pytest.mark.parametrize(
    "item",
    [
        thought("Hm."),
        thought("Hm.", "summary"),
        {**thought("Other.", "summary"), "content": thought("Hm.")["content"]},
    ],
)
def test_reasoning_is_its_content_or_else_its_summary(item):
    assert "<think>Hm.</think>\n\n<" in parse(GO, item, CALL, RESULT, tools=[SHELL]).prompt


@pytest.mark.parametrize(
    ("kept", "start", "rest"),
    [
        ([thought("Hm.")], "Hm.", " Yes.</think>Looking."),
        ([thought("Hm.", "summary")], "Hm.", "</think>"),
        ([thought("Hm."), said("assistant", "Look")], "Hm.</think>Look", "ing."),
        ([said("assistant", "Looking.")], "</think>Looking.", ""),
    ],
)
def test_a_retry_goes_on_with_the_same_answer(kept, start, rest):
    rest += block(invoke("shell", parameter("command", "ls")))
    retry = parse(GO, *kept, tools=[SHELL])
    assert retry.prompt == parse(GO, tools=[SHELL]).prompt + start
    later = parse(GO, *kept, *sampled(retry, rest), RESULT, tools=[SHELL])
    assert later.prompt.startswith(retry.prompt + rest)
    assert later.prompt.count(ANSWER) == 2


def test_a_retry_that_would_read_as_a_call_starts_afresh():
    draft = "Maybe" + block(invoke("shell", parameter("command", "rm")))
    fresh = parse(GO, tools=[SHELL]).prompt
    assert parse(GO, thought(draft), tools=[SHELL]).prompt == fresh
    assert parse(GO, thought(draft + "\nNo."), tools=[SHELL]).prompt == fresh + draft + "\nNo."


@pytest.mark.parametrize("dialect", ["v4", "v4.1", "v3.2"])
@pytest.mark.parametrize(
    "history",
    [
        [CALL],
        [RESULT],
        [{**CALL, "name": "", "arguments": '{"a": "cut'}, RESULT],
        [CALL, {**RESULT, "output": "half \ud83d"}],
        [{"type": "tool_search_output", "tools": [{"type": "function", "name": "<"}]}],
        [said("assistant", {"type": "refusal", "refusal": "No."}), GO],
        [{"type": "computer_call_output", "output": {"type": "computer_screenshot"}}],
    ],
)
def test_a_history_is_never_refused(history, dialect):
    assert parse(GO, *history, dialect=dialect).prompt.encode().endswith(b"<think>")


def test_an_attachment_that_cannot_be_taken_back_becomes_a_note():
    file = {"type": "input_file", "file_id": "f"}
    prompt = parse(said("user", file), CALL, {**RESULT, "output": [IMAGE]}).prompt
    assert "[Unsupported File]" in prompt
    assert "<tool_result>[Unsupported Image]</tool_result>" in prompt


def test_what_only_a_server_could_use_is_left_out_and_named():
    history = [{"type": "web_search_call"}, {"type": "reasoning", "encrypted_content": "x"}]
    tools = [WEB, SHELL, {"type": "tool_search"}, {"type": "mcp", "authorization": "secret"}]
    request = parse(GO, *history, GO, tools=tools)
    assert request.prompt == parse(GO, GO, tools=[SHELL]).prompt
    named = ["web_search", "tool_search", "mcp", "web_search_call", "encrypted_content"]
    assert request.request.left_out == named
    assert request.writer().chunks([])[0]["response"]["tools"] == [{**SHELL, "strict": False}]


@pytest.mark.parametrize(
    "choice", ["required", WEB, {"type": "allowed_tools", "mode": "required", "tools": [WEB]}]
)
def test_to_force_a_server_tool_is_no_error(choice):
    assert parse(tools=[WEB], tool_choice=choice).prompt == parse().prompt


@pytest.mark.parametrize(
    ("choice", "names", "is_forced"),
    [
        ("none", [], False),
        ({"type": "custom", "name": "apply_patch"}, ["apply_patch"], True),
        ({"type": "function", "name": "spawn"}, ["team__spawn"], True),
        ({"type": "tool_search"}, ["tool_search"], True),
        ({"type": "allowed_tools", "tools": [TEAM, SHELL, WEB]}, ["shell", "team__spawn"], False),
        ({"type": "allowed_tools", "mode": "required", "tools": [SHELL]}, ["shell"], True),
    ],
)
def test_tool_choice(choice, names, is_forced):
    request = parse(tools=[SHELL, PATCH, TEAM, SEARCH], tool_choice=choice)
    assert [tool.shown.name for tool in request.tools] == names
    assert bool(request.opener) == is_forced


@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
def test_the_model_reads_a_grammar_and_what_a_namespace_is_for(dialect):
    prompt = parse(tools=[PATCH, TEAM], dialect=dialect).prompt
    assert "start: /.+/" in prompt
    assert prompt.count("Work together.\\nThe spawn tool.") == 1


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_tool_that_a_search_found_can_be_called_and_breaks_no_prefix(is_declared):
    office = {**TEAM, "name": "office", "tools": [{**MAIL, "defer_loading": True}]}
    tools = [SEARCH, *[office] * is_declared]
    first = parse(GO, tools=tools)
    assert "mail" not in first.prompt
    search = "Hm.</think>" + block(invoke("tool_search", parameter("query", "post")))
    (_, call) = output = sampled(first, search)
    history = [GO, *output, {**call, "type": "tool_search_output", "tools": [office]}]
    second = parse(*history, tools=tools)
    assert second.prompt.startswith(first.prompt + search)
    assert '<tool_result>{"name": "office__mail", ' in second.prompt
    use = "</think>" + block(invoke("office__mail", parameter("to", "Ann")))
    (call,) = sampled(second, use)
    assert (call["namespace"], call["name"]) == ("office", "mail")
    assert parse(*history, call, RESULT, tools=tools).prompt.startswith(second.prompt + use)


def test_a_deferred_tool_that_nothing_could_load_is_listed():
    tools = [{"type": "tool_search"}, {**MAIL, "defer_loading": True}]
    assert parse(tools=tools).prompt == parse(tools=[MAIL]).prompt


def additional(*tools):
    return {"type": "additional_tools", "role": "developer", "tools": list(tools)}


def test_additional_tools_are_listed_if_they_are_early_or_the_first():
    system, tools = said("developer", "S"), [SHELL, PATCH]
    listed = parse(system, GO, tools=tools).prompt
    assert parse(system, additional(PATCH), GO, tools=[SHELL]).prompt == listed
    assert parse(system, GO, additional(*tools)).prompt == listed


@pytest.mark.parametrize("dialect", ["v4", "v4.1"])
def test_additional_tools_that_come_late_break_no_prefix(dialect):
    history = [GO, thought("Hm."), said("assistant", "Done.")]
    before = parse(*history, tools=[SHELL], dialect=dialect).prompt
    late = additional(PATCH, {**SHELL, "description": "Changed."})
    request = parse(*history, late, GO, tools=[SHELL], dialect=dialect)
    assert request.prompt.startswith(before)
    assert '{"name": "apply_patch", ' in request.prompt.removeprefix(before)
    (call,) = sampled(request, "</think>" + block(invoke("apply_patch", parameter("input", "x"))))
    assert call["type"] == "custom_tool_call"


@pytest.mark.parametrize(
    ("body", "place", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "keeps no state"),
        ({"conversation": {"id": "c"}}, "conversation", "keeps no state"),
        ({"prompt": {"id": "p"}}, "prompt", "keeps no state"),
        ({"background": True}, "background", "keeps no state"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0].type", "store: false"),
        ({"top_logprobs": 2}, "top_logprobs", "not supported"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]", "not supported"),
        ({"input": []}, "input", "must hold a message"),
        ({"input": [7]}, "input[0]", "object"),
        ({"input": [{"type": []}]}, "input[0].type", "string"),
        ({"input": [{"content": "Hi"}]}, "input[0].role", "required"),
        ({"input": [GO, CALL, said("user", "See", IMAGE)]}, "input[2].content[1].type", "text"),
        ({"reasoning": {"effort": "huge"}}, "reasoning.effort", "must be one of"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
        ({"tool_choice": "any"}, "tool_choice", "must be one of"),
        ({"tool_choice": "required"}, "tool_choice", "at least one tool"),
        ({"tool_choice": {"type": "function", "name": "x"}}, "tool_choice", "one of the tools"),
        ({"tools": TOOLS}, "tools[0].name", "must not be empty"),
        ({"tools": [{**TEAM, "tools": [{**MAIL, "name": "<"}]}]}, "tools[0].tools[0].name", "<"),
        ({"tools": [TEAM, {**SPAWN, "name": "team__spawn"}]}, "tools", "both be named"),
    ],
)
def test_refusals_name_the_field(body, place, words):
    with pytest.raises(RequestError) as raised:
        ResponsesRequest.parse({"input": "Go.", **body})
    assert raised.value.place == place
    assert words in raised.value.problem
