"""`ChatRequest` and `ChunkWriter`."""

import json

import pytest
from hypothesis import given
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from servers import USAGE, accumulate, summarize
from strategies import any_turns, cuts, endings, tool_lists
from support import EOS, TOOLS, block, cut_at, dsml, invoke, outcome, parameter, run

from dsv4_stream import encode_messages
from dsv4_stream.chat import ChatRequest, ChunkWriter, RequestError

USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief."}
LS = invoke("shell", parameter("command", "ls"))
NO_THINKING = {"type": "disabled"}
NAMED = {"type": "function", "function": {"name": "shell"}}


def request(dialect="v4", messages=(USER,), **body):
    return ChatRequest.parse({"model": "m", "messages": list(messages), **body}, dialect)


def reply(request, text):
    parser = request.parser()
    return parser.feed(text) + parser.finish("stop")


@pytest.mark.parametrize("dialect", ["v4", "v4.1", "v3.2"])
def test_the_prompt_is_the_encoders(dialect):
    expected = encode_messages([SYSTEM, USER], "thinking", tools=TOOLS, dialect=dialect)
    assert request(dialect, [SYSTEM, USER], tools=TOOLS).prompt == expected
    body = json.dumps({"messages": [USER], "thinking": NO_THINKING}).encode()
    assert ChatRequest.parse(body, dialect).prompt == encode_messages(
        [USER], "chat", dialect=dialect
    )


def test_what_sdks_send_back_is_read():
    function = {"name": "shell", "arguments": '{"command": "ls"}'}
    plain = {"role": "assistant", "reasoning_content": "R", "tool_calls": [{"function": function}]}
    noisy = {
        **dict.fromkeys(
            ["content", "refusal", "parsed", "audio", "function_call", "reasoning_content"]
        ),
        "role": "assistant",
        "reasoning": "R",
        "wo_eos": True,
        "tool_calls": [{"id": "a", "index": 0, "function": {**function, "parsed_arguments": None}}],
    }
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    made = request(
        messages=[USER, noisy, {"role": "tool", "content": parts}], tools=TOOLS, n=None, stop=None
    )
    tidy = [USER, plain, {"role": "tool", "content": "a\n\nb"}]
    assert made.prompt == encode_messages(tidy, "thinking", tools=TOOLS)


@pytest.mark.parametrize(
    ("dialect", "asked", "written"),
    [
        ("v4", "low", None),
        ("v4", "max", "max"),
        ("v4-0731", None, "high"),
        ("v4-0731", "minimal", "low"),
        ("v4-0731", "xhigh", "high"),
        ("v4.1", "medium", "high"),
        ("v4.1", 12, 12),
        ("v3.2", "max", None),
    ],
)
def test_effort_is_mapped_to_the_dialect(dialect, asked, written):
    expected = encode_messages([USER], "thinking", reasoning_effort=written, dialect=dialect)
    assert request(dialect, reasoning_effort=asked).prompt == expected


@pytest.mark.parametrize(
    "body",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"thinking": False}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_other_ways_to_turn_thinking_off(body):
    assert request(**body).prompt == encode_messages([USER], "chat")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_from_a_saved_file(encoding):
    body = json.dumps({"messages": [USER]}).encode(encoding)
    assert ChatRequest.parse(body).prompt == request().prompt


def called_with(arguments):
    call = {"function": {"name": "finish", "arguments": arguments}}
    return [USER, {"role": "assistant", "tool_calls": [call]}, {"role": "tool"}]


def test_empty_arguments_are_none():
    assert request(messages=called_with("")).prompt == request(messages=called_with("{}")).prompt


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "user", "content": "\ud800"}]},
        '{"messages": [{"role": "user", "content": "\ud800"}]}',
    ],
    ids=["dict", "str"],
)
def test_half_a_surrogate_pair_is_replaced(body):
    assert "\ufffd".encode() in ChatRequest.parse(body).prompt.encode()


@pytest.mark.parametrize("key", ["content", "reasoning_content"])
@pytest.mark.parametrize("text", [block(LS), LS.replace("｜DSML｜", "")], ids=["real", "stripped"])
def test_a_call_typed_into_a_prefix_is_refused(key, text):
    with pytest.raises(RequestError, match="markup of a call"):
        request(messages=[USER, {"role": "assistant", key: text, "prefix": True}], tools=TOOLS)


@pytest.mark.parametrize("key", ["content", "reasoning_content"])
@pytest.mark.parametrize("lead", ["So.\n", "So.\n\n<｜DSML｜tool_calls>\n"], ids=["bare", "block"])
def test_a_typed_call_is_refused_whatever_is_left_for_the_model_to_end(key, lead):
    for length in range(len(LS)):
        prefix = {"role": "assistant", key: lead + LS + LS[:length], "prefix": True}
        with pytest.raises(RequestError, match="markup of a call"):
            request(messages=[USER, prefix], tools=TOOLS)


@pytest.mark.parametrize("lead", ["", "\n\n<｜DSML｜tool_calls>\n"], ids=["bare", "block"])
def test_a_prefix_may_open_a_call(lead):
    opener, rest = LS.split("\n", 1)
    prefix = {"role": "assistant", "content": f"{lead}{opener}\n", "prefix": True}
    parser = request(messages=[USER, prefix], tools=TOOLS).parser()
    assert (parser.feed(rest) + parser.finish("stop"))[-1].reason == "tool_calls"


def test_a_draft_in_the_reasoning_of_a_prefix_is_no_call():
    reasoning = f"Maybe{block(LS)}\nNo."
    prefix = {"role": "assistant", "reasoning_content": reasoning, "prefix": True}
    assert request(messages=[USER, prefix], tools=TOOLS).prompt.endswith(reasoning)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("chat_template_kwargs", {"add_bos": False}),
        ("continue_final_message", True),
        ("ignore_eos", True),
        ("stop_token_ids", [5]),
        ("structured_outputs", {"choice": ["a"]}),
        ("prompt_logprobs", 1),
    ],
)
def test_an_engines_option_is_refused_not_ignored(key, value):
    with pytest.raises(RequestError, match=f"^{key}"):
        request(**{key: value})


def test_response_formats():
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "array"}}}
    assert 'to reply:\n{"type": "array"}<｜User｜>' in request(response_format=schema).prompt
    assert "JSON object ONLY.<｜User｜>" in request(response_format={"type": "json_object"}).prompt
    assert request(response_format={"type": "text"}).prompt == request().prompt


@pytest.mark.parametrize("thinking", [None, NO_THINKING])
@pytest.mark.parametrize(
    ("choice", "completion"),
    [("required", LS), (NAMED, LS.partition("\n")[2])],
    ids=["required", "named"],
)
def test_a_forced_call(thinking, choice, completion):
    made = request(tools=TOOLS, tool_choice=choice, thinking=thinking)
    assert (made.prompt + completion).endswith(dsml("</think>\n\n<§tool_calls>\n") + LS)
    assert ("forecast" in made.prompt) == (choice == "required")
    result = outcome(reply(made, completion + invoke("finish") + dsml("</§tool_calls>")))
    assert result["tool_calls"][0] == {"name": "shell", "arguments": {"command": "ls"}}
    assert len(result["tool_calls"]) == (2 if choice == "required" else 1)
    assert result["content"] == ""


@pytest.mark.parametrize(
    "text", ["</think>Ok." + block(LS), "</think>Ok.\n" + LS, block(LS) + "</think>"]
)
@pytest.mark.parametrize(
    "choice", ["none", {"type": "allowed_tools", "allowed_tools": {"tools": []}}]
)
def test_a_request_that_allows_no_call_gets_all_the_text(text, choice):
    made = request(tools=TOOLS, tool_choice=choice)
    assert made.prompt == request().prompt
    result = accumulate(ChunkWriter("m").chunks(reply(made, text + " More.")))
    assert (result["tool_calls"], result["finish_reason"]) == ([], "stop")
    assert [result["reasoning_content"], result["content"]] == f"{text} More.".split("</think>")


@pytest.mark.parametrize("text", [block(LS, invoke("finish")), LS + invoke("finish")])
def test_parallel_calls_can_be_turned_off(text):
    result = outcome(reply(request(tools=TOOLS, parallel_tool_calls=False), "</think>" + text))
    assert [call["name"] for call in result["tool_calls"]] == ["shell"]


def test_a_prefix_is_continued():
    made = request(
        messages=[USER, {"role": "assistant", "content": "```py\n", "prefix": True}], stop="```"
    )
    assert made.prompt.endswith("<｜Assistant｜><think></think>```py\n")
    assert outcome(reply(made, "x = 1\n```\nMore."))["content"] == "x = 1\n"


@pytest.mark.parametrize("dialect", ["v4", "v4-0731", "v4.1", "v3.2"])
@pytest.mark.parametrize(
    "history", [[USER], [USER, SYSTEM], [SYSTEM], [USER, {"role": "assistant"}]]
)
def test_the_next_prompt_extends_the_sampled_text(dialect, history):
    values = [parameter("a", "[1,2.50]", "false"), parameter("b", ' {"é":"\\u00e9"}\n', "false")]
    sampled = "Think.</think>Now." + block(invoke("shell", *values, parameter("c", ' "x"\n')))
    if dialect == "v4.1":
        sampled = sampled.replace(dsml("§"), dsml("§ ")).replace("tool_calls", "calls")
    elif dialect == "v3.2":
        sampled = sampled.replace("tool_calls", "function_calls")
    first = request(dialect, history, tools=TOOLS)
    assert first.prompt.endswith("<｜Assistant｜><think>")
    message = ChunkWriter("m").completion(reply(first, sampled))["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}
    second = request(dialect, [*history, message, result], tools=TOOLS)
    assert second.prompt.startswith(first.prompt + sampled + EOS)


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ({"messages": []}, "messages"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [{"role": "robot"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages[0].content"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"function": 3}]}]},
            "messages[0].tool_calls[0].function",
        ),
        ({"messages": [USER, {"role": "assistant", "prefix": True}, USER]}, "messages[1].prefix"),
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"stop": [""]}, "stop[0]"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"thinking": {"type": "maybe"}}, "thinking.type"),
        ({"reasoning_effort": 50}, "reasoning_effort"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": NAMED, "tools": TOOLS[1:]}, "tool_choice.function"),
        ({"tools": [{"function": {"name": 'a">'}}]}, "tools[0].function.name"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ],
)
def test_a_bad_request_names_its_field(body, place):
    with pytest.raises(RequestError) as raised:
        ChatRequest.parse({"messages": [USER], **body})
    assert raised.value.place == place


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


@given(any_turns, cuts, tool_lists, endings)
def test_chunks_add_up_to_the_completion(turn, cuts, tools, ending):
    mode, text = turn
    events = run(cut_at(text, cuts), mode, ending, tools=tools)
    whole = summarize(ChunkWriter("m").completion(events))
    assert accumulate(ChunkWriter("m").chunks(events)) == whole
    writer = ChunkWriter("m", whole_calls=False)
    live = accumulate(chunk for event in events for chunk in writer.chunks([event]))
    assert all(call["arguments"].startswith("{") for call in live["tool_calls"])
    live["tool_calls"] = [call for call in live["tool_calls"] if is_json(call["arguments"])]
    assert live == whole


def test_the_shape_of_a_stream():
    events = run("Hm\u2028\ud800</think>Ok." + block(LS), "thinking")
    writer = ChunkWriter('a "model"', id="x", created=5, reasoning_key="reasoning")
    writer.usage = USAGE
    *frames, done, nothing = writer.sse(events).decode("ascii").split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    chunks = [json.loads(frame.removeprefix("data: ")) for frame in frames]
    assert {(chunk["id"], chunk["created"], chunk["model"]) for chunk in chunks} == {
        ("x", 5, 'a "model"')
    }
    first, second, *_, last = [ChatCompletionChunk.model_validate(chunk) for chunk in chunks]
    assert first.choices[0].delta.role == "assistant"
    assert second.choices[0].delta.reasoning == "Hm\u2028\ud800"
    assert (last.choices[0].finish_reason, last.usage.total_tokens) == ("tool_calls", 18)
    assert sum('"id":"call_00_' in frame for frame in frames) == 1


def test_the_whole_completion_is_valid_and_needs_the_whole_turn():
    events = run("Ok." + block(LS, LS))
    calls = (
        ChatCompletion.model_validate(ChunkWriter("m").completion(events))
        .choices[0]
        .message.tool_calls
    )
    assert len({call.id for call in calls}) == 2
    with pytest.raises(ValueError, match="finish"):
        ChunkWriter("m").completion(events[:-1])


@pytest.mark.parametrize("kind", ["json_object", "json_schema"])
def test_a_schema_beside_the_formats_type_reaches_the_model(kind):
    given = {"schema": {"type": "object", "required": ["rain"]}}
    usual = request(response_format={"type": "json_schema", "json_schema": given})
    assert request(response_format={"type": kind, **given}).prompt == usual.prompt


@pytest.mark.parametrize(
    ("key", "value"), [("content_blocks", [{"type": "text", "text": "Hi"}]), ("tools", TOOLS)]
)
def test_the_encoders_own_keys_are_not_dropped_in_silence(key, value):
    with pytest.raises(RequestError, match=rf"messages\[0\]\.{key}: (use|is not read)"):
        request(messages=[{"role": "user", key: value}])
    assert request(messages=[{**USER, key: None}]).prompt == request().prompt
