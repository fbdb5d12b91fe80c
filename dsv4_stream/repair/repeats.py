"""Most events of a stream repeat the one before, but for their text. Only that need be read."""

import json
import re
from typing import Any, Final, final

from dsv4_stream.format.json_text import read_value
from dsv4_stream.repair.choices import ChoiceRepair
from dsv4_stream.repair.objects import delta_of
from dsv4_stream.repair.reasoning import DETAILS
from dsv4_stream.repair.texts import Text
from dsv4_stream.repair.tries import Try

_SHORT_TEXT: Final = re.compile(
    rb'("(content|reasoning|reasoning_content|text)": ?)"(?:[^"\\]|\\.){1,200}"'
)


@final
class TextEvent:
    """An event that passed unchanged, with a gap for each field. Some hosts send a text twice."""

    def __init__(self, parts: list[bytes], fields: list[Text], answer: Try) -> None:
        self._parts, self._fields, self._answer = parts, fields, answer
        self._choice: ChoiceRepair = answer.repairer.choices[0]
        self._length = sum(map(len, parts))

    def repair(self, event: bytes) -> bytes | None:
        """What to send for the next event. None if that is not alike, and so was not read."""
        parts, start = self._parts, len(self._parts[0])
        spelling = event[start : start + (len(event) - self._length) // len(self._fields)]
        try:
            text = read_value(spelling.decode()) if spelling.join(parts) == event else None
        except (ValueError, RecursionError):
            return None
        if not (text and isinstance(text, str)):
            return None
        shown = [field.feed(text) for field in self._fields]
        self._answer.watch_reasoning(self._choice)
        if all(each == text for each in shown):
            return event
        return (
            b"".join([parts[n] + json.dumps(s).encode() for n, s in enumerate(shown)]) + parts[-1]
        )


def text_event(event: bytes, chunk: Any, answer: Try) -> TextEvent | None:
    """`chunk` is the event's, and `answer` has just read it. None unless it has only text."""
    delta, choice = delta_of(chunk), answer.choice()
    if choice is None or choice.is_over:
        return None
    known: dict[str, Text | None] = {**choice.reasoning.keys, DETAILS: choice.reasoning.block}
    if str(delta.get("content") or "").strip():  # it has ended the reasoning
        known["content"] = choice.content
    pieces = _SHORT_TEXT.split(event)
    keys = [DETAILS if key == b"text" else key.decode() for key in pieces[2::3]]
    given = [key for key, value in delta.items() if value and key != "role"]
    fields = [field for field in map(known.get, keys) if field is not None]
    if not keys or sorted(keys) != sorted(given) or len(fields) != len(keys):
        return None
    parts = [before + key for before, key in zip(pieces[::3], [*pieces[1::3], b""], strict=True)]
    return TextEvent(parts, fields, answer)
