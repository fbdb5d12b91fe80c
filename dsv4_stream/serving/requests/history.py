"""The rules for a conversation's history. A client cannot edit it, so none of it is refused."""

import re
from typing import Any, Final

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import Message, ToolCall, placeholder, text_of

_INSTRUCTING: Final = ("system", "developer")
_ATTACHMENT: Final = re.compile("image|audio|video|file|document")
_OPAQUE: Final = re.compile("signature|fingerprint|cache_control|encrypted_.*")
# Deeper down, these keys may be a tool's own.
_BOOKKEEPING: Final = re.compile("type|status|agent|caller|(.*_)?id")
_BINARY: Final = re.compile(r"data:[^,]{0,100};base64,.*|[\w+/=-]{200,}", re.ASCII | re.DOTALL)
_NO_DATA: Final = placeholder("data")


def function_call(name: str, arguments: object, call_id: str) -> ToolCall:
    # Some clients send an empty string for a call without arguments.
    is_blank = isinstance(arguments, str) and (not arguments or arguments.isspace())
    return ToolCall(name, None if is_blank else arguments, call_id)


def custom_call(name: str, text: str, call_id: str) -> ToolCall:
    return ToolCall(name, {"input": text}, call_id)


def describe(fields: dict[str, Any]) -> str:
    """A note of all that can be read in an item or a part of an unknown type, if anything can."""
    lines = ["status: failed"] if fields.get("status") == "failed" else []
    own = {key: value for key, value in fields.items() if not _BOOKKEEPING.fullmatch(f"{key}")}
    pending: list[tuple[str, object]] = [("", own)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            members = [(f"{name}", each) for name, each in value.items()]
            pending += [each for each in members[::-1] if not _OPAQUE.fullmatch(each[0])]
        elif isinstance(value, list):
            pending += [("" if index else key, each) for index, each in enumerate(value)][::-1]
        elif value is not None and value != "":
            text = _NO_DATA if _BINARY.fullmatch(f"{value}") else f"{value}"
            lines.append(f"{key}: {text}" if key else text)
    is_readable = any(not line.endswith(_NO_DATA) for line in lines)
    return "\n".join([f"[{fields.get('type')}]", *lines]) if is_readable else ""


class Transcript:
    """Collects the messages that a protocol reads. `separator` joins the pieces of an answer."""

    def __init__(self, separator: str = "\n\n") -> None:
        self._messages: list[Message] = []
        self._separator = separator
        self._answer: list[Message] = []
        self._in_next = ""  # the place of an attachment in the message being read
        self._unanswered = ""  # and of one in the last user message
        self._follows_result = False  # since the last answer

    def part(self, part: dict[str, Any], place: str) -> str:
        """What the model reads for a content part of the message that is added next.

        `place` is given where an attachment is the user's own, and so may be refused.
        """
        text, kind = text_of(part), f"{part.get('type')}"
        if text is not None:
            return text
        attachment = _ATTACHMENT.search(kind)
        if not attachment and (note := describe(part)):
            return note
        self._in_next = self._in_next or (place and f"{place}.type")
        return placeholder(attachment[0].capitalize() if attachment else kind)

    def add(self, message: Message) -> None:
        if self._answer:
            self._end_answer()
        self._messages.append(message)
        if message.role == "user":
            # After a result it is an agent's screenshot, which its user cannot take back either.
            self._unanswered = "" if self._follows_result else self._in_next
        elif message.role == "tool":
            self._follows_result = True
        elif message.role == "assistant":
            self._unanswered, self._follows_result = "", False
        self._in_next = ""

    def add_to_answer(self, piece: Message) -> None:
        """Pieces in a row are one answer."""
        self._answer.append(piece)
        self._in_next = ""

    def finish(self, is_prefill: bool) -> tuple[list[Message], Message | None]:
        """The history, and the last answer if the reply is to continue it."""
        prefill = join_answer(self._answer, self._separator) if is_prefill else None
        if self._answer and not is_prefill:
            self._end_answer()
        # Only what the user has just attached is refused: that much they can take back.
        if self._unanswered:
            raise RequestError(self._unanswered, "only text is supported, not images or files")
        return self._messages, prefill

    def _end_answer(self) -> None:
        self._messages.append(join_answer(self._answer, self._separator))
        self._answer, self._unanswered, self._follows_result = [], "", False


def join_answer(pieces: list[Message], separator: str = "\n\n") -> Message:
    """One answer from the pieces that it came back in, each of which may repeat its reasoning."""
    reasonings = [piece.reasoning for piece in pieces if piece.reasoning]
    answer = Message(
        "assistant",
        separator.join([piece.content for piece in pieces if piece.content]),
        separator.join(list(dict.fromkeys(reasonings)) if separator else reasonings),
        [call for piece in pieces for call in piece.calls or []] or None,
    )
    answer.index = pieces[0].index
    return answer


def arrange(messages: list[Message], dialect: Dialect) -> list[Message]:
    """The messages as the format needs them: one system prompt, whole answers, unbroken rounds."""
    start = next((i for i, m in enumerate(messages) if m.role not in _INSTRUCTING), len(messages))
    instructions = "\n\n".join([each.content for each in messages[:start] if each.content])
    arranged = [Message("system", instructions)] if start else []
    asides: list[Message] = []  # they wait for the end of a round of calls
    for message in messages[start:]:
        if message.role in _INSTRUCTING or message.role == "latest_reminder":
            asides.append(message)
        elif message.role == "assistant" and arranged and arranged[-1].calls:
            arranged[-1] = join_answer([arranged[-1], message])  # it came back calls first
        elif message.role == "tool" or not asides:
            arranged.append(message)
        else:
            _add_asides(arranged, asides, message, dialect)
            asides = []
    _add_asides(arranged, asides, None, dialect)
    return arranged


def _add_asides(
    arranged: list[Message], asides: list[Message], following: Message | None, dialect: Dialect
) -> None:
    """A late instruction stays where it is, so that the cached prefix survives."""
    reminders: list[str] = []
    for aside in asides:
        role = "system" if aside.role in _INSTRUCTING else aside.role
        if dialect.system_turns if role == "system" else role in dialect.roles:
            _remind(arranged, reminders)
            arranged.append(Message(role, aside.content))
        elif aside.content:
            reminders.append(f"<system-reminder>\n{aside.content}\n</system-reminder>")
    follows_user = bool(arranged) and arranged[-1].role == "user"
    if following is not None and following.role == "user" and reminders and not follows_user:
        arranged.append(Message("user", "\n\n".join([*reminders, following.content])))
        return
    _remind(arranged, reminders)
    if following is not None:
        arranged.append(following)


def _remind(arranged: list[Message], reminders: list[str]) -> None:
    if reminders:
        before = [arranged.pop().content] if arranged and arranged[-1].role == "user" else []
        arranged.append(Message("user", "\n\n".join([*before, *reminders])))
        reminders.clear()
