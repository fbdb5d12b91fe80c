import os

import pytest
from scripted.engine import ScriptedEngine, sglang_command, vllm_command
from scripted.llama import write_model
from support import tokenizer_path

os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """The V4 tokenizer beside the configuration of a tiny Llama. It has no weights."""
    from transformers import LlamaConfig

    folder = tmp_path_factory.mktemp("tiny-model")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_bytes(tokenizer_path().with_name(name).read_bytes())
    LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=129280,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=4096,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=1,
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def vllm(model_folder):
    with ScriptedEngine("vllm", vllm_command(model_folder)) as server:
        yield server


@pytest.fixture(scope="session")
def sglang(model_folder):
    with ScriptedEngine("sglang", sglang_command(model_folder)) as server:
        yield server


@pytest.fixture(scope="session", params=["vllm", "sglang"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def llama_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "tiny.gguf"
    write_model(path)
    return path
