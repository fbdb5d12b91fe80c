"""A conversation as typed values. They are taken as they are, and never changed."""

from typing import Any, Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.errors import PromptError

# As a `response_format`: any JSON object will do.
JSON_MODE: Final = {"type": "json_object"}
# The types of content part that are an answer's reasoning, and the keys that hold a part's text.
REASONING_PARTS: Final = ("thinking", "reasoning", "reasoning_text", "summary_text")
_TEXT_KEYS: Final = ("text", "refusal", "thinking", "reasoning", "encrypted_content")
_OTHER_CONTENT_KEYS: Final = ("text", "parts", "audio", "content_blocks")
_OTHER_REASONING_KEYS: Final = (
    "reasoning_text",
    "thinking",
    "reasoning_details",
    "thinking_blocks",
)
IS_NOT_READ: Final = 'is not read; a message\'s text goes in "content"'
IMAGE_NOTE: Final = "[Unsupported Image]"


@final
@mypyc_attr(serializable=True)
class Tool:
    """A tool that is offered. `name` is what the model reads, so with its namespace, if any."""

    def __init__(
        self, name: str, description: str = "", parameters: dict[str, Any] | None = None
    ) -> None:
        self.name = name
        self.description = description
        self.parameters = parameters
        self.spelling = ""  # its JSON, where a caller's own keys and their order must be kept


@final
@mypyc_attr(serializable=True)
class EarlierCall:
    """An earlier call. `arguments` is JSON text, what such text holds, or None for none."""

    def __init__(self, name: str, arguments: object = None, id: str = "") -> None:
        self.name = name
        self.arguments = arguments
        self.id = id


@final
@mypyc_attr(serializable=True)
class Image:
    """An image in a message. Its pixels are never read: inline data is a `data:` URL."""

    def __init__(self, url: str = "", detail: str = "", place: str = "") -> None:
        self.url = url
        self.detail = detail  # OpenAI's, if the client gave one
        self.place = place  # in the request, if it is the user's own
        self.is_new = False  # the user has just attached it


@final
@mypyc_attr(serializable=True)
class Message:
    """One message. `call_id` names the call that a `tool` message answers."""

    def __init__(
        self,
        role: str,
        content: str = "",
        reasoning: str = "",
        calls: list[EarlierCall] | None = None,
        call_id: str = "",
        tools: list[Tool] | None = None,
        response_format: object = None,
    ) -> None:
        self.role = role
        self.content = content
        self.reasoning = reasoning
        self.calls = calls
        self.call_id = call_id
        self.tools = tools
        self.response_format = response_format
        # A user turn that is more than its content: `user` texts, `tool` results and `other`s.
        self.parts: list[Message] | None = None
        # Only if it has images: its texts and images in order, with nothing between them.
        # `content` then has a note in the place of each image.
        self.pieces: list[str | Image] | None = None

        # The rest is what only the reference's dicts can say.
        self.index = -1  # in the caller's list
        self.has_tools = bool(tools)  # they keep old reasoning even where they are not written
        self.has_eos = True
        self.is_trained_on = True
        self.task: object = None
        self.error: PromptError | None = None  # raised only if the message is written

    def place(self, field: str) -> str:
        return f"messages[{self.index}]{field}"

    def write(self, pieces: list[str | Image]) -> None:
        """Set the content of a message that is being made."""
        has_images = any(isinstance(piece, Image) for piece in pieces)
        self.pieces = pieces if has_images else None
        self.content = "".join([each if isinstance(each, str) else IMAGE_NOTE for each in pieces])


def text_of(part: dict[str, Any]) -> str | None:
    """The text of a content part, whatever its type is called. None if it is not one of text."""
    for key in _TEXT_KEYS:
        value = part.get(key)
        if isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = "".join([f"{each.get('text') or ''}" for each in value])
        if value and isinstance(value, str):
            return value
    kind = f"{part.get('type')}"
    if kind not in _TEXT_KEYS and not kind.endswith("_text"):
        return None
    return content if isinstance(content := part.get("content"), str) else ""


def misplaced_text(message: dict[str, Any]) -> str:
    """The key, if any, under which a message with no content has its text in another format."""
    for key in _OTHER_CONTENT_KEYS:
        if _gather(message.get(key), ("text", "transcript")):
            return key
    return ""


def _gather(kept: object, keys: tuple[str, ...]) -> str:
    """A string, or the text that one piece or a list of them has under these keys."""
    if not kept or isinstance(kept, str):
        return f"{kept or ''}"
    pieces = [
        each for each in (kept if isinstance(kept, list) else [kept]) if isinstance(each, dict)
    ]
    return "".join([f"{piece.get(key) or ''}" for piece in pieces for key in keys])


def reasoning_in(answer: dict[str, Any]) -> Any:
    """An answer's reasoning, under whichever key its client keeps it."""
    if reasoning := answer.get("reasoning_content") or answer.get("reasoning"):
        return reasoning
    for key in _OTHER_REASONING_KEYS:
        if text := _gather(answer.get(key), ("text", "thinking", "summary")):
            return text
    return ""


def with_refusal(content: str, refusal: object) -> str:
    """All that an answer said."""
    if not refusal or refusal == content:
        return content
    return f"{content}\n\n{refusal}" if content else f"{refusal}"


def placeholder(kind: object) -> str:
    """What the model reads in place of a part that is not text."""
    return f"[Unsupported {kind}]"


def with_instructions(
    messages: list[Message], tools: list[Tool] | None, response_format: object = None
) -> list[Message]:
    """Put tools and a format on the leading system message, which is added if there is none."""
    if not tools and not response_format:
        return messages
    has_system = bool(messages) and messages[0].role == "system"
    given = messages[0] if has_system else Message("system")
    system = Message(
        "system",
        given.content,
        tools=tools or given.tools,
        response_format=response_format or given.response_format,
    )
    system.index, system.task, system.pieces = given.index, given.task, given.pieces
    system.error = None if tools else given.error
    return [system, *(messages[1:] if has_system else messages)]
