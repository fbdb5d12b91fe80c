"""The tags of a block of calls. Nothing else spells one.

They are the models' wire format, and DeepSeek's: Copyright (c) 2023 DeepSeek, MIT licence.
"""

from typing import Final, NamedTuple

MARKER_WORD: Final = "DSML"
DSML: Final = f"｜{MARKER_WORD}｜"
CALLS: Final = "calls"  # the word of every dialect's wrapper ends so
INVOKE: Final = "invoke"
PARAMETER: Final = "parameter"
NAME_ATTRIBUTE: Final = 'name="'
STRING_ATTRIBUTE: Final = 'string="'

# An opener is a head, a name, and one of these.
INVOKE_TAIL: Final = '">'
STRING_TAIL: Final = f'" {STRING_ATTRIBUTE}true">'
JSON_TAIL: Final = f'" {STRING_ATTRIBUTE}false">'


class Tags(NamedTuple):
    """Those of one dialect. `names` are the three tags' names, each with its marker."""

    names: tuple[str, str, str]
    wrapper: str
    wrapper_end: str
    invoke_head: str
    invoke_end: str
    parameter_head: str
    parameter_end: str

    def invoke(self, name: str) -> str:
        return self.invoke_head + name + INVOKE_TAIL

    def parameter(self, name: str, value: str, tail: str) -> str:
        return self.parameter_head + name + tail + value + self.parameter_end


def spell_tags(wrapper_word: str, gap: str = "") -> Tags:
    """`gap` stands between the marker and each word."""
    wrapper, invoke, parameter = (DSML + gap + word for word in (wrapper_word, INVOKE, PARAMETER))
    return Tags(
        (wrapper, invoke, parameter),
        f"<{wrapper}>",
        f"</{wrapper}>",
        f"<{invoke} {NAME_ATTRIBUTE}",
        f"</{invoke}>",
        f"<{parameter} {NAME_ATTRIBUTE}",
        f"</{parameter}>",
    )
