"""The rules for a conversation's history. A client cannot edit it, so none of it is refused."""

import os
import re
from typing import Any, Final

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import (
    IMAGE_NOTE,
    EarlierCall,
    Image,
    Message,
    placeholder,
    text_of,
)

_INSTRUCTING: Final = ("system", "developer")
_ATTACHMENT: Final = re.compile("image|audio|video|file|document")
_OPAQUE: Final = re.compile("signature|fingerprint|cache_control|encrypted_.*")
# Deeper down, these keys may be a tool's own.
_BOOKKEEPING: Final = re.compile("type|status|agent|caller|(.*_)?id")
_BINARY: Final = re.compile(r"data:[^,]{0,100};base64,.*|[\w+/=-]{200,}", re.ASCII | re.DOTALL)
_NO_DATA: Final = placeholder("data")
_REMINDER: Final = "<system-reminder>\n"
_REMINDER_END: Final = "\n</system-reminder>"
_HOLD_IMAGES: Final = ("system", "developer", "user", "tool")
# Round an image's number, while a reader joins the texts of a message. No client can know it.
_IMAGE_MARK: Final = os.urandom(16).hex()


def function_call(name: str, arguments: object, call_id: str) -> EarlierCall:
    # Some clients send an empty string for a call without arguments.
    is_blank = isinstance(arguments, str) and (not arguments or arguments.isspace())
    return EarlierCall(name, None if is_blank else arguments, call_id)


def custom_call(name: str, text: str, call_id: str) -> EarlierCall:
    return EarlierCall(name, {"input": text}, call_id)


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


def _image_in(part: dict[str, Any], place: str) -> Image:
    """Protocols differ in whether its fields are the part's own, or those of an object in it."""
    given = part.get("image_url") or part.get("source") or part.get("image")
    fields = {**part, **given} if isinstance(given, dict) else {"url": given, **part}
    url, data, detail = [_text_at(fields, key) for key in ("url", "data", "detail")]
    if data:
        kind = _text_at(fields, "media_type") or _text_at(fields, "mimeType") or "image/png"
        url = f"data:{kind};base64,{data}"
    return Image(url, detail, place)


def _text_at(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    return value if isinstance(value, str) else ""


class MessageCollector:
    """Collects the messages that a protocol reads. `separator` joins the pieces of an answer."""

    def __init__(self, separator: str = "\n\n") -> None:
        self._messages: list[Message] = []
        self._separator = separator
        self._answer: list[Message] = []
        # What the message being read has: images, and the place of the first file of a user's.
        self._images: list[Image] = []
        self._file = ""
        # What the user has attached since the last answer.
        self._new_images: list[Image] = []
        self._new_file = ""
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
        if attachment and attachment[0] == "image":
            self._images.append(_image_in(part, place))
            return f"{_IMAGE_MARK}{len(self._images) - 1}{_IMAGE_MARK}"
        self._file = self._file or (place and f"{place}.type")
        return placeholder(attachment[0].capitalize() if attachment else kind)

    def add(self, message: Message) -> None:
        if self._answer:
            self._end_answer()
        self._messages.append(message)
        if message.role == "tool":
            self._follows_result = True
        elif message.role == "assistant":
            self._note_answer()
        if self._images or self._file:
            self._attach(message)

    def add_to_answer(self, piece: Message) -> None:
        """Pieces in a row are one answer."""
        self._answer.append(piece)
        if self._images or self._file:
            self._attach(piece)

    def finish(self, is_prefill: bool) -> tuple[list[Message], Message | None]:
        """The history, and the last answer if the reply is to continue it."""
        prefill = join_answer(self._answer, self._separator) if is_prefill else None
        if self._answer and not is_prefill:
            self._end_answer()
        # Only what the user has just attached is refused: that much they can take back.
        if self._new_file:
            raise RequestError(self._new_file, "files are not supported; send their text instead")
        for image in self._new_images:
            image.is_new = bool(image.place)
        return self._messages, prefill

    def _attach(self, message: Message) -> None:
        # After a result it is an agent's screenshot, which its user cannot take back either.
        if message.role == "user" and not self._follows_result:
            self._new_images += self._images
            self._new_file = self._new_file or self._file
        message.write(self._pieces(message.content, message.role in _HOLD_IMAGES))
        message.reasoning = "".join(map(str, self._pieces(message.reasoning, False)))
        self._images, self._file = [], ""

    def _pieces(self, marked: str, holds_images: bool) -> list[str | Image]:
        pieces: list[str | Image] = []
        for position, text in enumerate(marked.split(_IMAGE_MARK)):
            if position % 2:
                pieces.append(self._images[int(text)] if holds_images else IMAGE_NOTE)
            elif text:
                pieces.append(text)
        return pieces

    def _end_answer(self) -> None:
        self._messages.append(join_answer(self._answer, self._separator))
        self._answer = []
        self._note_answer()

    def _note_answer(self) -> None:
        self._new_images.clear()
        self._new_file, self._follows_result = "", False


def join_answer(pieces: list[Message], separator: str = "\n\n") -> Message:
    """One answer from the pieces that it came back in, each of which may repeat its reasoning."""
    texts: list[str] = []
    reasonings: list[str] = []
    calls: list[EarlierCall] = []
    for piece in pieces:
        if piece.content:
            texts.append(piece.content)
        if piece.reasoning:
            reasonings.append(piece.reasoning)
        calls += piece.calls or ()
    if separator and len(reasonings) > 1:
        reasonings = list(dict.fromkeys(reasonings))
    answer = Message("assistant", separator.join(texts), separator.join(reasonings), calls or None)
    answer.index = pieces[0].index
    return answer


def arrange(messages: list[Message], dialect: Dialect) -> list[Message]:
    """The messages as the format needs them: one system prompt, whole answers, unbroken rounds."""
    start = next((i for i, m in enumerate(messages) if m.role not in _INSTRUCTING), len(messages))
    instructions = [each for each in messages[:start] if each.content]
    arranged = [_paragraphs("system", instructions)] if start else []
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
    reminders: list[Message] = []
    for aside in asides:
        role = "system" if aside.role in _INSTRUCTING else aside.role
        if dialect.system_turns if role == "system" else role in dialect.roles:
            _remind(arranged, reminders)
            arranged.append(_paragraphs(role, [aside]))
        elif aside.content:
            reminder = Message("user", f"{_REMINDER}{aside.content}{_REMINDER_END}")
            reminder.pieces = aside.pieces and [_REMINDER, *aside.pieces, _REMINDER_END]
            reminders.append(reminder)
    follows_user = bool(arranged) and arranged[-1].role == "user"
    if following is not None and following.role == "user" and reminders and not follows_user:
        arranged.append(_paragraphs("user", [*reminders, following]))
        return
    _remind(arranged, reminders)
    if following is not None:
        arranged.append(following)


def _remind(arranged: list[Message], reminders: list[Message]) -> None:
    if reminders:
        before = [arranged.pop()] if arranged and arranged[-1].role == "user" else []
        arranged.append(_paragraphs("user", [*before, *reminders]))
        reminders.clear()


def _paragraphs(role: str, messages: list[Message]) -> Message:
    """One message with the content of all, their images included."""
    joined = Message(role, "\n\n".join([message.content for message in messages]))
    if have_images(messages):
        pieces: list[str | Image] = []
        for message in messages:
            pieces += ["\n\n", *(message.pieces or [message.content])]
        joined.pieces = pieces[1:]
    return joined


def have_images(messages: list[Message]) -> bool:
    for message in messages:  # noqa: SIM110 (a generator takes three times as long)
        if message.pieces:
            return True
    return False
