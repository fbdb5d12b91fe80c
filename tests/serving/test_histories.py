"""Properties of whole conversations: deepseek-recipe as an oracle, and replies sent back."""

import json

import deepseek_recipe as recipe
from conversations import conversations
from hypothesis import given
from hypothesis import strategies as st
from servers import accumulate
from strategies import any_turns, dialects, endings
from support import TOOLS, dsml

from dsv4_stream.chat import ChatRequest

ENCODINGS = {
    "v4-0731": ("DeepSeek-V4-Pro", recipe.DeepseekV4Encoding),
    "v4.1": ("DeepSeek-V4.1-Flash", recipe.DeepseekV41Encoding),
}
BARE_TOOL = {"type": "function", "function": {"name": "bare"}}


@given(
    conversations(),
    st.sampled_from(list(ENCODINGS)),
    st.sampled_from([None, TOOLS, [BARE_TOOL, TOOLS[0]]]),
    st.sampled_from([None, "none", "low", "high", "max"]),
    st.sampled_from(
        ["auto", "none", "required", {"type": "function", "function": {"name": "shell"}}]
    ),
)
def test_the_prompt_is_that_of_deepseek_recipe(messages, dialect, tools, effort, choice):
    model, encoding = ENCODINGS[dialect]
    body = {"model": model, "messages": messages, "tools": tools, "reasoning_effort": effort}
    if tools and (effort == "none" or choice == "none"):  # recipe forces no call while thinking
        body["tool_choice"] = choice
    if dialect == "v4.1" and messages[-1]["role"] == "tool" and not (tools and choice != "none"):
        body["messages"] = [*messages, {"role": "user", "content": "And?"}]
    converted = recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions())
    theirs = encoding().render_conversation(converted.conversation).prompt
    ours = ChatRequest.parse(body, dialect).prompt
    if isinstance(body.get("tool_choice"), dict):
        ours = ours[: ours.rindex("<")]
    assert ours.replace(dsml('">\n\n</§invoke>'), dsml('">\n</§invoke>')) == theirs


@given(any_turns, dialects, endings, st.booleans())
def test_any_reply_is_accepted_as_history(turn, dialect, ending, is_live):
    mode, text = turn
    body = {"tools": TOOLS, "reasoning_effort": "none" if mode == "chat" else None}
    messages = [{"role": "user", "content": "Go."}]
    first = ChatRequest.parse({**body, "messages": messages}, dialect)
    parser = first.parser()
    events = parser.feed(text) + parser.finish(ending)
    reply = accumulate(first.writer(whole_calls=not is_live).chunks(events))
    calls = [{"id": str(i), "function": call} for i, call in enumerate(reply["tool_calls"])]
    messages.append({**reply, "role": "assistant", "tool_calls": calls})
    messages += [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    second = ChatRequest.parse(json.dumps({**body, "messages": messages}), dialect)
    assert second.prompt.startswith(first.prompt)
    assert reply["content"] in second.prompt
