"""The `messages` of a Chat Completions body to typed messages."""

from typing import Any, cast

from dsv4_stream.chat.body import CalledFunction, ChatMessage, ChatToolCall
from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.names import namespace_of
from dsv4_stream.prompt.messages import (
    IS_NOT_READ,
    REASONING_PARTS,
    EarlierCall,
    Message,
    misplaced_text,
    reasoning_in,
    with_refusal,
)
from dsv4_stream.serving.requests import tools
from dsv4_stream.serving.requests.bodies import read_parts
from dsv4_stream.serving.requests.history import MessageCollector, custom_call, function_call
from dsv4_stream.serving.requests.tools import OfferedTool


def read_messages(
    listed: list[ChatMessage], dialect: Dialect, offered: list[OfferedTool]
) -> tuple[list[Message], Message | None]:
    """The history, and the start of the answer if the last message is that."""
    collector = MessageCollector()
    names = {(tool.name, tool.namespace): tool.shown.name for tool in offered}
    for index, given in enumerate(listed):
        message, fields = Message(given["role"]), cast("dict[str, Any]", given)
        message.index = index
        content = given.get("content")
        if isinstance(content, str):
            message.content = content
        elif content is not None:
            _read_parts(message, content, collector)
        if message.role == "tool":
            message.call_id = given.get("tool_call_id") or ""
        elif message.role == "assistant":
            message.content = with_refusal(message.content, given.get("refusal"))
            message.reasoning = reasoning_in(fields) or message.reasoning
            if calls := given.get("tool_calls"):
                message.calls = [_read_call(call, dialect, names) for call in calls]
        if not message.content and (key := misplaced_text(fields)):
            raise RequestError(message.place(f".{key}"), IS_NOT_READ)
        if given.get("prefix"):
            _check_prefix(message, len(listed))
            collector.add_to_answer(message)
            return collector.finish(is_prefill=True)
        collector.add(message)
    return collector.finish(is_prefill=False)


def _read_parts(message: Message, content: object, collector: MessageCollector) -> None:
    texts: list[str] = []
    reasonings: list[str] = []
    place = message.place(".content")
    for position, part in enumerate(read_parts(content, place)):
        is_reasoning = message.role == "assistant" and part["type"] in REASONING_PARTS
        text = collector.part(part, f"{place}[{position}]")
        (reasonings if is_reasoning else texts).append(text)
    message.content, message.reasoning = "\n\n".join(texts), "\n\n".join(reasonings)


def _read_call(
    call: ChatToolCall, dialect: Dialect, names: dict[tuple[str, str], str]
) -> EarlierCall:
    custom = call.get("custom")
    function = (call.get("function") if custom is None else custom) or _flat(call)
    name, call_id = function.get("name") or "", call.get("id") or ""
    if call.get("namespace") or function.get("namespace"):
        namespace = namespace_of(call, function)[0]
        unlisted = tools.model_name(dialect, name, namespace) if dialect.namespaces else name
        name = names.get((name, namespace), unlisted)
    if custom is not None:
        return custom_call(name, function.get("input") or "", call_id)
    return function_call(name, function.get("arguments"), call_id)


def _flat(call: ChatToolCall) -> CalledFunction:
    return {
        "name": f"{call.get('name') or ''}",
        "arguments": call.get("args") or call.get("arguments"),
    }


def _check_prefix(message: Message, count: int) -> None:
    if message.role != "assistant" or message.index != count - 1 or count == 1:
        problem = "only a last assistant message, after at least one other, can be a prefix"
        raise RequestError(message.place(".prefix"), problem)
