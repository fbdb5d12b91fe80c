"""The rules for a conversation's history. A client cannot edit it, so none of it is refused."""

from typing import Final

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import Message, placeholder

# The types of part that OpenAI's protocols have for text. Clients mix them up.
TEXT_PARTS: Final = (
    "text",
    "input_text",
    "output_text",
    "reasoning_text",
    "summary_text",
    "refusal",
)
_INSTRUCTING: Final = ("system", "developer")


class Transcript:
    """Collects the messages that a protocol reads."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._in_next = ""  # the place of an attachment in the message being read
        self._unanswered = ""  # and of one in the last user message
        self._follows_result = False  # since the last answer

    def attachment(self, kind: str, place: str) -> str:
        """The text that stands for an image or a file in the message that is added next."""
        self._in_next = self._in_next or place
        return placeholder(kind)

    def add(self, message: Message) -> None:
        self._messages.append(message)
        if message.role == "user":
            # After a result it is an agent's screenshot, which its user cannot take back either.
            self._unanswered = "" if self._follows_result else self._in_next
        elif message.role == "tool":
            self._follows_result = True
        elif message.role == "assistant":
            self._unanswered, self._follows_result = "", False
        self._in_next = ""

    def messages(self) -> list[Message]:
        """Only what the user has just attached is refused: that much they can take back."""
        if self._unanswered:
            raise RequestError(self._unanswered, "only text is supported, not images or files")
        return self._messages


def arrange(messages: list[Message], dialect: Dialect) -> list[Message]:
    """The messages as the format needs them: one system prompt, whole answers, unbroken rounds."""
    start = next((i for i, m in enumerate(messages) if m.role not in _INSTRUCTING), len(messages))
    arranged = [Message("system", _join(*[m.content for m in messages[:start]]))] if start else []
    asides: list[Message] = []  # they wait for the end of a round of calls
    for message in messages[start:]:
        if message.role in _INSTRUCTING or message.role == "latest_reminder":
            asides.append(message)
        elif message.role == "assistant" and arranged and arranged[-1].calls:
            arranged[-1] = _rejoin(arranged[-1], message)
        elif message.role == "tool" or not asides:
            arranged.append(message)
        else:
            _add_asides(arranged, asides, message, dialect)
            asides = []
    _add_asides(arranged, asides, None, dialect)
    return arranged


def _rejoin(first: Message, second: Message) -> Message:
    """Some clients send one answer back in parts, its calls first."""
    reasonings = dict.fromkeys([first.reasoning, second.reasoning])
    calls = [*(first.calls or ()), *(second.calls or ())]
    answer = Message("assistant", _join(first.content, second.content), _join(*reasonings), calls)
    answer.index = first.index
    return answer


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


def _join(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
