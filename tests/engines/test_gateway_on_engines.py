"""The gateway in front of vLLM and SGLang, with a script in place of the model."""

import pytest
from scripted.play import MODEL
from servers import accumulate, gateway, summarize
from support import TOOLS, block, invoke, parameter, tokenizer_path

QUESTION = {
    "model": MODEL,
    "messages": [{"role": "user", "content": "Rain?"}],
    "tools": TOOLS,
    "max_tokens": 200,
}


@pytest.mark.parametrize("flags", [[], ["--tokenizer", tokenizer_path()]], ids=["text", "ids"])
def test_a_turn_with_a_call(engine, flags):
    engine.say("Ask.</think>Checking 京都." + block(invoke("forecast", parameter("city", "京都"))))
    with gateway("--backend", engine.url, *flags) as served:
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
    first = engine.completions[0]
    assert first.prompt.endswith("Rain?<｜Assistant｜><think>")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        len(first.prompt_ids),
        len(first.sampled),
    )
