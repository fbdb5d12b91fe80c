"""The format's control tokens, as strings that stand out among a prompt's fragments."""

import re
from typing import Final

from dsv4_stream.format import dialects
from dsv4_stream.format.segments import Segment

_MARKER = re.compile(f"({dialects.DSML}|{dialects.THINK}|{dialects.THINK_END})")


class Control(str):
    """A control token that the format wrote. The same spelling from a user is a plain `str`."""

    __slots__ = ("segment",)

    def __init__(self, text: str) -> None:
        self.segment = Segment(text, True)


BOS: Final[str] = Control(dialects.BOS)
EOS: Final[str] = Control(dialects.EOS)
USER: Final[str] = Control(dialects.USER)
ASSISTANT: Final[str] = Control(dialects.ASSISTANT)
SYSTEM: Final[str] = Control(dialects.SYSTEM)
REMINDER: Final[str] = Control(dialects.REMINDER)
THINK: Final[str] = Control(dialects.THINK)
THINK_END: Final[str] = Control(dialects.THINK_END)
EXTRACTED_URL: Final[str] = Control(dialects.EXTRACTED_URL)
IMAGE: Final[str] = Control(dialects.IMAGE)
TASKS: Final[dict[str, str]] = {task: Control(text) for task, text in dialects.TASKS.items()}


def markup(text: str) -> list[str]:
    """The fragments of one of the format's own texts, whose markers are all control tokens."""
    fragments = _MARKER.split(text)
    return [Control(each) if index % 2 else each for index, each in enumerate(fragments)]
