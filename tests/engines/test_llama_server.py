"""The gateway in front of a real llama-server, whose output a grammar forces."""

import openai
import pytest
from real_tokenizer import encode
from scripted.engine import Server
from scripted.llama import literal, llama_command
from servers import accumulate, gateway, summarize
from support import TOOLS, block, invoke, parameter, tokenizer_path

from dsv4_stream import encode_messages

TURN = "Ask the service.</think>Checking 京都." + block(
    invoke("forecast", parameter("city", "京都"), parameter("days", 3, "false")).replace(
        "parameter>", ">", 1
    )
)
QUESTION = {
    "model": "tiny",
    "messages": [{"role": "user", "content": "Rain? </think>"}],
    "tools": TOOLS,
}


@pytest.fixture(scope="module")
def llama(llama_model):
    with Server("llama", [*llama_command(llama_model), "--grammar", literal(TURN)]) as server:
        yield server.url


@pytest.mark.parametrize("flags", [[], ["--tokenizer", tokenizer_path()]], ids=["text", "ids"])
def test_a_turn_with_a_misspelt_closer(llama, flags):
    with gateway("--backend", llama, *flags) as served:
        create = served.client.chat.completions.create
        whole = create(**QUESTION)
        streamed = accumulate(chunk.to_dict() for chunk in create(**QUESTION, stream=True))
        assert "misspelt-closer=1" in served.log()
    assert summarize(whole.to_dict()) == streamed
    assert streamed == {
        "reasoning_content": "Ask the service.",
        "content": "Checking 京都.",
        "tool_calls": [{"name": "forecast", "arguments": '{"city": "京都", "days": 3}'}],
        "finish_reason": "tool_calls",
    }
    assert whole.usage.prompt_tokens > 300
    assert whole.usage.completion_tokens > 30


def test_the_model_list_a_cut_and_a_prompt_that_is_too_long(llama):
    with gateway("--backend", llama) as served:
        assert [model.id for model in served.client.models.list()] == ["tiny.gguf"]
        create = served.client.chat.completions.create
        assert create(**QUESTION, max_tokens=2).choices[0].finish_reason == "length"
        with pytest.raises(
            openai.BadRequestError, match=r"prompt is too long: 500\d tokens > 2048"
        ):
            create(model="tiny", messages=[{"role": "user", "content": "word " * 5000}])


@pytest.fixture(scope="module")
def unforced(llama_model):
    """Its model writes at random, and is marked as one that wants a BOS added."""
    adds_bos = ["--override-kv", "tokenizer.ggml.add_bos_token=bool:true"]
    with (
        Server("llama", [*llama_command(llama_model), *adds_bos]) as server,
        gateway("--backend", server.url) as served,
    ):
        yield served


def test_the_prompt_has_one_bos(unforced):
    messages = [{"role": "user", "content": "Hi"}]
    reply = unforced.client.chat.completions.create(model="m", messages=messages, max_tokens=1)
    assert reply.usage.prompt_tokens == len(encode(encode_messages(messages, "thinking")))


def test_usage_survives_a_stop_string(llama):
    with gateway("--backend", llama) as served:
        # Run to its end, since the slot of a cancelled request may still be busy.
        served.client.chat.completions.create(**QUESTION)
        reply = served.client.chat.completions.create(**QUESTION, stop="京")
    assert reply.choices[0].message.content == "Checking "
    assert 300 < reply.usage.prompt_tokens_details.cached_tokens < reply.usage.prompt_tokens
