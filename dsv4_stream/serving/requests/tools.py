"""The tools of a request: what the model reads of each, and which of them it may call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.names import (
    describe_member,
    member_name,
    namespace_problem,
    qualify,
    spelling_problem,
    split_name,
)
from dsv4_stream.parsing.arguments.schemas import FREE_FORM
from dsv4_stream.prompt.messages import Tool


@dataclass(frozen=True)
class OfferedTool:
    """Make one with `offer`."""

    shown: Tool  # what the model reads
    name: str  # with `namespace`, what the client calls it
    namespace: str = ""
    is_custom: bool = False  # it takes free-form text, as the one parameter `input`
    is_strict: bool = False
    is_deferred: bool = False  # callable, but not listed at the start of the prompt
    is_search: bool = False  # the client answers its calls with more tools


@dataclass(frozen=True)
class ToolChoice:
    mode: Literal["auto", "none", "required", "named"] = "auto"
    # The only tools to offer, each as a name and a namespace, if any. One if it is "named".
    only: Sequence[tuple[str, str]] | None = None


def model_name(dialect: Dialect, name: str, namespace: str) -> str:
    """The name that the model reads and writes for a tool."""
    return member_name(name, namespace, dialect.namespaces)


def offer(
    dialect: Dialect,
    place: str,
    name: str,
    description: str = "",
    parameters: dict[str, Any] | None = None,
    *,
    namespace: tuple[str, str] = ("", ""),
    is_custom: bool = False,
    is_strict: bool = False,
    is_deferred: bool = False,
) -> OfferedTool:
    """A tool, checked. `namespace` is a name and a description; `place` is that of its name."""
    group, about_group = namespace
    shown = model_name(dialect, name, group)
    problem = spelling_problem(shown) or (dialect.namespaces and namespace_problem(shown, group))
    if problem:
        raise RequestError(place, problem)
    if about_group and dialect.namespaces:
        description = describe_member(about_group, description)
    tool = Tool(shown, description, FREE_FORM if is_custom else parameters)
    return OfferedTool(tool, name, group, is_custom, is_strict, is_deferred)


def describe_custom(description: str, syntax: str = "", grammar: str = "") -> str:
    """A custom tool's description, with the grammar of its input if it has one."""
    rule = f"The input must match this {syntax} grammar:\n{grammar}" if grammar else ""
    return "\n\n".join(filter(None, [description, rule]))


def choose(tools: Sequence[OfferedTool], choice: ToolChoice, place: str) -> list[OfferedTool]:
    """The tools that the model gets."""
    if choice.mode == "none":
        return []
    if choice.only is not None:
        wanted = {id(_find(tools, name, namespace, place)) for name, namespace in choice.only}
        tools = [tool for tool in tools if id(tool) in wanted]
    if choice.mode == "required" and not tools:
        raise RequestError(place, '"required" needs at least one tool')
    return list(tools)


def _find(tools: Sequence[OfferedTool], name: str, namespace: str, place: str) -> OfferedTool:
    qualified = qualify(name, namespace)
    exact = [t for t in tools if qualified in (qualify(t.name, t.namespace), t.shown.name)]
    bare = [] if namespace else [t for t in tools if split_name(t.name)[1] == name]
    if exact or len(bare) == 1:
        return (exact or bare)[0]
    hint = ", with its namespace" if bare else ""
    raise RequestError(place, f"must name one of the tools{hint}")
