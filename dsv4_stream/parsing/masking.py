"""Keeping text that only spells a control token from being read as one.

Given ids, the parser knows which is which. While it reads such text, a lone surrogate stands in
for the token's last character, since no id decodes to one. Events get the true character back.
"""

import re
from typing import Any, Final

from dsv4_stream.events import Event, fields_of
from dsv4_stream.format.dialects import ASSISTANT, BOS, DSML, EOS, THINK, THINK_END, USER
from dsv4_stream.format.markup import TYPED_BAR

_STAND_INS: Final = {"｜": TYPED_BAR, ">": chr(0xDF3E)}
_CONTROL_TOKEN: Final = re.compile(
    f"(?=({THINK}|{THINK_END}|{BOS}|{EOS}|{ASSISTANT}|{USER}|{DSML}))"
)


def mask(text: str, before: str = "", spares_marker: bool = False) -> str:
    """`text`, in which no control token ends any more. One may have begun in `before`."""
    characters = list(text)
    for found in _CONTROL_TOKEN.finditer(before + text):
        last = found.end(1) - len(before) - 1
        if last >= 0 and not (spares_marker and found[1] == DSML):
            characters[last] = _STAND_INS[text[last]]
    return "".join(characters)


def is_masked(text: str) -> bool:
    return any(stand_in in text for stand_in in _STAND_INS.values())


def unmask(event: Any) -> Any:
    if not isinstance(event, Event):
        return event
    fields: dict[str, Any] = fields_of(event)
    for name in [name for name, value in fields.items() if type(value) is str]:
        for character, stand_in in _STAND_INS.items():
            fields[name] = fields[name].replace(stand_in, character)
    return type(event)(**fields)
