"""Both plugins in their engines' own Chat Completions and Responses handlers, over a script."""

import json

import pytest
from real_tokenizer import encode
from replies import accumulate, chat, chat_body, choices, chunks, message
from scripted.play import MODEL, Reply
from support import (
    EOS,
    TOOLS,
    block,
    case_id,
    dsml,
    invoke,
    is_expected,
    parameter,
    served,
    vectors,
)

LS = block(invoke("shell", parameter("command", "ls")))
LS_CALL = {"name": "shell", "arguments": {"command": "ls"}}
BARE_LS = LS.replace(dsml("§"), "")


def as_sampled(text):
    """An EOS inside the text is spelt with ordinary tokens, since the real one would end it."""
    first, *others = text.removesuffix(EOS).split(EOS)
    spelt = encode(EOS[:4]) + encode(EOS[4:])
    return encode(first) + [token_id for part in others for token_id in spelt + encode(part)]


@pytest.mark.parametrize("case", vectors("faults"), ids=case_id)
def test_fault_vector(engine, case):
    ids = as_sampled(case["text"])
    engine.say(Reply(ids))
    most = len(ids) + (case["finish"] == "stop")
    reply, finish = chat(engine, case["thinking_mode"], tools=case["tools"], max_tokens=most)
    assert is_expected({**reply, "finish_reason": finish}, served(case))


def test_a_stream_that_fails_has_sent_nothing_of_its_open_call(engine):
    engine.say(Reply("Hm.</think>" + LS[: LS.index(dsml("</§invoke"))], then=500))
    *sent, error = chunks(engine.post("chat/completions", chat_body(stream=True)))
    assert "error" in error
    assert accumulate([chunk["choices"][0]["delta"] for chunk in sent]) == message("Hm.")


@pytest.mark.parametrize("text", ["Look.</think>" + LS + " So.", "Look." + LS])
def test_tool_choice_none_gives_all_the_text_and_no_call(engine, text):
    engine.say(text)
    assert chat(engine, tool_choice="none") == (message(*text.split("</think>")), "stop")


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "shell"}}]
)
def test_a_forced_call_is_held_to_the_grammar_after_the_reasoning(engine, choice):
    engine.say(Reply("Hm.</think>No.", otherwise="Hm.</think>" + LS))
    assert chat(engine, tool_choice=choice)[0] == message("Hm.", calls=[LS_CALL])


def test_under_a_grammar_a_closer_cannot_be_misspelt(engine):
    slip = LS.replace(dsml("</§parameter>"), dsml("</§value>"))
    engine.say(Reply("Hm.</think>" + slip + LS, otherwise="Hm.</think>" + LS))
    assert chat(engine, tool_choice="required")[0] == message("Hm.", calls=[LS_CALL])


def test_a_clients_stop_string_stays_out_of_the_reply(engine):
    engine.say("Hm.</think>One two three")
    assert chat(engine, stop=[" two"]) == (message("Hm.", "One"), "stop")


@pytest.mark.parametrize(
    "options",
    [
        {"chat_template_kwargs": {}},
        {"chat_template_kwargs": {"thinking": True}},
        {"chat_template_kwargs": {"thinking": False}},
        {"chat_template_kwargs": {"enable_thinking": True}},
        {"chat_template_kwargs": {"thinking": False, "enable_thinking": True}},
        {"chat_template_kwargs": {"thinking": True, "enable_thinking": False}},
        {"chat_template_kwargs": {}, "reasoning_effort": "high"},
        {"chat_template_kwargs": {}, "reasoning_effort": "none"},
        {"chat_template_kwargs": {"thinking": True}, "reasoning_effort": "none"},
    ],
    ids=str,
)
def test_the_mode_is_that_of_the_prompt_that_the_engine_wrote(engine, options):
    engine.say("Words")
    reply, _ = chat(engine, **options)
    thinks = engine.completions[0].prompt.endswith("<think>")
    assert reply == (message("Words") if thinks else message(content="Words"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "has_tools"),
    [("</think>Nothing.", False), ("</think>" + LS, True), (BARE_LS, True)],
    ids=["content", "call", "bare-call-in-reasoning"],
)
def test_responses(engine, text, has_tools, stream):
    engine.say(Reply("Look." + text, pause=0.005))
    tools = [{"type": "function", **tool["function"]} for tool in TOOLS] if has_tools else []
    body = {"model": MODEL, "input": "Go on.", "tools": tools, "reasoning": {"effort": "high"}}
    response = engine.post("responses", {**body, "stream": stream, "max_output_tokens": 200})
    assert response.ok, response.text
    thought, answer = (chunks(response)[-1]["response"] if stream else response.json())["output"]
    assert thought["content"][0]["text"] == "Look."
    if has_tools:
        assert {"name": answer["name"], "arguments": json.loads(answer["arguments"])} == LS_CALL
    else:
        assert answer["content"][0]["text"] == "Nothing."


def test_sglang_with_stops_makes_no_call_that_needs_the_models_own_stop(sglang):
    sglang.say("Look.</think>" + LS)
    assert chat(sglang, stop=["never"]) == (message("Look.", calls=[LS_CALL]), "tool_calls")
    sglang.say("Like so:" + LS + "\nBut no.")
    assert chat(sglang, stop=["\nBut"]) == (message("Like so:"), "stop")


def test_sglangs_reasoning_is_never_read_as_the_answer(sglang):
    sglang.say("Maybe" + LS + "\nNo.</think>Done.")
    expected = message("Maybe" + LS + "\nNo.", "Done."), "stop"
    assert chat(sglang, separate_reasoning=False) == expected
    sglang.say("Only thought.")
    switches = {"thinking": True, "force_nonempty_content": True}
    assert chat(sglang, chat_template_kwargs=switches) == (message("Only thought."), "stop")


def test_sglang_can_send_the_reasoning_in_one_piece(sglang):
    sglang.say("One two three.</think>Four.")
    found = choices(sglang.post("chat/completions", chat_body(stream=True, stream_reasoning=False)))
    pieces = [each["delta"].get("reasoning_content") for each in found]
    assert list(filter(None, pieces)) == ["One two three."]


@pytest.mark.parametrize(
    "begun",
    [{"content": "It is"}, {"content": "", "reasoning_content": "So"}, {"content": ""}],
    ids=str,
)
def test_sglang_continues_a_message(sglang, begun):
    sglang.say(" four")
    messages = [{"role": "user", "content": "2+2?"}, {"role": "assistant", **begun}]
    reply, _ = chat(sglang, messages=messages, tools=None, continue_final_message=True)
    has_closed = "</think>" in sglang.completions[0].prompt.rpartition("<｜Assistant｜>")[2]
    assert reply == (message(content=" four") if has_closed else message(" four"))


def test_sglang_logs_no_warning_for_a_plain_reply(sglang):
    sglang.say("Hm.</think>Use <b> if a < 3.\n")
    before = len(sglang.log())
    assert chat(sglang) == (message("Hm.", "Use <b> if a < 3.\n"), "stop")
    assert "no complete call" not in sglang.log()[before:]
