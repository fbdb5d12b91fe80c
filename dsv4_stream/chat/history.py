"""The `messages` of a Chat Completions body to typed messages."""

from typing import Any, Final, cast

from dsv4_stream.chat.body import CalledFunction, ChatCall, ChatMessage
from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.names import namespace_of
from dsv4_stream.prompt.messages import Message, ToolCall
from dsv4_stream.serving import tools
from dsv4_stream.serving.history import TEXT_PARTS, Transcript
from dsv4_stream.serving.tools import OfferedTool

_ATTACHMENTS: Final = {
    "image_url": "Image",
    "image": "Image",
    "file": "File",
    "input_audio": "Audio",
}


def read_messages(
    listed: list[ChatMessage], dialect: Dialect, offered: list[OfferedTool]
) -> tuple[list[Message], Message | None]:
    """The history, and the start of the answer if the last message is that."""
    transcript = Transcript()
    names = {(tool.name, tool.namespace): tool.shown.name for tool in offered}
    for index, given in enumerate(listed):
        message = Message(given["role"], _read_content(given, index, transcript))
        message.index = index
        message.reasoning = given.get("reasoning_content") or given.get("reasoning") or ""
        message.call_id = given.get("tool_call_id") or ""
        if message.role == "assistant" and (calls := given.get("tool_calls")):
            message.calls = [_read_call(call, dialect, names) for call in calls]
        if given.get("prefix"):
            _check_prefix(message, len(listed))
            return transcript.messages(), message
        transcript.add(message)
    return transcript.messages(), None


def _read_content(message: ChatMessage, index: int, transcript: Transcript) -> str:
    content = cast("dict[str, Any]", message).get("content")  # its type leaves out `str`
    if not content:
        return f"{message.get('refusal') or ''}"
    if isinstance(content, str):
        return content
    texts = []
    for position, part in enumerate(content):
        if part.type in TEXT_PARTS:
            texts.append(part.text or part.refusal)
        else:
            place = f"messages[{index}].content[{position}].type"
            texts.append(transcript.attachment(_ATTACHMENTS.get(part.type, part.type), place))
    return "\n\n".join(texts)


def _read_call(call: ChatCall, dialect: Dialect, names: dict[tuple[str, str], str]) -> ToolCall:
    custom = call.get("custom")
    function: CalledFunction = (call.get("function") if custom is None else custom) or {}
    name, call_id = function.get("name") or "", call.get("id") or ""
    if call.get("namespace") or function.get("namespace"):
        namespace = namespace_of(call, function)[0]
        unlisted = tools.model_name(dialect, name, namespace) if dialect.namespaces else name
        name = names.get((name, namespace), unlisted)
    if custom is not None:
        return tools.custom_call(name, function.get("input") or "", call_id)
    return tools.function_call(name, function.get("arguments"), call_id)


def _check_prefix(message: Message, count: int) -> None:
    if message.role != "assistant" or message.index != count - 1 or count == 1:
        problem = "only a last assistant message, after at least one other, can be a prefix"
        raise RequestError(message.place(".prefix"), problem)
