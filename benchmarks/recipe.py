"""deepseek-recipe, DeepSeek's Rust library: the peer that every ratio is taken against."""

import json
from functools import cache

import deepseek_recipe as recipe
from support import messages_tools, tokenizer_path

MODEL = "DeepSeek-V4-Pro"
MODELS = {"v4.1": "DeepSeek-V4.1-Flash"}
REQUESTS = {
    "Chat": recipe.ChatCompletionRequest,
    "Messages": recipe.MessagesRequest,
    "Responses": recipe.ResponsesRequest,
}
EVENT_NAMES = {
    "Messages": recipe.MessagesResponse.sse_event_name,
    "Responses": recipe.ResponsesResponse.sse_event_name,
}


def convert(body):
    return recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions())


@cache
def tokenizer():
    return recipe.Tokenizer.from_file(str(tokenizer_path()))


def processor(tools, thinking_mode="thinking", dialect="v4", reads_ids=False):
    model = MODELS.get(dialect, MODEL)
    request = convert(
        {
            "model": model,
            "messages": [{"role": "user", "content": "Go on."}],
            "tools": tools,
            "thinking": {"type": "enabled" if thinking_mode == "thinking" else "disabled"},
            "stream": True,
        }
    )
    generator = recipe.ChatCompletionRequest.chunk_generator(request, "chatcmpl-bench", model)
    made = recipe.StreamProcessor(
        generator, request.parsing_options, tokenizer() if reads_ids else None
    )
    made.push(recipe.InferenceChunk.ready())
    return made


def finish(stream, reason="stop"):
    reasons = recipe.InferenceFinishReason
    ending = recipe.InferenceChunk.finish(reasons.Stop if reason == "stop" else reasons.Length)
    return stream.push(ending) + stream.finish()


def push_text(stream, tokens):
    push, text = stream.push, recipe.InferenceChunk.text
    for token in tokens:
        push(text(token))
    return finish(stream)


def push_ids(stream, ids):
    push, tokens = stream.push, recipe.InferenceChunk.tokens
    for token_id in ids:
        push(tokens([token_id]))
    return finish(stream)


def request_body(protocol, tools):
    """A request for a stream that begins with reasoning, which both sides take."""
    question = [{"role": "user", "content": "Go on."}]
    thinking = {"thinking": {"type": "adaptive" if protocol == "Messages" else "enabled"}}
    own = {
        "Chat": {"messages": question, "tools": tools, **thinking},
        "Messages": {
            "messages": question,
            "tools": messages_tools(tools),
            "max_tokens": 32_000,
            **thinking,
        },
        "Responses": {
            "input": question,
            "tools": [{"type": "function", **each["function"]} for each in tools],
        },
    }
    return {**own[protocol], "model": MODEL, "stream": True}


def protocol_processor(protocol, tools, reads_ids=False):
    request = REQUESTS[protocol]
    converted = request(request_body(protocol, tools)).convert(recipe.ConversionOptions())
    generator = request.chunk_generator(converted, "bench", MODEL)
    made = recipe.StreamProcessor(
        generator, converted.parsing_options, tokenizer() if reads_ids else None
    )
    made.push(recipe.InferenceChunk.ready())
    return made


def write_sse(protocol, stream, pieces, send):
    """Push texts, or lists of ids, and `send` the bytes of each event."""
    push, name = stream.push, EVENT_NAMES.get(protocol)
    wrap = (
        recipe.InferenceChunk.text if isinstance(pieces[0], str) else recipe.InferenceChunk.tokens
    )
    if name is None:
        for piece in pieces:
            for chunk in push(wrap(piece)):
                send(f"data: {chunk.to_json()}\n\n".encode())
    else:
        for piece in pieces:
            for event in push(wrap(piece)):
                send(f"event: {name(event)}\ndata: {event.to_json()}\n\n".encode())
    for last in finish(stream):
        head = f"event: {name(last)}\n" if name else ""
        send(f"{head}data: {last.to_json()}\n\n".encode())


def encode(body):
    conversation = convert({**body, "reasoning_effort": "low"}).conversation
    return recipe.DeepseekV4Encoding().render_conversation(conversation).prompt


def message(stream, tokens, reason="stop"):
    """What a client makes of the chunks."""
    chunks = [chunk for token in tokens for chunk in stream.push(recipe.InferenceChunk.text(token))]
    result = {"reasoning_content": "", "content": "", "tool_calls": []}
    for chunk in chunks + finish(stream, reason):
        delta = json.loads(chunk.to_json())["choices"][0]["delta"]
        for key in ("reasoning_content", "content"):
            result[key] += delta.get(key) or ""
        for call in delta.get("tool_calls") or []:
            if call.get("id"):
                result["tool_calls"].append({"name": call["function"]["name"], "arguments": ""})
            result["tool_calls"][-1]["arguments"] += call["function"].get("arguments") or ""
    return result
