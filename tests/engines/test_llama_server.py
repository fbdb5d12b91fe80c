"""The gateway in front of a real llama-server, on a tiny random model.

The server is started with a grammar of one literal, which forces the model's output.
"""

import json
import os
import socket
import subprocess
import urllib.request
from contextlib import suppress

import gguf
import numpy
import openai
import pytest
from servers import accumulate, gateway, summarize, wait_until
from support import TOOLS, block, invoke, parameter, tokenizer_path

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
WIDTH = 32


def write_vocabulary(writer):
    tokenizer = json.loads(tokenizer_path().read_bytes())
    tokens = {
        number: (text, gguf.TokenType.NORMAL)
        for text, number in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    texts, kinds = zip(*(tokens[number] for number in range(len(tokens))), strict=True)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("deepseek-v3")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_add_bos_token(False)
    return len(tokens)


def write_model(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    shapes = {"token_embd": (write_vocabulary(writer), WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.0.{name}_norm": (WIDTH,) for name in ("attn", "ffn")}
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in matrices}
    random = numpy.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_model(folder / "tiny.gguf")
    (folder / "grammar").write_text(f"root ::= {json.dumps(TURN, ensure_ascii=False)}", "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--model tiny.gguf --grammar-file grammar --host 127.0.0.1 --port {port} --threads 1"
    process = subprocess.Popen([os.environ["LLAMA_SERVER"], *flags.split()], cwd=folder)

    def is_up():
        assert process.poll() is None
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    try:
        wait_until(is_up, 60)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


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
        with pytest.raises(openai.BadRequestError, match="context"):
            create(model="tiny", messages=[{"role": "user", "content": "word " * 5000}])
