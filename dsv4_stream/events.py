"""What a parser reports: one small class per event.

These are plain classes because a frozen dataclass takes several times as long
to build, and a parser builds one for nearly every token.
"""

from __future__ import annotations

from typing import ClassVar, Final, Literal, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.faults import Effect, describe
from dsv4_stream.faults import FaultKind as FaultKind

FinishReason = Literal["stop", "tool_calls", "length"]
"""Why a turn ended, as `Finish` says it."""
EndReason = Literal["stop", "length"]
"""Why a completion ended, as an engine says it: the model stopped, or it was cut off."""


@mypyc_attr(acyclic=True)
class Event:
    """The base of all events. They compare by value, work in `match` and pickle."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]] = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event):
            return NotImplemented
        return _identity(self) == _identity(other)

    def __hash__(self) -> int:
        return hash(_identity(self))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), tuple([getattr(self, name) for name in type(self).__match_args__])

    def __repr__(self) -> str:
        fields = [f"{name}={value!r}" for name, value in fields_of(self).items()]
        return f"{type(self).__name__}({', '.join(fields)})"


def fields_of(event: Event) -> dict[str, object]:
    """The fields that are set, in order."""
    fields = {name: getattr(event, name) for name in type(event).__match_args__}
    if fields.get("lost_call") is False:
        del fields["lost_call"]
    return {name: value for name, value in fields.items() if value is not None}


def _identity(event: Event) -> tuple[object, ...]:
    """`Finish("stop")` equals any stop, whatever else it tells."""
    values = tuple([getattr(event, name) for name in type(event).__match_args__])
    return (type(event), values[:1] if isinstance(event, Finish) else values)


@final
@mypyc_attr(acyclic=True, free_list_len=1)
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
@mypyc_attr(acyclic=True, free_list_len=1)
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
@mypyc_attr(acyclic=True, free_list_len=1)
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
    """`text`, found at `offset`, was repaired, dropped or shown as text.

    `index` is that of the call it concerns. `message` can be sent back to the model.
    """

    __slots__ = ("effect", "index", "kind", "message", "offset", "text")
    __match_args__: ClassVar = ("kind", "offset", "text", "effect", "index", "message")

    def __init__(
        self,
        kind: FaultKind,
        offset: int,
        text: str,
        effect: Effect = "repaired",
        index: int | None = None,
        message: str = "",
    ) -> None:
        self.kind: Final = kind
        self.offset: Final = offset
        self.text: Final = text
        self.effect: Final = effect
        self.index: Final = index
        self.message: Final = message or describe(kind, effect)


@final
@mypyc_attr(acyclic=True)
class Finish(Event):
    """The turn is over. Always the last event. `stop` is the stop string that ended it.

    `lost_call` is true if the model ended its turn with a call that did not come out, so that it
    is worth asking again. It is false for a cut turn, a mention, an example or a surplus call.
    """

    __slots__ = ("lost_call", "reason", "stop")
    __match_args__: ClassVar = ("reason", "stop", "lost_call")

    def __init__(
        self, reason: FinishReason, stop: str | None = None, lost_call: bool = False
    ) -> None:
        self.reason: Final = reason
        self.stop: Final = stop
        self.lost_call: Final = lost_call


AnyEvent = (
    ReasoningDelta
    | ReasoningEnd
    | ContentDelta
    | ToolCallStart
    | ParameterStart
    | ParameterDelta
    | ParameterEnd
    | ToolCallEnd
    | ToolCallAbort
    | Fault
    | Finish
)
"""Any of the events, for a `match` that a type checker can see to be exhaustive."""
