"""Properties of whole conversations: Chat Completions as an oracle, and replies sent back."""

import json

from conversations import conversations
from hypothesis import given, settings
from hypothesis import strategies as st
from messages_support import MESSAGES_TOOLS, read_with_sdk
from strategies import dialects, good_turns
from support import TOOLS, fault_kinds

from dsv4_stream.chat import ChatRequest
from dsv4_stream.messages import MessagesRequest

fewer = settings(max_examples=settings.default.max_examples // 3)  # these are slow to draw
CHOICES = [
    ("auto", {"type": "auto"}),
    ("none", {"type": "none"}),
    ("required", {"type": "any"}),
    ({"type": "function", "function": {"name": "shell"}}, {"type": "tool", "name": "shell"}),
]


def as_messages(chat):
    """The same conversation, with a round's results in one turn as Messages has them."""
    body = {"messages": []}
    turns = body["messages"]
    for message, before in zip(chat, [{"role": None}, *chat], strict=False):
        if message["role"] == "system" and before["role"] is None:
            body["system"] = message["content"]
        elif message["role"] == "assistant":
            thought = {"type": "thinking", "thinking": message["reasoning_content"]}
            blocks = [thought, {"type": "text", "text": message["content"]}]
            for call in message.get("tool_calls", []):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                use = {"id": call["id"], "name": name, "input": json.loads(arguments)}
                blocks.append({"type": "tool_use", **use})
            turns.append({"role": "assistant", "content": blocks})
        elif message["role"] == "tool":
            if before["role"] != "tool":
                turns.append({"role": "user", "content": []})
            result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
            turns[-1]["content"].append({"type": "tool_result", **result})
        else:
            turns.append(message)
    return body


@fewer
@given(
    conversations(),
    st.none() | st.integers(1, 9),
    dialects,
    st.sampled_from(["enabled", "disabled"]),
    st.sampled_from([None, "low", "max"]),
    st.sampled_from([None, *CHOICES]),
)
def test_the_prompt_is_that_of_chat_completions(messages, aside, dialect, switch, effort, choice):
    if aside:
        messages.insert(aside, {"role": "system", "content": "Be brief."})
    thinking = {"type": switch}
    chat = {"messages": messages, "thinking": thinking, "reasoning_effort": effort}
    body = {**as_messages(messages), "thinking": thinking, "output_config": {"effort": effort}}
    if choice:
        chat |= {"tools": TOOLS, "tool_choice": choice[0]}
        body |= {"tools": MESSAGES_TOOLS, "tool_choice": choice[1]}
    assert (
        MessagesRequest.parse(body, dialect).segments == ChatRequest.parse(chat, dialect).segments
    )


@fewer
@given(st.data(), st.sampled_from(["v4", "v4-0731", "v4.1"]), st.booleans())
def test_a_reply_sent_back_extends_what_was_sampled(data, dialect, is_streamed):
    mode, _, sampled = data.draw(good_turns(dialect))
    messages = [{"role": "user", "content": "Go."}]
    thinking = {"type": "adaptive" if mode == "thinking" else "disabled"}
    body = {"messages": messages, "tools": MESSAGES_TOOLS, "thinking": thinking}
    first = MessagesRequest.parse(body, dialect)
    parser, writer = first.parser(tools=None), first.writer()
    events = parser.feed(sampled) + parser.finish("stop")
    assert not fault_kinds(events)
    reply = read_with_sdk(writer.sse(events)) if is_streamed else writer.message(events)
    ids = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": each, "content": "ok"} for each in ids]
    messages += [reply, {"role": "user", "content": results or "And?"}]
    second = MessagesRequest.parse(json.dumps(body), dialect)
    assert second.prompt.startswith(first.prompt + sampled)
