"""The gateway's `deepseek-reasoner` profile."""

import openai
import pytest
from servers import gateway, text_frame
from support import TOOLS, block, invoke, tokenizer_path

USER = {"role": "user", "content": "Hi"}
QUESTION = {"model": "deepseek-reasoner", "messages": [USER]}


@pytest.fixture(scope="module")
def create(backend):
    flags = ["--profile", "deepseek-reasoner", "--allow-loops"]  # a test repeats one token
    with gateway("--backend", backend.url, *flags) as served:
        assert [model.id for model in served.client.models.list()] == ["deepseek-reasoner"]
        yield lambda stream=False, **body: served.client.chat.completions.create(
            **QUESTION, stream=stream, extra_body=body
        )


def test_a_reply_and_the_options_without_effect(create, backend):
    backend.say("Hm.</think>Hello.")
    reply = create(temperature=1.5, top_p=0.1, presence_penalty=1, frequency_penalty=1).to_dict()
    assert reply.keys() == {"id", "object", "created", "model", "choices", "usage"}
    assert reply["model"] == "deepseek-reasoner"
    assert reply["usage"]["total_tokens"] == 12
    message = reply["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Hello.")
    sent = backend.requests[0].body
    assert sent["model"] == "served"
    assert (sent["temperature"], sent["top_p"]) == (1, 1)
    assert not sent.keys() & {"presence_penalty", "frequency_penalty"}


def test_the_documented_client_loop(create, backend):
    backend.say("Let me think.\n\n</think>Hello, you.")
    reasoning = content = ""
    for chunk in create(stream=True, stream_options={"include_usage": True}):
        if chunk.choices[0].delta.reasoning_content:
            reasoning += chunk.choices[0].delta.reasoning_content
        else:
            content += chunk.choices[0].delta.content
    assert (reasoning, content) == ("Let me think.\n\n", "Hello, you.")


@pytest.mark.parametrize(
    ("body", "param"),
    [
        (
            {
                "messages": [
                    USER,
                    {"role": "assistant", "content": "A", "reasoning_content": "R"},
                    USER,
                ]
            },
            "messages[1].reasoning_content",
        ),
        ({"max_tokens": 8193}, "max_tokens"),
        ({"logprobs": True}, "logprobs"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"tools": TOOLS}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"thinking": {"type": "disabled"}}, "thinking"),
    ],
)
def test_refusals(create, body, param):
    with pytest.raises(openai.BadRequestError) as raised:
        create(**body)
    assert raised.value.param == param


def test_there_is_no_other_model(create):
    with pytest.raises(openai.NotFoundError, match="deepseek-reasoner"):
        create(model="deepseek-chat")


def test_prefix_continuation(create, backend):
    backend.say(" more.</think>Done.")
    prefix = {"role": "assistant", "content": "", "reasoning_content": "So far", "prefix": True}
    message = create(messages=[USER, prefix]).choices[0].message
    assert backend.requests[0].body["prompt"].endswith("<｜Assistant｜><think>So far")
    assert (message.reasoning_content, message.content) == (" more.", "Done.")


@pytest.mark.parametrize(
    ("thought", "answered", "max_tokens", "kept", "reason"),
    [
        (50, 3, 3, (50, 3), "stop"),
        (50, 4, 3, (50, 3), "length"),
        (1, 5000, None, (1, 4096), "length"),
        (32_768, 8192, 8192, (32_768, 8192), "stop"),
        (32_769, 1, None, (32_768, 0), "length"),
    ],
)
def test_reasoning_and_answer_have_their_own_limits(
    create, backend, thought, answered, max_tokens, kept, reason
):
    backend.say(["r"] * thought + ["</think>"] + ["a"] * answered)
    choice = create(max_tokens=max_tokens).choices[0]
    assert (len(choice.message.reasoning_content), len(choice.message.content)) == kept
    assert choice.finish_reason == reason
    assert backend.requests[0].body["max_tokens"] > 32_768 + (max_tokens or 4096)


def test_the_backends_ids_are_counted(create, backend):
    pairs = [text_frame("a b ", token_ids=[5, 6])] * 9
    backend.follow(lambda _: [text_frame("</think>", token_ids=[128822]), *pairs])
    reply = create(max_tokens=4)
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == ("a b a b ", 5)


def test_a_chunk_of_many_ids_is_cut_at_the_limit(create, backend):
    backend.follow(lambda _: [text_frame("rr</think>abcdef", "stop", token_ids=[5] * 9)])
    reply = create(max_tokens=4)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("abcd", "length")
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3


def test_no_call_comes_out(create, backend):
    backend.say("</think>Hello." + block(invoke("finish")))
    choice = create().choices[0]
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "stop")


def test_the_tokenizers_ids_are_counted(backend):
    backend.play([text_frame("Let me think.</think>one two three four five", "stop")])
    flags = ["--profile", "deepseek-reasoner", "--tokenizer", tokenizer_path(), "--max-tokens", 99]
    with gateway("--backend", backend.url, *flags) as served:
        reply = served.client.chat.completions.create(**QUESTION, max_tokens=3)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "one two three",
        "length",
    )
    assert backend.requests[0].body["max_tokens"] == 99
    assert reply.usage.prompt_tokens == len(backend.requests[0].body["prompt"])
    assert reply.usage.completion_tokens_details.reasoning_tokens == 5
