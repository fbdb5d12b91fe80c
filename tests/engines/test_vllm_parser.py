"""The plugin inside vLLM's own `DelegatingParser`, fed by vLLM's own detokenizer."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from replies import QUESTION, accumulate, decoded, message, without_finish
from support import (
    EOS,
    TOOLS,
    block,
    case_id,
    dsml,
    invoke,
    is_expected,
    outcome,
    parameter,
    run,
    served,
    vectors,
)
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.parser_manager import ParserManager
from vllm.plugins import load_general_plugins
from vllm.tokenizers import get_tokenizer
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

from dsv4_stream import encode_messages

FAULTS = [served(case) for case in vectors("faults")]
LS = block(invoke("shell", parameter("command", "ls")))
LS_CALL = {"name": "shell", "arguments": {"command": "ls"}}


@pytest.fixture(scope="module")
def tokenizer(model_folder):
    load_general_plugins()
    return get_tokenizer(str(model_folder), tokenizer_mode="deepseek_v4")


class Exchange:
    """One request, taken through the steps of vLLM's server."""

    def __init__(self, tokenizer, mode="thinking", request=None, tool_parser="dsv4_stream"):
        self.tokenizer = tokenizer
        self.request = chat_request() if request is None else request
        self.prompt_ids = self.ids(encode_messages(QUESTION, mode))
        self.parser_class = ParserManager.get_parser(tool_parser, "dsv4_stream", True)
        self.new_parser().adjust_request(self.request)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def new_parser(self, **options):
        parser = self.parser_class(self.tokenizer, self.request.tools, **options)
        assert isinstance(parser, DelegatingParser)
        return parser

    def steps(self, text, size):
        """The engine's outputs: text, ids, and whether it is the last."""
        ids = self.ids(text)
        sampling = self.request.to_sampling_params(len(ids), {})
        engine_request = SimpleNamespace(
            request_id="test",
            sampling_params=sampling,
            prompt_token_ids=self.prompt_ids,
            prompt_embeds=None,
        )
        detokenizer = IncrementalDetokenizer.from_new_request(self.tokenizer, engine_request)
        for start in range(0, len(ids), size):
            is_last = start + size >= len(ids)
            detokenizer.update(ids[start : start + size], is_last and text.endswith(EOS))
            delta_text = detokenizer.get_next_output_text(is_last, delta=True)
            yield delta_text, ids[start : start + size], is_last

    def deltas(self, text, size=1):
        parser = self.new_parser()
        deltas = [
            parser.parse_delta(piece, ids, self.request, self.prompt_ids, finished=is_last)
            for piece, ids, is_last in self.steps(text, size)
        ]
        return [delta.model_dump(exclude_unset=True) for delta in deltas if delta]

    def streamed(self, text, size=1):
        return decoded(accumulate(self.deltas(text, size)))

    def whole(self, text):
        parser = self.new_parser()
        parser.set_prompt_token_ids(self.prompt_ids)
        output = "".join(piece for piece, _, _ in self.steps(text, 1))
        reasoning, content, calls = parser.parse(output, self.request, enable_auto_tools=True)
        calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in calls or []]
        return message(reasoning or "", content or "", calls)


def chat_request(tools=TOOLS, **options):
    request = ChatCompletionRequest(model="m", messages=QUESTION, tools=tools, **options)
    if tools is None:
        request.tool_choice = "auto"  # vLLM would make it "none", and hide the calls
    return request


def exchange_for(case, tokenizer, **options):
    return Exchange(tokenizer, case["thinking_mode"], chat_request(case["tools"], **options))


def sampled(case):
    """What the engine samples: EOS comes last exactly when the model stops."""
    return case["text"].removesuffix(EOS) + (EOS if case["finish"] == "stop" else "")


@pytest.mark.parametrize("case", FAULTS, ids=case_id)
@pytest.mark.parametrize("options", [{}, {"stop": ["never written"]}], ids=["plain", "stops"])
def test_fault_vector_streamed(case, options, tokenizer):
    exchange = exchange_for(case, tokenizer, **options)
    for tokens_per_step in (1, 3, 10_000):
        assert is_expected(exchange.streamed(sampled(case), tokens_per_step), case)


@pytest.mark.parametrize("case", FAULTS, ids=case_id)
def test_fault_vector_whole(case, tokenizer):
    assert is_expected(exchange_for(case, tokenizer).whole(sampled(case)), case)


@pytest.mark.parametrize("case", FAULTS, ids=case_id)
def test_a_whole_reply_with_stops_counts_as_cut(case, tokenizer):
    text, tools = case["text"].removesuffix(EOS), case["tools"] or []
    as_cut = outcome(run(text, case["thinking_mode"], "length", tools=tools))
    exchange = exchange_for(case, tokenizer, stop=["never written"])
    assert exchange.whole(sampled(case)) == without_finish(as_cut)


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setenv("DSV4_STREAM_LIVE_ARGUMENTS", "1")


def cuts_of_a_call(exchange):
    ids = exchange.ids(block(invoke("shell", parameter("command", "rm -r a/{b}"))))
    return [exchange.tokenizer.decode(ids[:length]) for length in range(1, len(ids) + 1)]


def test_a_call_is_sent_only_once_it_has_ended(tokenizer):
    exchange = Exchange(tokenizer, "chat")
    for text in cuts_of_a_call(exchange):
        has_ended = dsml("</§invoke>") in text
        assert bool(exchange.streamed(text)["tool_calls"]) == has_ended
        assert bool(exchange.whole(text)["tool_calls"]) == has_ended


def test_empty_chunks_keep_the_stream_alive_while_a_call_is_held(tokenizer):
    text = block(invoke("shell", parameter("command", "echo" + " word" * 160))) + EOS
    deltas = Exchange(tokenizer, "chat").deltas(text)
    assert deltas[:10] == [{}] * 10


@pytest.mark.usefixtures("live")
def test_a_live_call_that_is_cut_never_looks_complete(tokenizer):
    exchange = Exchange(tokenizer, "chat")
    seen = set()
    for text in cuts_of_a_call(exchange):
        for call in accumulate(exchange.deltas(text))["tool_calls"]:
            seen.add(call["arguments"])
            assert call["arguments"].endswith('"}') == (dsml("</§invoke>") in text)
    assert {"{", '{"command": "rm', '{"command": "rm -r a/{b}"}'} <= seen


@pytest.mark.usefixtures("live")
def test_eos_in_a_live_value_is_not_sent(tokenizer):
    text = LS[: LS.index(">ls") + 3] + EOS
    [call] = accumulate(Exchange(tokenizer, "chat").deltas(text))["tool_calls"]
    assert call == {"name": "shell", "arguments": '{"command": "ls'}


@pytest.mark.usefixtures("live")
def test_streamed_arguments_are_spelt_like_whole_ones(tokenizer):
    values = parameter("command", 'echo "北京"\n\\'), parameter("timeout", "5", "false")
    text = block(invoke("shell", *values), invoke("finish")) + EOS
    calls = accumulate(Exchange(tokenizer, "chat").deltas(text))["tool_calls"]
    expected = [r'{"command": "echo \"北京\"\n\\", "timeout": 5}', "{}"]
    assert [call["arguments"] for call in calls] == expected


@pytest.mark.parametrize(
    "text",
    [
        "Look." + LS.replace("｜DSML｜", ""),
        "Look." + LS.replace("shell", "undeclared"),
        "A stray </|DSML|invoke> closer, and" + LS,
        "Look." + LS + "</think>",
        "Look." + LS + "\nOr not.</think>No.",
    ],
)
@pytest.mark.parametrize("ending", [EOS, ""])
def test_reasoning_is_settled_with_the_tools_of_the_request(text, ending, tokenizer):
    events = run(text, "thinking", "stop" if ending else "length", tools=TOOLS)
    exchange = Exchange(tokenizer)
    assert exchange.streamed(text + ending) == without_finish(outcome(events))
    assert exchange.whole(text + ending) == without_finish(outcome(events))


def test_reasoning_is_not_repeated_when_the_request_has_no_tools(tokenizer):
    exchange = Exchange(tokenizer, request=chat_request(None))
    assert exchange.streamed("A </|DSML|invoke> b <" + EOS) == message("A </|DSML|invoke> b <")


def test_a_second_think_tag_opens_reasoning_only_in_a_stream(tokenizer):
    exchange, text = Exchange(tokenizer), "One.</think><think>Two.</think>Three." + EOS
    assert exchange.whole(text) == message("One.", "<think>Two.</think>Three.")
    assert exchange.streamed(text) == message("One.Two.", "Three.")


@pytest.mark.parametrize("text", ["Look.</think>" + LS + " So.", "Look." + LS])
def test_tool_choice_none_gives_all_the_text_and_no_call(text, tokenizer):
    exchange = Exchange(tokenizer, request=chat_request(tool_choice="none"))
    expected = message(*text.split("</think>"))
    assert exchange.streamed(text + EOS) == exchange.whole(text + EOS) == expected


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "shell"}}]
)
def test_a_forced_call_is_constrained_and_read_as_dsml(choice, tokenizer):
    exchange = Exchange(tokenizer, "chat", chat_request(tool_choice=choice))
    assert "DSML" in exchange.request.structured_outputs.structural_tag
    assert exchange.streamed(LS + EOS) == exchange.whole(LS + EOS) == message(calls=[LS_CALL])


def test_tools_of_the_responses_api_vouch_for_a_call(tokenizer):
    tools = [{"type": "function", **tool["function"]} for tool in TOOLS]
    exchange = Exchange(tokenizer, request=ResponsesRequest(input="Go on.", tools=tools))
    text = "Look." + LS.replace("｜DSML｜", "") + EOS
    assert exchange.streamed(text) == exchange.whole(text) == message("Look.", calls=[LS_CALL])


def test_the_reasoning_parser_works_alone(tokenizer):
    exchange = Exchange(tokenizer, request=chat_request(None), tool_parser=None)
    text = "Easy.</think>It is 4." + EOS
    assert exchange.streamed(text) == exchange.whole(text) == message("Easy.", "It is 4.")


@pytest.mark.parametrize(
    ("options", "thinks"),
    [
        ({}, True),
        ({"thinking": False}, False),
        ({"enable_thinking": False}, False),
        ({"thinking": False, "enable_thinking": True}, True),
        ({"reasoning_effort": "none"}, False),
    ],
)
def test_without_prompt_ids_the_mode_follows_the_template(options, thinks, tokenizer):
    assert tokenizer.apply_chat_template(QUESTION, tokenize=False, **options).endswith(
        "<think>" if thinks else "</think>"
    )
    exchange = Exchange(tokenizer)
    parser = exchange.new_parser(chat_template_kwargs=options)
    delta = parser.parse_delta("Hm", exchange.ids("Hm"), exchange.request, finished=True)
    assert (delta.reasoning, delta.content) == (("Hm", None) if thinks else (None, "Hm"))


def test_ids_tell_where_a_grammar_starts_and_what_reasoning_cost(tokenizer):
    exchange = Exchange(tokenizer)
    half = exchange.new_parser().reasoning_parser
    earlier = [*QUESTION, {"role": "assistant", "content": "Done."}, *QUESTION]
    assert not half.is_reasoning_end(exchange.ids(encode_messages(earlier, "thinking")))
    assert half.is_reasoning_end(exchange.ids(encode_messages(earlier, "chat")))
    ids = exchange.ids("One two</think>three")
    ends = [half.is_reasoning_end_streaming(ids, [token_id]) for token_id in ids]
    assert ends == [False, False, True, False]
    assert half.extract_content_ids(ids) == ids[3:]
    assert (half.count_reasoning_tokens(ids[:2]), half.count_reasoning_tokens(ids)) == (2, 3)
    half.set_prompt_token_ids(exchange.ids(encode_messages(QUESTION, "chat")))
    assert half.count_reasoning_tokens(ids[:2]) == 0


def test_another_models_tokenizer_is_refused_at_startup(tokenizer):
    foreign = SimpleNamespace(get_vocab=lambda: {"<s>": 0})
    with pytest.raises(TypeError, match="no token <think>"):
        ParserManager.get_parser("dsv4_stream", "dsv4_stream", True, tokenizer=foreign)


def test_importing_the_library_imports_no_engine():
    plugins = "dsv4_stream.integrations.vllm, dsv4_stream.integrations.sglang"
    script = f"import sys, {plugins}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-I", "-c", script], text=True).split()
    assert "dsv4_stream" in modules
    assert not {"sglang", "torch", "transformers", "vllm"} & set(modules)
