"""A tool's name: joined to its namespace, split from it, and checked."""

import re
from collections.abc import Mapping
from typing import Any, Final

_SEPARATOR: Final = "::"
_BREAKS_A_TAG: Final = re.compile(r'["<>\r\n]')


def namespace_of(outer: Mapping[str, Any], function: Mapping[str, Any]) -> tuple[str, str]:
    """The name and the description of a tool's or a call's namespace, each "" if it has none.

    It may stand beside `function` or inside it, as a name or as an object.
    """
    namespace = outer.get("namespace") or function.get("namespace") or ""
    if isinstance(namespace, Mapping):
        return f"{namespace.get('name') or ''}", f"{namespace.get('description') or ''}"
    return f"{namespace}", ""


def qualify(name: str, namespace: str) -> str:
    """`namespace::name`, unless there is no namespace or the name already has one."""
    return namespace + _SEPARATOR + name if namespace and _SEPARATOR not in name else name


def member_name(name: str, namespace: str, has_namespaces: bool) -> str:
    """The name that the model reads and writes, in a dialect with namespaces or without."""
    return qualify(name, namespace) if has_namespaces or not namespace else f"{namespace}__{name}"


def describe_member(lead: str, description: object) -> str:
    """A tool's description, after what its namespace says of all its tools."""
    return f"{lead}\n{description}"


def split_name(qualified: str) -> tuple[str | None, str]:
    """The namespace, which may be empty and is None if there is none, and the bare name."""
    namespace, separator, name = qualified.partition(_SEPARATOR)
    return (namespace, name) if separator else (None, qualified)


def namespace_problem(qualified: str, namespace: str = "") -> str | None:
    """Why a dialect with namespaces has no tool of this name in `namespace`, if so."""
    if qualified.count(_SEPARATOR) > 1:
        return f"{qualified!r} has more than one namespace"
    if namespace and not qualified.startswith(namespace + _SEPARATOR):
        return f"{qualified!r} is not in namespace {namespace!r}"
    return None


def spelling_problem(name: str) -> str | None:
    """Why a model could not call a tool of this name, which stands inside a tag, if so."""
    if not name or _BREAKS_A_TAG.search(name):
        return 'must not be empty, or hold ", <, > or a line break'
    return None
