"""What a parser reports: one small class per event.

These are plain classes because a frozen dataclass takes several times as long
to build, and a parser builds one for nearly every token.
"""

from __future__ import annotations

from enum import Enum
from typing import ClassVar, Final, Literal, final

from dsv4_stream._mypyc import mypyc_attr

FinishReason = Literal["stop", "tool_calls", "length"]


class FaultKind(str, Enum):
    """The ways in which model output goes wrong. `docs/recovery.md` shows each."""

    MISSPELT_CLOSER = "misspelt-closer"
    RUNAWAY_NAME = "runaway-name"
    MISSPELT_WRAPPER = "misspelt-wrapper"
    MISSING_WRAPPER = "missing-wrapper"
    MARKER_VARIANT = "marker-variant"
    MARKER_STRIPPED = "marker-stripped"
    MIXED_DIALECT = "mixed-dialect"
    LOOSE_LAYOUT = "loose-layout"
    ATTRIBUTE_SYNTAX = "attribute-syntax"
    MISSING_STRING_ATTR = "missing-string-attr"
    SELF_CLOSING_INVOKE = "self-closing-invoke"
    JSON_BODY = "json-body"
    BAD_JSON_VALUE = "bad-json-value"
    WRAPPED_ARGUMENTS = "wrapped-arguments"
    DUPLICATE_PARAM = "duplicate-param"
    MISSING_CLOSER = "missing-closer"
    UNREADABLE_CALL = "unreadable-call"
    CALL_IN_REASONING = "call-in-reasoning"
    UNCLOSED_REASONING = "unclosed-reasoning"
    THINK_TAGS = "think-tags"
    STRAY_MARKUP = "stray-markup"
    TEXT_AFTER_BLOCK = "text-after-block"
    SEVERAL_BLOCKS = "several-blocks"
    REPETITION_LOOP = "repetition-loop"
    TRUNCATED = "truncated"

    def __str__(self) -> str:
        return str(self.value)


@mypyc_attr(acyclic=True)
class Event:
    """The base of all events. They compare by value, work in `match` and pickle."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]] = ()

    def _values(self) -> tuple[object, ...]:
        return tuple([getattr(self, name) for name in type(self).__match_args__])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event):
            return NotImplemented
        return type(other) is type(self) and other._values() == self._values()

    def __hash__(self) -> int:
        return hash((type(self), self._values()))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._values()

    def __repr__(self) -> str:
        fields = [f"{name}={getattr(self, name)!r}" for name in type(self).__match_args__]
        return f"{type(self).__name__}({', '.join(fields)})"


@final
@mypyc_attr(acyclic=True)
class ReasoningDelta(Event):
    """The next piece of reasoning. Never empty."""

    __slots__ = ("text",)
    __match_args__: ClassVar = ("text",)

    def __init__(self, text: str) -> None:
        self.text: Final = text


@final
@mypyc_attr(acyclic=True)
class ReasoningEnd(Event):
    """Reasoning is over; the rest of the raw turn begins at `offset`."""

    __slots__ = ("offset",)
    __match_args__: ClassVar = ("offset",)

    def __init__(self, offset: int) -> None:
        self.offset: Final = offset


@final
@mypyc_attr(acyclic=True)
class ContentDelta(Event):
    """The next piece of the answer. Never empty."""

    __slots__ = ("text",)
    __match_args__: ClassVar = ("text",)

    def __init__(self, text: str) -> None:
        self.text: Final = text


@final
@mypyc_attr(acyclic=True)
class ToolCallStart(Event):
    """A call begins. `index` counts starts, aborted ones too."""

    __slots__ = ("index", "name")
    __match_args__: ClassVar = ("index", "name")

    def __init__(self, index: int, name: str) -> None:
        self.index: Final = index
        self.name: Final = name


@final
@mypyc_attr(acyclic=True)
class ParameterStart(Event):
    """An argument begins. If `is_string`, its value follows as deltas."""

    __slots__ = ("index", "is_string", "name")
    __match_args__: ClassVar = ("index", "name", "is_string")

    def __init__(self, index: int, name: str, is_string: bool) -> None:
        self.index: Final = index
        self.name: Final = name
        self.is_string: Final = is_string


@final
@mypyc_attr(acyclic=True)
class ParameterDelta(Event):
    """The next piece of a string argument, raw."""

    __slots__ = ("index", "text")
    __match_args__: ClassVar = ("index", "text")

    def __init__(self, index: int, text: str) -> None:
        self.index: Final = index
        self.text: Final = text


@final
@mypyc_attr(acyclic=True)
class ParameterEnd(Event):
    """An argument is complete; `json` is its whole value as JSON text."""

    __slots__ = ("index", "json", "name")
    __match_args__: ClassVar = ("index", "name", "json")

    def __init__(self, index: int, name: str, json: str) -> None:
        self.index: Final = index
        self.name: Final = name
        self.json: Final = json


@final
@mypyc_attr(acyclic=True)
class ToolCallEnd(Event):
    """A call is complete. Only now may it run."""

    __slots__ = ("arguments", "index", "name")
    __match_args__: ClassVar = ("index", "name", "arguments")

    def __init__(self, index: int, name: str, arguments: str) -> None:
        self.index: Final = index
        self.name: Final = name
        self.arguments: Final = arguments


@final
@mypyc_attr(acyclic=True)
class ToolCallAbort(Event):
    """A started call was cut off or broken. It must not run."""

    __slots__ = ("index",)
    __match_args__: ClassVar = ("index",)

    def __init__(self, index: int) -> None:
        self.index: Final = index


@final
@mypyc_attr(acyclic=True)
class Fault(Event):
    """`text`, found at `offset`, was repaired or dropped."""

    __slots__ = ("kind", "offset", "text")
    __match_args__: ClassVar = ("kind", "offset", "text")

    def __init__(self, kind: FaultKind, offset: int, text: str) -> None:
        self.kind: Final = kind
        self.offset: Final = offset
        self.text: Final = text


@final
@mypyc_attr(acyclic=True)
class Finish(Event):
    """The turn is over. Always the last event."""

    __slots__ = ("reason",)
    __match_args__: ClassVar = ("reason",)

    def __init__(self, reason: FinishReason) -> None:
        self.reason: Final = reason
