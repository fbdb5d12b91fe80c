"""The plugin is loaded by every SGLang beside it, so it must leave other parsers alone."""

from types import SimpleNamespace

import pytest
from replies import QUESTION
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins import load_plugins

from dsv4_stream.integrations.sglang import hooks


@pytest.fixture(autouse=True)
def _plugins():
    load_plugins()


@pytest.mark.parametrize(
    ("reasoning_parser", "tool_call_parser", "keeps_eos"),
    [
        ("dsv4_stream", "dsv4_stream", True),
        ("dsv4_stream", None, False),
        ("qwen3", "dsv4_stream", False),
        ("qwen3", "qwen", False),
    ],
)
def test_eos_is_kept_only_for_both_halves(
    monkeypatch, reasoning_parser, tool_call_parser, keeps_eos
):
    serving = SimpleNamespace(reasoning_parser=reasoning_parser, tool_call_parser=tool_call_parser)
    monkeypatch.setattr(hooks, "get_serving", lambda: serving)
    request = ChatCompletionRequest(messages=QUESTION, separate_reasoning=False)
    assert request.to_sampling_params([], {})["no_stop_trim"] == keeps_eos
    assert request.separate_reasoning == keeps_eos


@pytest.mark.parametrize("name", ["dsv4_stream", "qwen3"])
def test_a_reasoning_parser_works_with_no_server(name):
    request = ChatCompletionRequest(messages=QUESTION)
    parser = ReasoningParser(name, force_reasoning=True, request=request)
    assert parser.parse_non_stream("Hm.</think>Hi.") == ("Hm.", "Hi.")
    assert not request.to_sampling_params([], {})["no_stop_trim"]


@pytest.mark.parametrize(("value", "default"), [("0", "explicit_thinking"), ("1", "thinking")])
def test_the_default_mode_is_that_of_sglangs_prompt(monkeypatch, value, default):
    monkeypatch.setenv("SGLANG_DEFAULT_THINKING", value)
    assert ReasoningParser("dsv4_stream").detector.reasoning_default == default
