"""Whole conversations as items: their prompt is that of Chat Completions, and only grows."""

import json

from conversations import conversations
from hypothesis import given, settings
from hypothesis import strategies as st
from responses_support import FUNCTIONS
from strategies import dialects, good_turns, prose
from support import EOS, TOOLS, block, invoke, parameter

from dsv4_stream.chat import ChatRequest
from dsv4_stream.responses import ResponsesRequest

fewer = settings(max_examples=settings.default.max_examples // 3)
NAMED = {"type": "function", "name": "shell"}


def as_items(message):
    content = message["content"]
    if not isinstance(content, str):
        content = [{**part, "type": "input_text"} for part in content]
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    items = [{"role": message["role"], "content": content}]
    if reasoning := message.get("reasoning_content"):
        parts = [{"type": "reasoning_text", "text": reasoning}]
        items.insert(0, {"type": "reasoning", "content": parts})
    for call in message.get("tool_calls", []):
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


@fewer
@given(
    conversations(),
    st.none() | st.integers(0, 9),
    dialects,
    st.sampled_from([None, "none", "low", "max"]),
    st.sampled_from([None, "auto", "none", "required", NAMED]),
)
def test_both_protocols_give_one_prompt(messages, aside, dialect, effort, choice):
    if aside is not None:
        messages.insert(aside, {"role": "developer", "content": "Be brief."})
    chat = {"messages": messages, "reasoning_effort": effort}
    items = [item for message in messages for item in as_items(message)]
    body = {"input": items, "reasoning": {"effort": effort}}
    if choice:
        nested = {"type": "function", "function": NAMED} if choice is NAMED else choice
        chat |= {"tools": TOOLS, "tool_choice": nested}
        body |= {"tools": FUNCTIONS, "tool_choice": choice}
    ours = ResponsesRequest.parse(body, dialect)
    assert ours.segments == ChatRequest.parse(chat, dialect).segments


def assert_extends(sampled, body, dialect="v4", **options):
    """Send the finished items of a stream back, as Codex does."""
    question = {"role": "user", "content": "Go."}
    first = ResponsesRequest.parse({**body, "input": [question]}, dialect)
    parser = first.parser(tools=None, strict=True)
    stream = first.writer(**options).chunks(parser.feed(sampled) + parser.finish("stop"))
    items = [event["item"] for event in stream if event["type"] == "response.output_item.done"]
    results = [
        {"type": item["type"] + "_output", "call_id": item["call_id"], "output": "ok"}
        for item in items
        if "call_id" in item
    ]
    history = [question, *items, *(results or [question])]
    second = ResponsesRequest.parse(json.dumps({**body, "input": history}), dialect)
    assert second.prompt.startswith(first.prompt + sampled)


@fewer
@given(st.data(), st.sampled_from(["v4", "v4-0731", "v4.1"]), st.booleans(), st.booleans())
def test_items_sent_back_extend_what_was_sampled(data, dialect, as_summary, whole_calls):
    mode, _, sampled = data.draw(good_turns(dialect).filter(lambda turn: turn[2] != EOS))
    body = {"tools": FUNCTIONS, "reasoning": {"effort": "none" if mode == "chat" else None}}
    assert_extends(sampled, body, dialect, as_summary=as_summary, whole_calls=whole_calls)


@fewer
@given(prose)
def test_so_do_free_form_input_and_the_spelling_of_json(text):
    calls = block(
        invoke("ns__edit", parameter("input", text)),
        invoke("shell", parameter("timeout", "[1,2.50]", "false")),
    )
    group = {"type": "namespace", "name": "ns", "tools": [{"type": "custom", "name": "edit"}]}
    assert_extends(f"Hm.</think>{calls}{EOS}", {"tools": [*FUNCTIONS, group]})
