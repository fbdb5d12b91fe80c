"""What a Chat host gets for a Messages or a Responses request."""

import json

import pytest
from conversations import conversations
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TOOLS
from yarl import URL

from dsv4_stream.chat import ChatRequest
from dsv4_stream.errors import RequestError
from dsv4_stream.servers.protocols import MESSAGES, RESPONSES
from dsv4_stream.servers.proxy.chat_body import host_at
from dsv4_stream.servers.proxy.translation import Translation

HI = [{"role": "user", "content": "Hi"}]
FUNCTIONS = [tool["function"] for tool in TOOLS]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
PNG_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
NAMED = {"type": "function", "function": {"name": "shell"}}
# In Chat, in Messages and in Responses.
CHOICES = [
    (None, "auto", "auto"),
    ("none", "none", "none"),
    ("required", "any", "required"),
    (NAMED, "tool", {"type": "function", "name": "shell"}),
]


def sent(protocol, body, host=""):
    return Translation(protocol, json.dumps(body), "v4", host).chat_body()


def as_messages(chat):
    turns = []
    for message in chat:
        if message["role"] == "assistant":
            blocks = [{"type": "thinking", "thinking": message.get("reasoning_content", "")}]
            blocks.append({"type": "text", "text": message["content"]})
            for call in message.get("tool_calls", []):
                name, arguments = call["function"].values()
                use = {"id": call["id"], "name": name, "input": json.loads(arguments)}
                blocks.append({"type": "tool_use", **use})
            turns.append({"role": "assistant", "content": blocks})
        elif message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
            turns.append({"role": "user", "content": [{"type": "tool_result", **result}]})
        else:
            turns.append(message)
    tools = [
        {"input_schema" if key == "parameters" else key: value for key, value in each.items()}
        for each in FUNCTIONS
    ]
    return {"messages": turns, "tools": tools}


def as_responses(chat):
    items = []
    for message in chat:
        if reasoning := message.get("reasoning_content"):
            part = {"type": "reasoning_text", "text": reasoning}
            items.append({"type": "reasoning", "content": [part]})
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output", **result})
        else:
            items.append({"role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", []):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return {"input": items, "tools": [{"type": "function", **each} for each in FUNCTIONS]}


def plain(message):
    """With its text as one string, and no empty reasoning."""
    content = message["content"]
    text = content if isinstance(content, str) else "\n\n".join(part["text"] for part in content)
    return {key: value for key, value in message.items() if value} | {"content": text}


@settings(max_examples=settings.default.max_examples // 3)
@given(conversations(), st.sampled_from(["low", "high", "max"]), st.sampled_from(CHOICES))
def test_the_host_gets_what_a_client_of_chat_would_send(messages, effort, choices):
    choice, kind, given = choices
    shared = {"temperature": 0.5, "stream": True}
    chat = {
        **shared,
        "model": "v4",
        "messages": [*map(plain, messages)],
        "tools": [tool for tool in TOOLS if choice != NAMED or tool["function"]["name"] == "shell"],
        "thinking": {"type": "enabled"},
        "reasoning_effort": effort,
        "max_tokens": 99,
        "stream_options": {"include_usage": True},
    } | ({"tool_choice": choice} if choice else {})
    own = {"output_config": {"effort": effort}, "tool_choice": {"type": kind, "name": "shell"}}
    assert sent(MESSAGES, as_messages(messages) | shared | own | {"max_tokens": 99}) == chat
    own = {"reasoning": {"effort": effort}, "tool_choice": given, "max_output_tokens": 99}
    assert sent(RESPONSES, as_responses(messages) | shared | own) == chat


@settings(max_examples=settings.default.max_examples // 3)
@given(conversations(), st.lists(st.integers(1, 12), max_size=3))
@pytest.mark.parametrize(
    ("protocol", "spell"), [(MESSAGES, as_messages), (RESPONSES, as_responses)]
)
def test_each_request_extends_the_last_with_late_system_text_too(protocol, spell, messages, places):
    for place in places:
        messages.insert(place, {"role": "system", "content": "Be brief."})
    whole = sent(protocol, spell(messages) | {"thinking": {"type": "enabled"}})
    chat = {"messages": messages, "tools": TOOLS}
    assert ChatRequest.parse(whole).prompt == ChatRequest.parse(chat).prompt
    for end in [at for at, message in enumerate(messages) if message["role"] == "assistant"]:
        before = sent(protocol, spell(messages[:end]))["messages"]
        assert whole["messages"][: len(before)] == before


def test_a_deferred_tool_joins_the_end_of_the_list_once_it_is_found():
    def names(*found):
        search = {"type": "tool_use", "id": "1", "name": "find", "input": {}}
        references = [{"type": "tool_reference", "tool_name": name} for name in found]
        result = {"type": "tool_result", "tool_use_id": "1", "content": references}
        turns = [{"role": "assistant", "content": [search]}, {"role": "user", "content": [result]}]
        tools = [
            {"name": name, "input_schema": SCHEMA, "defer_loading": name != "find"}
            for name in ("a", "b", "find", "c")
        ]
        body = sent(MESSAGES, {"messages": HI + turns, "tools": tools})
        return [tool["function"]["name"] for tool in body["tools"]]

    assert [names(), names("c"), names("c", "a")] == [["find"], ["find", "c"], ["find", "c", "a"]]


def test_custom_namespaced_and_late_tools_become_functions():
    group = {"type": "namespace", "name": "git", "tools": [{"type": "function", "name": "log"}]}
    late = {
        "type": "additional_tools",
        "tools": [{"type": "function", "name": "z", "strict": True}],
    }
    call = {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": "+a"}
    result = {"type": "custom_tool_call_output", "call_id": "1", "output": "ok"}
    tools = [{"type": "custom", "name": "patch"}, group, {"type": "web_search"}]
    asked = {"input": [*HI, call, result, late], "tools": tools, "parallel_tool_calls": False}
    body = sent(RESPONSES, asked)
    patch, log, last = [tool["function"] for tool in body["tools"]]
    assert (patch["parameters"]["required"], log) == (["input"], {"name": "git__log"})
    assert (last, body["parallel_tool_calls"]) == ({"name": "z", "strict": True}, False)
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"input": "+a"}'


@pytest.mark.parametrize(
    ("protocol", "spell"), [(MESSAGES, as_messages), (RESPONSES, as_responses)]
)
def test_nothing_comes_between_calls_and_their_results(protocol, spell):
    function = {"name": "shell", "arguments": "{}"}
    calls = [{"id": each, "type": "function", "function": function} for each in "ab"]
    answer = {"role": "assistant", "content": "", "tool_calls": calls}
    a, b = [{"role": "tool", "content": "ok", "tool_call_id": each} for each in "ab"]
    one, two = [{"role": "user", "content": text} for text in ("One", "Two")]
    body = sent(protocol, spell([*HI, answer, one, a, two, b]))
    assert body["messages"] == [*HI, answer, a, b, one, two]


def test_images_keep_their_place():
    texts = [{"type": "text", "text": text} for text in ("Before\n\n", "After")]
    content = [texts[0], PNG, PNG, texts[1]]
    (message,) = sent(MESSAGES, {"messages": [{"role": "user", "content": content}]})["messages"]
    assert message["content"] == [texts[0], PNG_PART, PNG_PART, texts[1]]


@pytest.mark.parametrize(
    ("url", "on", "off"),
    [
        (
            "https://api.deepseek.com/v1",
            {"thinking": {"type": "enabled"}, "reasoning_effort": "high"},
            {"thinking": {"type": "disabled"}},
        ),
        (
            "https://openrouter.ai/api/v1",
            {"reasoning": {"enabled": True, "effort": "high"}},
            {"reasoning": {"enabled": False}},
        ),
        (
            "https://api.together.xyz/v1",
            {"reasoning": {"enabled": True}, "reasoning_effort": "high"},
            {"reasoning": {"enabled": False}},
        ),
        *[
            (url, {"reasoning_effort": "high"}, {"reasoning_effort": "none"})
            for url in ("https://api.fireworks.ai", "https://api.deepinfra.com", "http://box:11434")
        ],
    ],
)
def test_thinking_is_spelt_as_the_host_needs(url, on, off):
    for effort, fields in [("medium", on), ("none", off)]:
        body = sent(RESPONSES, {"input": HI, "reasoning": {"effort": effort}}, host_at(URL(url)))
        assert body == {"model": "v4", "messages": HI, **fields}


def test_a_format_stop_strings_and_a_prefill_arrive():
    asked = {
        "messages": [*HI, {"role": "assistant", "content": "{"}],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "stop_sequences": ["END"],
    }
    body = sent(MESSAGES, asked)
    assert (body["response_format"]["json_schema"]["schema"], body["stop"]) == (SCHEMA, ["END"])
    assert body["messages"] == [*HI, {"role": "assistant", "content": "{", "prefix": True}]
    body = sent(MESSAGES, asked, "deepseek")
    assert body["response_format"] == {"type": "json_object"}
    assert json.dumps(SCHEMA) in body["messages"][0]["content"]
    assert Translation(MESSAGES, asked, None, "deepseek").path == "/beta/chat/completions"


def test_ollama_gets_reasoning_under_its_own_name():
    answer = {"role": "assistant", "content": "A", "reasoning_content": "Hm."}
    assert sent(MESSAGES, as_messages([*HI, answer, *HI]), "ollama")["messages"][1]["reasoning"]


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"tool_choice": {"type": "function", "name": "none"}}, "tool_choice"),
    ],
)
def test_what_cannot_arrive_is_refused_by_name(fields, place):
    with pytest.raises(RequestError) as caught:
        sent(RESPONSES, {"input": HI, **fields})
    assert caught.value.place == place
