"""What the request's tools declare. Any shape is read, and nothing before it is needed."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, Final, final
from urllib.parse import unquote

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.format.names import member_name, namespace_of
from dsv4_stream.format.sdk_objects import dump_model

WRAPPING_NAMES: Final = frozenset(
    ["arguments", "input"]
)  # a model may put all its arguments in one
_COMBINATORS: Final = ("anyOf", "oneOf", "allOf")
_BY_PARAMETER: Final = ("dependentSchemas", "dependencies")
ALL_BRANCHES: Final = (*_COMBINATORS, "if", "then", "else", *_BY_PARAMETER)
_FOR_OTHERS: Final = ("additionalProperties", "unevaluatedProperties", "patternProperties")
FREE_FORM: Final = {  # the parameters of a custom tool
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
}
_OF_CUSTOM_TOOL: Final = dict(FREE_FORM)  # known by identity: a function may have those too


@final
@mypyc_attr(serializable=True)
class Schema:
    """The parameters of one declared tool."""

    def __init__(self, schema: object) -> None:
        self._root = schema
        self._properties: dict[object, object] = {}
        self._takes_others = self._says_which = False
        for part in parts_of(schema, schema, _COMBINATORS):
            self._properties.update(as_mapping(part.get("properties")))
            if "properties" in part or "additionalProperties" in part:
                self._says_which = True
        self._lists_any = bool(self._properties)
        for part in parts_of(schema, schema, ALL_BRANCHES):
            for name in as_mapping(part.get("properties")):
                self._properties.setdefault(name, None)  # under a condition, its type is unsure
            is_unread = "$ref" in part and pointed_at(part["$ref"], schema) is None
            if is_unread or any(part.get(each, False) is not False for each in _FOR_OTHERS):
                self._takes_others = True
        self._required = [
            name
            for part in parts_of(schema, schema, ("allOf",))
            for name in as_sequence(part.get("required"))
            if isinstance(name, str)
        ]

    def lists(self, name: str) -> bool:
        return name in self._properties

    def allows(self, name: str) -> bool:
        """Whether a repaired call may have it. A sign at its edge may be the slip's."""
        return name in self._properties or (self.is_open() and (name[:1] + name[-1:]).isalnum())

    def is_open(self) -> bool:
        """Whether it takes parameters that it does not list."""
        return self._takes_others or not self._lists_any

    def takes_any_name(self) -> bool:
        """Like `is_open`, except that an empty `properties` means a tool with no parameters."""
        return self._takes_others or not self._says_which

    def required(self) -> list[str]:
        return self._required

    def names(self) -> list[str]:
        return [name for name in self._properties if isinstance(name, str) and name]

    def is_satisfied_by(self, given: Container[str]) -> bool:
        return all(name in given for name in self._required)

    def types(self, name: str) -> set[str]:
        """The JSON Schema types that a parameter may have; empty if it does not say."""
        types: set[str] = set()
        for part in parts_of(self._properties.get(name), self._root, _COMBINATORS):
            declared = part.get("type")
            if declared is not None:
                types.update(str(each) for each in as_sequence(declared) or [declared])
                continue
            choices = [part["const"]] if "const" in part else as_sequence(part.get("enum"))
            types.update(_type_of(choice) for choice in choices)
        return types


@final
@mypyc_attr(serializable=True)
class Toolbox:
    """The request's tool list."""

    def __init__(self, tools: Sequence[object], has_namespaces: bool) -> None:
        self._listed = check_tools(tools)
        self._has_namespaces = has_namespaces
        self._schemas: dict[str, object] | None = None
        self._tools: dict[str, Schema] = {}

    def is_empty(self) -> bool:
        return not self._listed

    def declares(self, name: str) -> bool:
        # Every turn with a call asks this once, so the usual shapes are not read in full.
        for tool in self._listed if self._schemas is None and not self._has_namespaces else ():
            function = tool.get("function", tool) if isinstance(tool, dict) else None
            if isinstance(function, dict) and function.get("name") == name:
                return "tools" not in function or name in self._read()  # it may be a namespace
        return name in self._read()

    def find(self, name: str) -> Schema | None:
        schemas = self._read()
        if name not in self._tools and name in schemas:
            self._tools[name] = Schema(schemas[name])
        return self._tools.get(name)

    def is_custom(self, name: str) -> bool:
        """Whether the tool takes free-form text, which the model writes as `input`."""
        return self._read().get(name) is _OF_CUSTOM_TOOL

    def names(self) -> list[str]:
        return [name for name in self._read() if name]

    def _read(self) -> dict[str, object]:
        if self._schemas is None:
            self._schemas = dict(read_tools(self._listed, self._has_namespaces))
        return self._schemas


def check_tools(tools: object) -> Sequence[object]:
    if not isinstance(tools, (list, tuple)):
        raise TypeError(f"tools must be a list of tools, not {type(tools).__name__}")
    return tools


def read_tools(
    tools: Sequence[object], has_namespaces: bool, namespace: str = ""
) -> list[tuple[str, object]]:
    """Each tool's name as the model writes it, or "" if it has none, and its schema."""
    found: list[tuple[str, object]] = []
    for tool in tools:
        outer = as_mapping(dump_model(tool))
        inner = as_mapping(outer.get("function") or outer.get("custom")) or outer
        name, kind = str(inner.get("name") or ""), outer.get("type")
        if kind == "namespace":
            found += read_tools(as_sequence(outer.get("tools")), has_namespaces, name)
            continue
        if name:
            group = namespace or (namespace_of(outer, inner)[0] if has_namespaces else "")
            name = member_name(name, group, has_namespaces)
        is_custom = kind == "custom" and "input_schema" not in inner  # Anthropic's is a function
        schema = inner.get("parameters") or inner.get("input_schema")
        found.append((name, _OF_CUSTOM_TOOL if is_custom else schema))
    return found


def parts_of(schema: object, root: object, keywords: tuple[str, ...]) -> list[Mapping[Any, Any]]:
    """A schema, with all that it refers to or combines. Each comes once, so cycles end."""
    parts: dict[int, Mapping[Any, Any]] = {}
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Mapping) and id(part) not in parts:
            parts[id(part)] = part
            if "$ref" in part:
                waiting.append(pointed_at(part["$ref"], root))
            for keyword in keywords:
                if keyword in part:
                    inner = part[keyword]
                    is_map = keyword in _BY_PARAMETER
                    waiting += (
                        as_mapping(inner).values() if is_map else as_sequence(inner) or [inner]
                    )
    return list(parts.values())


def pointed_at(reference: object, root: Any) -> Any:
    """The part of the schema `root` that a `$ref` names. None if that is elsewhere, or nowhere."""
    start, *steps = unquote(str(reference)).split("/")
    for step in steps:
        try:
            key = step.replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return root if start == "#" else None


def _type_of(value: object) -> str:
    if value is None:
        return "null"
    return "string" if isinstance(value, str) else "other"


def as_mapping(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, (dict, Mapping)) else {}  # the first is quicker


def as_sequence(value: object) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else ()
