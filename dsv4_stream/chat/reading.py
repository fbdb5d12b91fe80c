"""A Chat Completions body to the neutral request."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dsv4_stream.chat.body import (
    ChatBody,
    ChatFunction,
    ChatTool,
    ChatToolChoice,
    CustomFunction,
    InputGrammar,
    ResponseFormat,
)
from dsv4_stream.chat.history import read_messages
from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.names import namespace_of
from dsv4_stream.serving.requests import tools
from dsv4_stream.serving.requests.bodies import RawBody, read_body
from dsv4_stream.serving.requests.request import Request
from dsv4_stream.serving.requests.tools import OfferedTool, ToolChoice


def read_request(raw: RawBody, dialect: Dialect) -> Request:
    body = read_body(ChatBody, raw)
    offered = _read_tools(body.tools or [], dialect)
    messages, prefill = read_messages(body.messages, dialect, offered)
    is_named = body.tool_choice is not None and body.tool_choice.type in ("function", "custom")
    places = {
        "prefill": f"messages[{len(messages)}]",
        "prefill_calls": f"messages[{len(messages)}].tool_calls",
        "tool_choice": "tool_choice.function" if is_named else "tool_choice",
        "max_tokens": "max_completion_tokens" if body.max_completion_tokens else "max_tokens",
        "choices": "n",
        "logprobs": "logprobs" if body.logprobs else "top_logprobs",
    }
    return Request(
        messages,
        prefill,
        tools=offered,
        tool_choice=_read_choice(body.tool_choice),
        parallel_calls=body.parallel_tool_calls,
        response_format=_read_format(body.response_format),
        model=body.model,
        stream=body.stream,
        max_tokens=body.max_completion_tokens or body.max_tokens,
        stop=body.stop,
        sampling=body.sampling(),
        choices=body.n,
        logprobs=body.top_logprobs if body.logprobs or body.top_logprobs else None,
        **body.decide(places),
    )


def _read_tools(listed: list[ChatTool], dialect: Dialect) -> list[OfferedTool]:
    functions = [_function(tool, f"tools[{index}]") for index, tool in enumerate(listed)]
    counts = Counter(function.name for function in functions)
    offered = []
    for index, (tool, function) in enumerate(zip(listed, functions, strict=True)):
        grammar = (
            function.format.grammar if isinstance(function, CustomFunction) else InputGrammar()
        )
        made = tools.offer(
            dialect,
            f"tools[{index}].{tool.type}.name",
            function.name,
            tools.describe_custom(function.description, grammar.syntax, grammar.definition),
            function.parameters,
            namespace=_namespace(tool, function),
            is_custom=tool.type == "custom",
            is_strict=function.strict is True,
        )
        # A call in this protocol has only a name, which should be the client's if it can be.
        if not dialect.namespaces and counts[function.name] == 1:
            made.shown.name = function.name
        offered.append(made)
    return offered


def _function(tool: ChatTool | ChatToolChoice, place: str) -> ChatFunction:
    function = tool.custom if tool.type == "custom" else tool.function
    if function is None:
        raise RequestError(f"{place}.{tool.type}", "Field required")
    return function


def _namespace(tool: ChatTool | ChatToolChoice, function: ChatFunction) -> tuple[str, str]:
    return namespace_of(vars(tool), vars(function))


def _read_choice(choice: ChatToolChoice | None) -> ToolChoice:
    if choice is None:
        return ToolChoice()
    if choice.type == "none" or choice.type == "auto" or choice.type == "required":
        return ToolChoice(choice.type)
    if choice.type != "allowed_tools":
        return ToolChoice("named", [_reference(choice, "tool_choice")])
    place, allowed = "tool_choice.allowed_tools", choice.allowed_tools
    if allowed is None:
        raise RequestError(place, "Field required")
    listed = enumerate(allowed.tools)
    return ToolChoice(allowed.mode, [_reference(t, f"{place}.tools[{i}]") for i, t in listed])


def _reference(tool: ChatTool | ChatToolChoice, place: str) -> tuple[str, str]:
    function = _function(tool, place)
    return function.name, _namespace(tool, function)[0]


def _read_format(given: ResponseFormat | None) -> Mapping[str, Any] | None:
    if given is None:
        return None
    if given.type != "json_schema" or (given.inner and given.json_schema is None):
        return given.wanted("response_format")
    if given.json_schema is None:
        raise RequestError("response_format.json_schema", "Field required")
    return given.json_schema.wanted("response_format.json_schema")
