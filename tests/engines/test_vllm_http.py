"""The plugin behind vLLM's routes that only render prompts, and parse the ids that we supply."""

import pytest
from real_tokenizer import encode
from replies import accumulate, decoded
from support import EOS, TOOLS, block, dsml, invoke, parameter

LS = block(invoke("shell", parameter("command", "ls 北京"), parameter("timeout", "5", "false")))
LS_CALL = {"name": "shell", "arguments": {"command": "ls 北京", "timeout": 5}}
REQUEST = {"model": "tiny", "messages": [{"role": "user", "content": "List it."}], "tools": TOOLS}
REPLIES = {
    "plain": ("Easy.</think>Nothing there." + EOS, "Nothing there.", [], "stop"),
    "call": ("Easy.</think>On it." + LS + EOS, "On it.", [LS_CALL], "tool_calls"),
    "misspelt-closer": (
        "Easy.</think>" + LS.replace(dsml("</§parameter>"), dsml("</§>")) + EOS,
        "",
        [LS_CALL],
        "tool_calls",
    ),
    "bare-call-in-reasoning": (
        "Easy." + LS.replace(dsml("§"), "") + EOS,
        "",
        [LS_CALL],
        "tool_calls",
    ),
    "cut": ("Easy.</think>" + LS[: LS.index("北京")], "", [], "length"),
}


@pytest.fixture(scope="module")
def post(vllm):
    def post(route, body):
        response = vllm.post(f"chat/completions/{route}", body)
        assert response.ok, response.text
        return response.json()

    return post


@pytest.fixture(scope="module")
def context(post):
    return {"chat_request": REQUEST, "prompt_token_ids": post("render", REQUEST)["token_ids"]}


def engine_output(ids, finish_reason):
    choice = {"index": 0, "token_ids": ids, "finish_reason": finish_reason}
    return {"request_id": "test", "choices": [choice]}


def ending(text):
    return "stop" if text.endswith(EOS) else "length"


def whole_reply(post, context, text, **options):
    output = engine_output(encode(text), ending(text))
    body = {**context, "chat_request": REQUEST | options, "generate_response": output}
    [choice] = post("derender", body)["choices"]
    return choice


@pytest.mark.parametrize(("name", "count"), [("call", 1), ("bare-call-in-reasoning", 0)])
def test_with_eos_hidden_a_whole_reply_counts_as_cut(name, count, post, context):
    message = whole_reply(post, context, REPLIES[name][0])["message"]
    assert len(message.get("tool_calls") or []) == count


@pytest.mark.parametrize("name", REPLIES)
def test_whole_reply(name, post, context):
    text, content, calls, finish_reason = REPLIES[name]
    choice = whole_reply(post, context, text, include_stop_str_in_output=True)
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    assert (message["reasoning"], message["content"] or "") == ("Easy.", content)
    assert len(functions) == len(calls)
    assert decoded({"tool_calls": functions}) == {"tool_calls": calls}
    assert choice["finish_reason"] == finish_reason


@pytest.mark.parametrize("name", REPLIES)
def test_streamed_reply(name, post, context):
    text, content, calls, finish_reason = REPLIES[name]
    ids = encode(text)
    state, choices = None, []
    for count, token_id in enumerate(ids, 1):
        output = engine_output([token_id], ending(text) if count == len(ids) else None)
        body = {**context, "stream": True, "stream_state": state, "generate_chunk": output}
        reply = post("derender", body)
        state = reply["stream_state"]
        choices += reply["chunk"]["choices"]
    message = decoded(accumulate([choice["delta"] for choice in choices]))
    assert message == {"reasoning_content": "Easy.", "content": content, "tool_calls": calls}
    assert choices[-1]["finish_reason"] == finish_reason


def test_the_engine_is_asked_for_markers_and_eos(post):
    sampling = post("render", REQUEST)["sampling_params"]
    assert sampling["skip_special_tokens"] is False
    assert sampling["include_stop_str_in_output"] is True


def test_a_forced_call_gets_the_dsml_grammar(post):
    sampling = post("render", {**REQUEST, "tool_choice": "required"})["sampling_params"]
    assert "DSML" in sampling["structured_outputs"]["structural_tag"]
