"""Which parameters a tool can take. Where its schema is unclear, the answer is generous."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from dsv4_stream.format.names import spelling_problem
from dsv4_stream.format.tags import JSON_TAIL, STRING_TAIL
from dsv4_stream.parsing.arguments.schemas import (
    ALL_BRANCHES,
    Schema,
    as_mapping,
    as_sequence,
    parts_of,
)

_JSON_TYPES: Final = ("integer", "number", "boolean", "array", "object", "null")


class ToolParameters(NamedTuple):
    names: frozenset[str]
    required: frozenset[str]
    takes_any_name: bool
    openers: list[tuple[str, str]]  # sorted: an opener from its name on, and that name


def read_parameters(tool: str, root: object) -> ToolParameters:
    if not isinstance(root, Mapping) and root not in (None, True):
        raise ValueError(f"the parameters of tool {tool!r} are not a JSON Schema object")
    schema, parts = Schema(root), parts_of(root, root, ALL_BRANCHES)
    for name in (tool, *schema.required()):
        if problem := spelling_problem(name):
            raise ValueError(f"tool {tool!r} cannot be called: {name!r} {problem}")
    mentioned = [*schema.names(), *(name for part in parts for name in _demanded(part))]
    names = {name for name in mentioned if isinstance(name, str) and not spelling_problem(name)}
    tails = dict.fromkeys(names, (STRING_TAIL, JSON_TAIL)) | dict(_sole_tails(root, names))
    openers = sorted((name + tail, name) for name in names for tail in tails[name])
    required = frozenset(schema.required())
    return ToolParameters(frozenset(names), required, schema.takes_any_name(), openers)


def _demanded(part: Mapping[Any, Any]) -> Iterator[object]:
    """The names that a schema requires, or on which it makes something depend."""
    yield from as_sequence(part.get("required"))
    for keyword in ("dependentRequired", "dependentSchemas", "dependencies"):
        for name, others in as_mapping(part.get(keyword)).items():
            yield from (name, *as_sequence(others))


def _sole_tails(root: object, names: set[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Only a type that holds for every call settles the `string` attribute."""
    for part in parts_of(root, root, ("allOf",)):
        for name, listed in as_mapping(part.get("properties")).items():
            kind = None if as_mapping(listed).get("nullable") else as_mapping(listed).get("type")
            if name in names and (kind == "string" or kind in _JSON_TYPES):
                yield name, (STRING_TAIL if kind == "string" else JSON_TAIL,)
