"""The neutral request to the Chat Completions body that a host gets. There is no I/O here."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from yarl import URL

from dsv4_stream.format.dialects import RESPONSE_FORMAT_HEAD, V4
from dsv4_stream.format.json_text import to_json
from dsv4_stream.prompt.messages import JSON_MODE, EarlierCall, Image, Message
from dsv4_stream.prompt.tools import spell_tools
from dsv4_stream.serving.requests import history, tools
from dsv4_stream.serving.requests.request import Request
from dsv4_stream.serving.requests.tools import OfferedTool

Json = dict[str, Any]

# Its rules suit every host and model: tools' names are plain words, and a late system message
# joins a user's turn, where a host would move it to the top or leave it unanswered.
HOSTED_DIALECT = V4
_KNOWN_HOSTS = ("deepseek", "openrouter", "together", "fireworks", "deepinfra", "ollama")
_OLLAMA_PORT = 11434


def host_at(url: URL) -> str:
    """One of the hosts whose spellings are known, or `""`."""
    owner = ["", *(url.host or "").split(".")][-2]
    return "ollama" if url.port == _OLLAMA_PORT else owner if owner in _KNOWN_HOSTS else ""


def write_chat_body(request: Request, effort: object, model: str, host: str) -> Json:
    """Only what the client set is written. `effort` is the model's name for the request's."""
    messages, wanted = request.messages, request.response_format
    if host == "deepseek" and wanted not in (None, JSON_MODE):  # it has no `json_schema`
        instruction = f"{RESPONSE_FORMAT_HEAD}{to_json(wanted)}\nReply in JSON."
        messages, wanted = [Message("system", instruction), *messages], JSON_MODE
    reasoning_key = "reasoning" if host == "ollama" else "reasoning_content"
    messages = _results_first(history.arrange(messages, HOSTED_DIALECT))
    written = [_message(each, reasoning_key) for each in messages]
    # An agent's broken answer starts afresh, since a host may not continue one that has tools.
    if request.prefill and not (request.resumes_answer and request.tools):
        written.append({**_message(request.prefill, reasoning_key), "prefix": True})
    body = {
        "model": model,
        "messages": written,
        **_tool_fields(request),
        **_thinking_fields(request, None if request.effort is None else effort, host),
        "response_format": wanted and _response_format(wanted),
        "max_tokens": None if request.max_tokens is None else max(request.max_tokens, 1),
        "stop": list(request.stop) or None,
        **request.sampling,
        "stream": request.stream or None,
        "stream_options": {"include_usage": True} if request.stream else None,
    }
    return _without_nulls(body)


def _results_first(messages: list[Message]) -> list[Message]:
    """Chat allows nothing between calls and their results, so a user's words there go after."""
    runs = groupby(messages, lambda message: message.role in ("user", "tool"))
    return [each for _, run in runs for each in sorted(run, key=lambda m: m.role != "tool")]


def _message(message: Message, reasoning_key: str) -> Json:
    fields = {
        "role": message.role,
        "content": _parts(message.pieces) if message.pieces else message.content,
        reasoning_key: message.reasoning or None,
        "tool_calls": [_call(call) for call in message.calls or ()] or None,
        "tool_call_id": message.call_id if message.role == "tool" else None,
    }
    return _without_nulls(fields)


def _parts(pieces: list[str | Image]) -> list[Json]:
    parts: list[Json] = []
    for index, piece in enumerate(pieces):
        if isinstance(piece, Image):
            image = _without_nulls({"url": piece.url, "detail": piece.detail or None})
            parts.append({"type": "image_url", "image_url": image})
            continue
        # The host puts a blank line between parts again.
        text = piece.removeprefix("\n\n") if index else piece
        if text := text.removesuffix("\n\n") if index + 1 < len(pieces) else text:
            parts.append({"type": "text", "text": text})
    return parts


def _call(call: EarlierCall) -> Json:
    given = {} if call.arguments is None else call.arguments
    arguments = given if isinstance(given, str) else to_json(given)
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def _tool_fields(request: Request) -> Json:
    choice = request.tool_choice
    if choice.only is None:
        offered = _loaded_tools(request)
    else:
        offered = tools.choose(request.tools, choice, request.place("tool_choice"))
    if not offered:
        return {}
    named = {"type": "function", "function": {"name": offered[0].shown.name}}
    return {
        "tools": [_tool(tool) for tool in offered],
        "tool_choice": {"auto": None, "named": named}.get(choice.mode, choice.mode),
        "parallel_tool_calls": None if request.parallel_calls else False,
    }


def _loaded_tools(request: Request) -> list[OfferedTool]:
    """Those listed at the start, and then those that the history brings in, in its order.

    A host may drop the call of a tool that is not in the list, so the history is not enough.
    """
    unlisted = {tool.shown.name: tool for tool in request.tools}
    listed = [unlisted.pop(each.name) for each in request.listed or () if each.name in unlisted]
    by_schema = {spell_tools([tool.shown]): tool for tool in unlisted.values()}
    for message in request.messages:
        if by_schema and message.role in ("tool", "system"):
            lines = message.content.split("\n")
            listed += [by_schema.pop(line) for line in lines if line in by_schema]
    return listed + [tool for tool in by_schema.values() if not tool.is_deferred]


def _tool(tool: OfferedTool) -> Json:
    function = {
        "name": tool.shown.name,
        "description": tool.shown.description or None,
        "parameters": tool.shown.parameters,
        "strict": tool.is_strict or None,
    }
    return {"type": "function", "function": _without_nulls(function)}


def _thinking_fields(request: Request, effort: object, host: str) -> Json:
    is_on = request.thinking
    effort = effort if is_on else None
    if host == "openrouter":
        budget = request.thinking_budget if is_on else None
        limit = {"max_tokens": budget} if budget else {"effort": effort}
        return {"reasoning": _without_nulls({"enabled": is_on, **limit})}
    if host == "together":
        return {"reasoning": {"enabled": is_on}, "reasoning_effort": effort}
    if host in ("fireworks", "deepinfra", "ollama"):
        return {"reasoning_effort": (effort or "high") if is_on else "none"}
    return {"thinking": {"type": "enabled" if is_on else "disabled"}, "reasoning_effort": effort}


def _response_format(wanted: Mapping[str, Any]) -> Mapping[str, Any]:
    if wanted == JSON_MODE:
        return wanted
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": wanted}}


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
