"""Which tags may come next in a block, as text. Nothing here knows of tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from dsv4_stream.format.dialects import DSML, EOS
from dsv4_stream.format.names import spelling_problem
from dsv4_stream.format.tags import INVOKE_TAIL, JSON_TAIL, STRING_TAIL
from dsv4_stream.parsing.arguments.schemas import Schema, Toolbox
from dsv4_stream.parsing.lexing.tags import Spelling
from dsv4_stream.parsing.states import State

REMEMBERED = 4096  # answers in each cache
_JSON_TYPES = ("integer", "number", "boolean", "array", "object", "null")


class Spot(NamedTuple):
    """All that the next tag depends on. Many turns come by the same spots."""

    state: State
    has_calls: bool
    has_room: bool  # for another call, after any that is open
    allowed: frozenset[str] | None
    tool: str
    given: tuple[str, ...]


class Grammar:
    def __init__(self, spelling: Spelling, tools: Sequence[object]) -> None:
        self.spelling = spelling
        toolbox = Toolbox(tools, spelling.has_namespaces)
        self._schemas = {name: each for name in toolbox.names() if (each := toolbox.find(name))}
        self._leads = lru_cache(REMEMBERED)(self._find_leads)
        for tool, schema in self._schemas.items():
            for name in (tool, *schema.required()):
                if problem := spelling_problem(name):
                    raise ValueError(f"tool {tool!r} cannot be called: {name!r} {problem}")

    def sequels(self, spot: Spot, begun: str) -> Iterator[str]:
        """The texts that begin with `begun`, each up to the next marker, EOS, value or free name.

        No token spans a marker, so there is no need to look further ahead.
        """
        for tag, after in self._tags(spot, begun):
            if not tag.startswith(begun):
                continue
            if DSML not in begun:
                yield _through_marker(tag)
            elif after is None:
                yield tag
            else:
                yield from (tag + lead for lead in self._leads(after))

    def free_name(self, spot: Spot, begun: str) -> str | None:
        """What there is of a parameter's name, if one is under way and the tool takes any."""
        _, head, name = begun.partition(self.spelling.parameter_head)
        schema = self._schemas.get(spot.tool)
        return name if head and '"' not in name and schema and schema.takes_any_name() else None

    def _find_leads(self, spot: Spot) -> set[str]:
        return {_through_marker(tag) for tag, _ in self._tags(spot, "")}

    def _tags(self, spot: Spot, begun: str) -> Iterator[tuple[str, Spot | None]]:
        """Each tag that may come here, and where it leads if another tag follows it at once."""
        spelling, schema = self.spelling, self._schemas.get(spot.tool)
        if spot.state is State.CONTENT:
            line_breaks = begun.partition("<")[0]
            yield line_breaks + spelling.wrapper, spot._replace(state=State.TOOL_CALLS)
        elif spot.state is State.TOOL_CALLS:
            for name in self._schemas if spot.has_room else ():
                if spot.allowed is None or name in spot.allowed:
                    opened = Spot(State.INVOKE, True, True, spot.allowed, name, spot.given)
                    yield spelling.invoke_head + name + INVOKE_TAIL, opened
            if spot.has_calls:
                yield spelling.wrapper_end.text + EOS, None
        elif spot.state is State.AFTER_CALLS:
            yield EOS, None
        elif spot.state is State.PARAMETER and schema is not None:
            yield spelling.parameter_end.text, spot._replace(state=State.INVOKE)
        elif schema is not None:
            yield from ((opener, None) for opener in self._openers(schema, spot.given, begun))
            if schema.is_satisfied_by(spot.given):
                closed = Spot(State.TOOL_CALLS, True, spot.has_room, spot.allowed, "", ())
                yield spelling.invoke_end.text, closed
                if not spot.given:
                    yield spelling.empty_invoke_end.text, closed

    def _openers(self, schema: Schema, given: tuple[str, ...], begun: str) -> Iterator[str]:
        head, names = self.spelling.parameter_head, [*schema.names(), *schema.required()]
        if schema.takes_any_name():
            yield head
            names.append(begun.removeprefix(head).partition('"')[0])
        for name in dict.fromkeys(names):
            if name not in given and not spelling_problem(name):
                yield from (head + name + tail for tail in _tails(schema.sole_type(name)))


def _tails(kind: str | None) -> list[str]:
    if kind == "string":
        return [STRING_TAIL]
    return [JSON_TAIL] if kind in _JSON_TYPES else [STRING_TAIL, JSON_TAIL]


def _through_marker(tag: str) -> str:
    return "".join(tag.partition(DSML)[:2])
