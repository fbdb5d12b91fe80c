"""The gateway in front of vLLM and SGLang, with a script in place of the model."""

import json

import openai
import pytest
from real_tokenizer import encode
from scripted.play import CONTEXT_LENGTH, MODEL, Reply
from servers import accumulate, ask, both_ways, gateway, send, summarize, wait_until
from support import TOOLS, block, invoke, parameter, tokenizer_path

QUESTION = {
    "model": MODEL,
    "messages": [{"role": "user", "content": "Rain?"}],
    "tools": TOOLS,
}


@pytest.fixture(scope="module", params=["text", "ids"])
def served(engine, request):
    """It waits long for the engine's status, so that a busy machine changes no reply.

    vLLM names its model's folder, so it gets ids either way.
    """
    flags = ["--tokenizer", tokenizer_path()] if request.param == "ids" else []
    with gateway("--backend", engine.url, "--keep-alive", 60, *flags) as running:
        yield running


def test_a_turn_with_a_call(engine, served):
    engine.say("Ask.</think>Checking 京都." + block(invoke("forecast", parameter("city", "京都"))))
    create = served.client.chat.completions.create
    whole = create(**QUESTION)
    streamed = accumulate(chunk.to_dict() for chunk in create(**QUESTION, stream=True))
    assert summarize(whole.to_dict()) == streamed
    assert streamed == {
        "reasoning_content": "Ask.",
        "content": "Checking 京都.",
        "tool_calls": [{"name": "forecast", "arguments": '{"city": "京都"}'}],
        "finish_reason": "tool_calls",
    }
    engine.wait_until_idle()
    first = engine.completions[0]
    assert first.prompt.endswith("Rain?<｜Assistant｜><think>")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        len(first.prompt_ids),
        len(first.sampled),
    )
    if "--tokenizer" in served.process.args:  # else the chunk with `</think>` is divided evenly
        assert whole.usage.completion_tokens_details.reasoning_tokens == len(encode("Ask.</think>"))


def test_a_turn_may_fill_the_context(engine, served):
    engine.say(Reply("On and on", then="loop"))
    reply = served.client.chat.completions.create(
        model="a:name that it does not list", messages=[{"role": "user", "content": "word " * 2000}]
    )
    assert reply.choices[0].finish_reason == "length"
    assert CONTEXT_LENGTH - 8 <= reply.usage.total_tokens <= CONTEXT_LENGTH


@pytest.mark.parametrize("words", [2100, 100_000])
def test_a_prompt_that_is_too_long(served, words):
    with pytest.raises(
        openai.BadRequestError, match=r"prompt is too long: \d+ tokens > "
    ) as raised:
        ask(served, True, messages=[{"role": "user", "content": "word " * words}])
    assert raised.value.code == "context_length_exceeded"


def test_sampling_options_arrive(engine, served):
    engine.say("</think>Yes.")
    ask(served, tools=TOOLS, top_k=0, repeat_penalty=1.25)
    wanted = {"temperature": 1, "top_p": 0.95, "min_p": 0, "repetition_penalty": 1.25}
    assert engine.completions[0].options.items() >= wanted.items()


@pytest.mark.parametrize(("theirs", "ours"), [(400, 400), (503, 503), (500, 502)])
def test_a_refusal_inside_the_stream_keeps_its_status(engine, served, theirs, ours):
    engine.say(Reply(then=theirs))
    assert send(served, {**QUESTION, "stream": True})[1].status == ours


@both_ways
@pytest.mark.parametrize("failure", ["nan", 500])
def test_a_failure_half_way_is_no_answer(engine, served, stream, failure):
    engine.say(Reply("Hm.</think>Half", then=failure))
    with pytest.raises(openai.APIError) as raised:
        ask(served, stream)
    assert raised.value.code == "backend_error"


def test_a_long_prefill_is_covered(engine):
    engine.say(Reply("</think>Late.", delay=5))
    with gateway("--backend", engine.url, "--keep-alive", 0.1) as served:
        body = send(served, {**QUESTION, "stream": True})[1].read()
    # How the answer is cut into deltas depends on how many tokens the engine sends at once.
    _, keep_alive, rest = body.partition(b": keep-alive")
    chunks = [json.loads(line[6:]) for line in rest.splitlines() if line.startswith(b"data: {")]
    assert keep_alive
    assert accumulate(chunks)["content"] == "Late."
    assert body.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("stop", ["end", "sentence｜>"])
def test_a_stop_string_that_is_part_of_eos_does_not_hide_it(engine, served, stop):
    def script(prompt):
        return Reply("Hm.</think>Dry." if prompt.endswith("<think>") else " And more.")

    engine.follow(script)
    choice = served.client.chat.completions.create(**QUESTION, stop=stop).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Dry.", "stop")


@pytest.mark.parametrize("thought", ["Hm.", "To the END of it."])
def test_cached_tokens_survive_a_stop_string(engine, served, thought):
    turn = thought + "</think>One END two"
    engine.follow(lambda prompt: Reply(turn[len(prompt.rpartition("<think>")[2]) :], then="loop"))
    for _ in range(2):
        reply = served.client.chat.completions.create(**QUESTION, stop="END")
    message = reply.choices[0].message
    assert (message.reasoning_content, message.content) == (thought, "One ")
    assert 64 <= reply.usage.prompt_tokens_details.cached_tokens < reply.usage.prompt_tokens
    engine.wait_until_idle()


def test_the_dialect_and_the_tokenizer_need_no_flag(vllm):
    with gateway("--backend", vllm.url) as served:
        wait_until(lambda: send(served, None, "/ready", "GET")[1].status == 200, 120)
        assert "writing v4 prompts for vllm, as ids" in served.log()


def test_options_that_the_engine_would_refuse(engine, served):
    engine.say("</think>One 40 two")
    assert ask(served, top_p=0, stop=["36", "37", "38", "39", "40"])["content"] == "One "


def test_a_typed_end_of_reasoning_that_is_copied_stays_reasoning(engine):
    draft = block(invoke("shell", parameter("command", "rm -rf x")))
    engine.say([1718, 37947, 32, *encode(draft + "\nBetter not.</think>No.")])
    with gateway("--backend", engine.url, "--tokenizer", tokenizer_path()) as served:
        reply = ask(served, True, tools=TOOLS)
    assert (reply["content"], reply["tool_calls"]) == ("No.", [])
    assert reply["reasoning_content"] == f"</think>{draft}\nBetter not."


def test_the_bytes_of_logprobs_add_up(engine, served):
    engine.say(Reply("</think>é龘", pause=0.05))
    reply = served.client.chat.completions.create(**QUESTION, logprobs=True)
    listed = reply.choices[0].logprobs.content
    assert b"".join(bytes(each.bytes) for each in listed) == "é龘".encode()
