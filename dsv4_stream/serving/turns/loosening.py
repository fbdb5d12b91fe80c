"""A schema, cut down to the keywords that every engine's grammar is known to compile.

What is left out is still checked in the reply.
"""

import re
from collections.abc import Mapping
from typing import Any, Final

from dsv4_stream.parsing.arguments.schemas import pointed_at

_DEEPEST: Final = 12  # engines limit nesting; below this, any value is allowed
_TYPES: Final = ("object", "array", "string", "integer", "number", "boolean", "null")
_FORMATS: Final = ("date", "time", "date-time", "uuid", "email", "ipv4", "ipv6")
_BRANCHES: Final = ("$ref", "anyOf", "oneOf", "allOf")
# Each of these can declare names that `properties` does not list.
_MORE_NAMES: Final = (*_BRANCHES, "patternProperties", "if", "dependentSchemas", "dependencies")
# Anchored, and of counted ASCII letters and classes of them, so it cannot match the marker.
_PLAIN_PATTERN: Final = re.compile(
    r"\^(([\w @:-]|\[[\w .]+(-\w[\w .]*)*-?\])([*+?]|\{\d\d?(,\d?\d?)?\})?)+\$", re.ASCII
)


def loosen(schema: Mapping[str, Any]) -> dict[str, Any]:
    """xgrammar takes no escape in a string that has a length, and few digits in a bounded float."""
    targets: list[Any] = []
    numbers: dict[int, int] = {}

    def visit(node: Any, depth: int) -> dict[str, Any]:
        if not isinstance(node, dict) or depth > _DEEPEST:
            return {}
        choices = [node["const"]] if "const" in node else _listed(node.get("enum"))
        if choices and not any(isinstance(each, (dict, list)) for each in choices):
            return {"enum": choices}
        branches = [key for key in _BRANCHES if key in node]
        if len(branches) == 1 and not node.keys() & {"properties", "required", "items"}:
            return branch(branches[0], node[branches[0]], depth)
        declared = node.get("type", "object" if "properties" in node else None)
        kinds = [kind for kind in _listed(declared) if kind in _TYPES]
        kinds += ["null"] if kinds and node.get("nullable") else []
        return _any_of([{"type": kind, **typed(kind, node, depth + 1)} for kind in kinds])

    def branch(key: str, value: Any, depth: int) -> dict[str, Any]:
        if key != "$ref":
            is_union = key != "allOf" or len(_listed(value)) == 1
            return _any_of([visit(each, depth + 1) for each in _listed(value)] if is_union else [])
        target = pointed_at(value, schema)
        if not isinstance(target, dict) or "$ref" in target:  # which could be a bare cycle
            return {}
        if numbers.setdefault(id(target), len(targets)) == len(targets):
            targets.append(target)
        return {"$ref": f"#/$defs/{numbers[id(target)]}"}

    def typed(kind: str, node: Mapping[str, Any], depth: int) -> dict[str, Any]:
        if kind == "object":
            return members(node, depth)
        if kind == "array":
            items = visit(None if "prefixItems" in node else node.get("items"), depth)
            return {"items": items, **_bounds(node, "minItems", "maxItems", least=0)}
        if kind == "string":
            return _text_rule(node)
        return _bounds(node, "minimum", "maximum") if kind == "integer" else {}

    def members(node: Mapping[str, Any], depth: int) -> dict[str, Any]:
        listed = node.get("properties")
        listed = listed if isinstance(listed, dict) else {}
        required = [name for name in _listed(node.get("required")) if isinstance(name, str)]
        # An engine allows no other names unless it is told to.
        others = node.get("additionalProperties", node.get("unevaluatedProperties", not listed))
        if any(key in node for key in _MORE_NAMES) or not listed.keys() >= set(required):
            others = True
        if others is True and not listed and not required:
            return {}
        return {
            "properties": {name: visit(listed.get(name), depth) for name in [*listed, *required]},
            "required": required,
            "additionalProperties": visit(others, depth) or others is not False,
        }

    loose = visit(schema, 0)
    definitions = {str(at): visit(target, 0) for at, target in enumerate(targets)}  # it grows
    return {**loose, "$defs": definitions} if definitions else loose


def _text_rule(node: Mapping[str, Any]) -> dict[str, Any]:
    if node.get("format") in _FORMATS:
        return {"format": node["format"]}
    pattern = str(node.get("pattern")).replace(r"\d", "[0-9]")
    return {"pattern": pattern} if _PLAIN_PATTERN.fullmatch(pattern) else {}


def _bounds(node: Mapping[str, Any], low: str, high: str, least: int = -(2**31)) -> dict[str, int]:
    kept = {key: node[key] for key in (low, high) if type(node.get(key)) is int}
    ordered = [least, *kept.values(), 2**31 - 1]
    return kept if ordered == sorted(ordered) else {}


def _any_of(options: list[dict[str, Any]]) -> dict[str, Any]:
    if not options or {} in options:
        return {}
    return options[0] if len(options) == 1 else {"anyOf": options}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
