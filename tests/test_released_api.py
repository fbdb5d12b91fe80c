"""What programs written against a release rely on. A change here needs a line in the changelog."""

import copy
import importlib
import inspect
import pickle
import subprocess
import sys

import pytest
from servers import gateway, send

import dsv4_stream
from dsv4_stream import FaultKind, State, encoding_dsv4

ENCODE = (
    "messages, thinking_mode, context=None, drop_thinking=True, add_default_bos_token=True, "
    "reasoning_effort=None, *, dialect='v4', tools=None, keep_json_spelling=False"
)
PARSE = "text, thinking_mode, *, dialect='v4', strict=True, tools=None"
REQUEST = {
    "turn": "self, tokenizer, **options",
    "parse": "body, dialect='v4'",
    "parser": "self, **options",
    "writer": "self, **options",
}
WRITER = {
    **dict.fromkeys(["sse", "chunks", "completion"], "self, events"),
    "keep_alive": "self",
    "error": "self, status, code, message",
}


def methods(owner, signatures):
    return {f"{owner}.{name}": signature for name, signature in signatures.items()}


# Each name under the public module that offers it.
SIGNATURES = {
    "": {
        "FormatError": "kind, offset, excerpt",
        "PromptError": "place, problem",
        "Segment": "text, is_control",
        "Vocabulary": "tokens, control_ids",
        "Vocabulary.from_file": "path",
        "Vocabulary.decode": "self, ids",
        "Span": "kind, start, end, index",
        "Limits": "tag=1024, depth=128, turn=None",
        "collect": "events, dialect='v4'",
        "parse_message_from_completion_text": PARSE,
        "StreamParser": "thinking_mode, *, dialect='v4', tools=None, strict=False, stop=(), "
        "vocabulary=None, limits=dsv4_stream.Limits(), max_calls=None, allowed_tools=None, "
        "record_spans=False, stream_json=False",
        "StreamParser.after": "prompt, **options",
        "StreamParser.feed": "self, text",
        "StreamParser.feed_bytes": "self, data",
        "StreamParser.feed_ids": "self, ids",
        "StreamParser.finish": "self, reason=None",
        "StreamParser.fork": "self",
        "StreamParser.spans": "self",
        "StreamParser.span_of": "self, fault",
        "StreamParser.end_reasoning": "self",
        "LoopWatch.feed": "self, text",
        "MarkupGuard": "tokenizer, tools, dialect='v4'",
        **methods("MarkupGuard", dict.fromkeys(["allowed_ids", "forced_ids"], "self, parser")),
        "MarkupGuard.fill_bitmask": "self, parser, mask, row=0, draft=()",
        "Vocabulary.from_tokenizer": "tokenizer",
        **dict.fromkeys(["iter_events", "aiter_events"], "parser, chunks, reason=None"),
        "encode_messages": ENCODE,
        "encode_segments": ENCODE,
        "PromptTokenizer": "tokenizer, *, cache_bytes=64 << 20",
        "PromptTokenizer.encode": "self, segments",
        "PromptTokenizer.render": "self, messages, thinking_mode, **options",
        "PromptTokenizer.bridge": "self, prompt_ids, completion_ids, new_messages, thinking_mode, "
        "*, call_ids=(), **options",
        "RenderedPrompt": "ids, message_indices, sampled",
    },
    "serving": {"LoopWatch.feed": "self, text"},
    "chat": {
        "RequestError": "place, problem",
        **methods("ChatRequest", REQUEST),
        "ChunkWriter": "model, *, id=None, created=None, reasoning_key='reasoning_content', "
        "whole_calls=True",
        **methods("ChunkWriter", WRITER),
    },
    "messages": {
        **methods("MessagesRequest", REQUEST),
        "MessageWriter": "model, *, id=None, thinking=False, whole_calls=True",
        **methods("MessageWriter", {**WRITER, "message": "self, events"}),
        "error_body": "status, code, message",
    },
    "responses": {
        **methods("ResponsesRequest", REQUEST),
        "ResponseWriter": "model, *, id=None, created=None, whole_calls=True, as_summary=False",
        **methods("ResponseWriter", {**WRITER, "response": "self, events"}),
    },
    "repair": {
        **dict.fromkeys(["repair_stream", "arepair_stream"], "chunks, tools, *, on_fault=None"),
        "repair_completion": "completion, tools, *, on_fault=None",
        "repair_history": "messages",
        **dict.fromkeys(
            ["http_client", "async_http_client"],
            "*, retries=1, end_loops=True, on_fault=None, **options",
        ),
    },
    "encoding_dsv4": {
        "decode_dsml_to_arguments": "tool_name, tool_args",
        "encode_arguments_to_dsml": "tool_call",
        "encode_messages": ENCODE,
        "find_last_user_index": "messages",
        "merge_tool_messages": "messages",
        "parse_message_from_completion_text": PARSE,
        "parse_tool_calls": "index, text",
        "render_message": "index, messages, thinking_mode, drop_thinking=True, "
        "reasoning_effort=None",
        "render_tools": "tools",
        "sort_tool_results_by_call_order": "messages",
        "to_json": "value",
        "tool_calls_from_openai_format": "tool_calls",
        "tool_calls_to_openai_format": "tool_calls",
        "tools_from_openai_format": "tools",
    },
}
EVENTS = {
    "ReasoningDelta": {"text": "a"},
    "ReasoningEnd": {"offset": 1},
    "ContentDelta": {"text": "a"},
    "ToolCallStart": {"index": 0, "name": "f"},
    "ParameterStart": {"index": 0, "name": "a", "is_string": True},
    "ParameterDelta": {"index": 0, "text": "b"},
    "ParameterEnd": {"index": 0, "name": "a", "json": "1"},
    "ToolCallEnd": {"index": 0, "name": "f", "arguments": "{}"},
    "ToolCallAbort": {"index": 0},
    "Fault": {
        "kind": FaultKind.TRUNCATED,
        "offset": 1,
        "text": "a",
        "effect": "dropped",
        "index": 0,
        "message": "b",
    },
    "Finish": {"reason": "stop", "stop": "a"},
}
FAULT_KINDS = """misspelt-closer runaway-name misspelt-wrapper missing-wrapper marker-variant
marker-stripped mixed-dialect loose-layout attribute-syntax missing-string-attr self-closing-invoke
json-body bad-json-value wrapped-arguments duplicate-param missing-closer unreadable-call
call-in-reasoning unclosed-reasoning think-tags stray-markup text-after-block several-blocks
repetition-loop truncated damaged-tag wrong-tag-word split-tag bare-invoke-closer botched-closer
swallowed-parameter nested-parameters abandoned-value mid-line-invoke foreign-call unvouched-call
surplus-call invented-turn"""
STATES = "prefix thinking content tool_calls invoke parameter eos"
CONSTANTS = """ASSISTANT_SP_TOKEN DS_TASK_SP_TOKENS LATEST_REMINDER_SP_TOKEN REASONING_EFFORT_MAX
TOOLS_TEMPLATE USER_SP_TOKEN VALID_TASKS assistant_msg_template assistant_msg_wo_eos_template
bos_token dsml_token eos_token latest_reminder_msg_template response_format_template
system_msg_template thinking_end_token thinking_start_token thinking_template tool_call_template
tool_calls_block_name tool_calls_template tool_output_template user_msg_template"""
FLAGS = {
    "": "--version demo parse encode serve proxy",
    "parse": "--thinking-mode --mode --dialect --format --tools --finish --strict --jsonl",
    "encode": "--thinking-mode --mode --dialect --reasoning-effort --keep-thinking --no-bos "
    "--request",
    "proxy": "--upstream --retries --host --port --allow-origin --record-faults",
    "serve": "--backend --replay --dialect --host --port --model --tokenizer --profile "
    "--max-tokens --timeout --keep-alive --shutdown-timeout --reasoning-key --live-arguments "
    "--engine --workers --max-streams --thinking-budget --retries --prompt-cache "
    "--allow-origin --record-faults --reasoning-memory",
}
NAMES = [(module, name) for module, names in SIGNATURES.items() for name in names]


def look_up(module, name):
    found = importlib.import_module(f"dsv4_stream.{module}".rstrip("."))
    for step in name.split("."):
        found = getattr(found, step)
    return found


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_a_name_is_exported(module, name):
    assert name.partition(".")[0] in look_up(module, "__all__")
    assert callable(look_up(module, name))


@pytest.mark.skipif(dsv4_stream.COMPILED, reason="the same source, but with no signatures")
@pytest.mark.parametrize(("module", "name"), NAMES)
def test_a_signature_only_grows(module, name):
    released = inspect.signature(eval(f"lambda {SIGNATURES[module][name]}: None")).parameters
    current = inspect.signature(look_up(module, name)).parameters
    for position, old in enumerate(released.values()):
        new = current[old.name]
        assert (new.kind, new.default) == (old.kind, old.default)
        assert old.kind is not old.POSITIONAL_OR_KEYWORD or list(current)[position] == old.name
    assert all(new.default is not new.empty for new in current.values() if new.name not in released)


@pytest.mark.parametrize("name", EVENTS)
def test_an_event_keeps_its_fields_in_order(name):
    kind, fields = getattr(dsv4_stream, name), EVENTS[name]
    event = kind(*fields.values())
    assert isinstance(event, dsv4_stream.Event)
    assert kind.__match_args__[: len(fields)] == tuple(fields)
    assert {field: getattr(event, field) for field in fields} == fields
    assert kind(**fields) == event


def test_an_event_is_made_without_its_later_fields():
    assert dsv4_stream.Fault(FaultKind.TRUNCATED, 1, "a").index is None
    assert dsv4_stream.Finish("stop").stop is None


def test_members_and_constants():
    for enum, values in ((FaultKind, FAULT_KINDS), (State, STATES)):
        assert all(enum[value.upper().replace("-", "_")] == value for value in values.split())
    assert set(CONSTANTS.split()) <= set(encoding_dsv4.__all__) & set(vars(encoding_dsv4))
    parser = dsv4_stream.StreamParser("chat")
    assert (parser.state, parser.reasoning_tokens, parser.answer_tokens) == (State.PREFIX, 0, 0)
    assert (parser.done, parser.in_reasoning, parser.in_markup) == (False, False, False)
    assert {"eos_id", "think_end_id"} <= set(dir(dsv4_stream.Vocabulary))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
    request = look_up("chat", "ChatRequest").parse({**body, "seed": 1})
    assert (request.model, request.stream, request.max_tokens) == ("m", False, 5)
    assert request.sampling == {"seed": 1}
    assert "".join(segment.text for segment in request.segments) == request.prompt


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_request_can_be_handed_to_another_process(duplicate):
    function = {"name": "f", "arguments": "{}"}
    messages = [{"role": "assistant", "tool_calls": [{"function": function}]}, {"role": "tool"}]
    body = {"messages": messages, "tools": [{"function": {"name": "f"}}], "stop": "b"}
    request = look_up("chat", "ChatRequest").parse(body)
    twin = duplicate(request)
    assert twin.segments == request.segments
    assert twin.parser().feed("</think>abc") == request.parser().feed("</think>abc")


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, tmp_path):
    arguments = [sys.executable, "-m", "dsv4_stream", *command.split(), "--help"]
    shown = subprocess.check_output(arguments, cwd=tmp_path, text=True)
    assert set(FLAGS[command].split()) <= set(shown.replace(",", " ").split())


def test_routes(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text('"Hm.</think>Hello."')
    question = {"messages": [{"role": "user", "content": "Hi"}]}
    with gateway("--replay", log) as served:
        for path in ("/health", "/ready", "/metrics"):
            assert send(served, None, path, "GET")[1].status == 200
        for prefix in ("/v1", "/anthropic/v1"):
            for path in ("/messages", "/messages/count_tokens"):
                assert send(served, question, prefix + path)[1].status == 200
        for path in ("/v1/responses", "/responses"):
            assert send(served, {"input": "Hi"}, path)[1].status == 200
        for prefix in ("/v1", "", "/beta"):
            assert send(served, question, f"{prefix}/chat/completions")[1].status == 200
            assert send(served, None, f"{prefix}/models", "GET")[1].status == 200
