"""What the lexer hands to the machine, and how each dialect spells a well-formed block."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.format import dialects
from dsv4_stream.format.dialects import DIALECTS, Dialect


class TagKind(IntEnum):
    """The inputs of the machine."""

    TEXT = auto()
    WRAPPER = auto()
    INVOKE = auto()
    PARAMETER = auto()
    PARAMETER_END = auto()
    INVOKE_END = auto()
    WRAPPER_END = auto()
    MARKUP = auto()  # what only looks like one of the six above, or is out of place
    THINK = auto()
    THINK_END = auto()
    HEADER = auto()  # BOS or the assistant's header
    NEXT_TURN = auto()  # the user's header or a tool result
    EOS = auto()
    UNEXPECTED = auto()  # none of the tags that were looked for. It has no text: nothing was read


CONTROL_KINDS: Final = {
    dialects.THINK: TagKind.THINK,
    dialects.THINK_END: TagKind.THINK_END,
    dialects.BOS: TagKind.HEADER,
    dialects.ASSISTANT: TagKind.HEADER,
    dialects.USER: TagKind.NEXT_TURN,
    dialects.TOOL_RESULT: TagKind.NEXT_TURN,
    dialects.V32_RESULTS: TagKind.NEXT_TURN,
    dialects.EOS: TagKind.EOS,
}


@final
@mypyc_attr(serializable=True, acyclic=True)
class Tag:
    """`line_breaks` are those before a tag in prose. In a block they are part of `text`."""

    def __init__(
        self,
        kind: TagKind,
        text: str,
        line_breaks: str = "",
        name: str = "",
        is_string: bool = False,
    ) -> None:
        self.kind = kind
        self.text = text
        self.line_breaks = line_breaks
        self.name = name
        self.is_string = is_string

    def source(self) -> str:
        return self.line_breaks + self.text


UNEXPECTED: Final = Tag(TagKind.UNEXPECTED, "")


@final
@mypyc_attr(serializable=True)
class Spelling:
    """A dialect's tags as the lexer meets them in a block, each with the line break before it."""

    def __init__(self, dialect: Dialect) -> None:
        self.has_namespaces = dialect.namespaces
        tags = dialect.tags
        self.words = list(tags.names)
        self.wrapper = tags.wrapper
        self.invoke_head = f"\n{tags.invoke_head}"
        self.parameter_head = f"\n{tags.parameter_head}"
        self.parameter_end = Tag(TagKind.PARAMETER_END, tags.parameter_end)
        self.invoke_end = Tag(TagKind.INVOKE_END, f"\n{tags.invoke_end}")
        self.empty_invoke_end = Tag(TagKind.INVOKE_END, f"\n\n{tags.invoke_end}")
        self.wrapper_end = Tag(TagKind.WRAPPER_END, f"\n{tags.wrapper_end}")


SPELLINGS: Final = {name: Spelling(dialect) for name, dialect in DIALECTS.items()}
BY_WRAPPER: Final = {spelling.wrapper: spelling for spelling in SPELLINGS.values()}
