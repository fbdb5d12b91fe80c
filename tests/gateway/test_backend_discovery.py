"""What the gateway finds out about its backend by itself, and the backends that it refuses."""

import asyncio
import json
import subprocess
import sys

import openai
import pytest
from servers import QUESTION, Backend, ask, both_ways, count_tokens, gateway, send
from support import TOOLS, tokenizer_path

from dsv4_stream.servers.gateway.backends.catalog import ModelList
from dsv4_stream.servers.gateway.backends.discovery import OperatorSettings, discover
from dsv4_stream.servers.gateway.backends.weights import clue_in_name


@pytest.mark.parametrize(
    ("name", "dialects"),
    [
        ("deepseek-ai/DeepSeek-V4-Pro", "v4 v4-0731"),
        ("DeepSeek-V4-Flash-0731-Q4_K_M.gguf", "v4-0731"),
        ("deepseek-v4-pro-0813", "v4-0731"),
        ("deepseek-v4-0424", "v4"),
        ("DeepSeek-V4.1-Flash-1017", "v4.1"),
        ("deepseek_v41", "v4.1"),
        ("accounts/a/models/deepseek-v4p1-flash", "v4.1"),
        ("/v4/DeepSeek-V3.2-Exp", "v3.2"),
        ("/hub/DeepSeek-V4-Pro/snapshots/a0812f", "v4 v4-0731"),
        ("DeepSeek-V4-120B", "v4 v4-0731"),
        ("DeepSeek-V4-1M", "v4 v4-0731"),
        ("DeepSeek-V4-1T-A37B", "v4 v4-0731"),
        ("DeepSeek-V4-Flash-20260731", "v4-0731"),
        ("deepseek-v4p2", ""),
        ("tiny.gguf", ""),
    ],
)
def test_the_dialects_that_a_name_suggests(name, dialects):
    assert clue_in_name(name) == tuple(dialects.split())


def discovered(*models, single=(), info=None, only=None):
    """The dialect's name, or the error's code."""

    async def ask_backend(path, body):
        if path == "model_info":
            return info or {}
        return {"tokens": [1] * (1 if body["prompt"] in single else 5)}

    found = asyncio.run(
        discover(ModelList(models), OperatorSettings(only, None, None, None, 0), ask_backend)
    )
    return getattr(found, "code", None) or found.dialect.name


def test_the_weights_count_for_more_than_their_name(tmp_path):
    alias = {"id": "deepseek-v4", "owned_by": "vllm"}
    assert discovered(alias) == "v4"
    assert discovered(alias, single=["<｜System｜>", "<｜latest_reminder｜>"]) == "v4.1"
    assert discovered({**alias, "root": "a/DeepSeek-V4-Flash-0731"}) == "v4-0731"
    assert (
        discovered({**alias, "owned_by": "sglang"}, info={"model_type": "deepseek_v41"}) == "v4.1"
    )
    (tmp_path / "config.json").write_text('{"model_type": "deepseek_v4"}')
    (tmp_path / "encoding").mkdir()
    (tmp_path / "encoding" / "encoding_dsv4.py").write_text("REASONING_EFFORT_PROMPTS = {}")
    assert discovered({"id": "main", "root": str(tmp_path)}) == "v4-0731"


def test_several_models_must_agree():
    old, new, other = {"id": "deepseek-v4"}, {"id": "deepseek-v4.1"}, {"id": "other"}
    assert discovered(new, other) == discovered(old, new, only=new["id"]) == "v4.1"
    assert discovered(new, {**old, "parent": new["id"]}) == "v4.1"
    assert discovered(old, new) == "unknown_dialect"


@pytest.mark.parametrize("owner", ["ds4.c", "library"])
def test_a_backend_that_is_known_to_wrap_prompts_is_refused(owner):
    assert discovered({"id": "deepseek-v4", "owned_by": owner}) == "backend_changed_prompt"


def test_nothing_is_served_until_the_dialect_is_known():
    with Backend(root="main") as backend, gateway("--backend", backend.url) as served:
        for _, response in (send(served, QUESTION), send(served, None, "/ready", "GET")):
            assert response.status == 503
            assert "--dialect" in json.load(response)["error"]["message"]
        assert backend.requests == []
        backend.models[0]["root"] = "DeepSeek-V4.1-Flash"
        assert send(served, None, "/ready", "GET")[1].status == 200
        ask(served, tools=TOOLS)
        sent = backend.requests[0].body
        assert ("<｜DSML｜ calls>" in sent["prompt"], sent["top_p"]) == (True, 1)


def test_the_operators_dialect_stands_with_a_warning():
    with (
        Backend(root="DeepSeek-V4.1-Flash") as backend,
        gateway("--backend", backend.url, "--dialect", "v4") as served,
    ):
        ask(served, tools=TOOLS)
        assert "<｜DSML｜tool_calls>" in backend.requests[0].body["prompt"]
        assert "seems to need --dialect v4.1" in served.log()


def test_the_tokenizer_in_the_models_folder_is_used_unasked(tmp_path):
    (tmp_path / "tokenizer.json").symlink_to(tokenizer_path())
    with Backend(root="served", owned_by="sglang") as backend:
        info = {"model_path": str(tmp_path), "model_type": "deepseek_v4"}
        backend.routes["/model_info"] = lambda _: info
        with gateway("--backend", backend.url) as served:
            ask(served)
    assert backend.requests[0].body["prompt"][:2] == [0, 128803]


def test_no_ids_go_unasked_to_an_engine_that_takes_only_text(tmp_path):
    (tmp_path / "tokenizer.json").symlink_to(tokenizer_path())
    given = OperatorSettings(None, None, "v4", None, 0)
    for model in (
        {"id": str(tmp_path)},
        {"id": "a", "root": str(tmp_path), "owned_by": "lmdeploy"},
    ):
        assert asyncio.run(discover(ModelList([model]), given, None)).tokenizer is None


def test_with_a_model_only_that_one_is_listed():
    with Backend() as backend:
        backend.models.append({"id": "private"})
        with gateway("--backend", backend.url, "--model", "served") as served:
            assert [model.id for model in served.client.models.list()] == ["served"]


def test_a_second_backend_is_an_error(backend):
    command = [sys.executable, "-m", "dsv4_stream", "serve", *["--backend", backend.url] * 2]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "--backend may be given only once" in done.stderr) == (2, True)


@both_ways
@pytest.mark.parametrize("which", ["served", "tokenizing"])
@pytest.mark.parametrize(
    ("count", "cause"),
    [(lambda prompt: count_tokens(prompt) + 4, "chat template"), (lambda _: 0, "cannot read")],
    ids=["wrapped", "unread"],
)
def test_a_backend_that_changes_the_prompt_gives_no_answer(
    request, backend, which, stream, count, cause
):
    backend.count = count
    with pytest.raises(openai.APIError, match=cause) as raised:
        ask(request.getfixturevalue(which), stream)
    assert raised.value.code == "backend_changed_prompt"
