"""The tools of a Responses request, which may arrive anywhere in its input."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from dsv4_stream.errors import RequestError
from dsv4_stream.responses.body import (
    ResponsesTool,
    ResponsesToolChoice,
    ToolDefinition,
    ToolReference,
    ToolUpdate,
)
from dsv4_stream.serving.requests import tools
from dsv4_stream.serving.requests.catalog import Catalog
from dsv4_stream.serving.requests.tools import OfferedTool, ToolChoice

SEARCH: Final = "tool_search"


def runs_at_client(tool: ToolDefinition) -> bool:
    if tool.type == SEARCH:
        return tool.execution == "client"
    return tool.type in ("function", "custom", "namespace")


class ResponsesCatalog(Catalog):
    def read(self, listed: list[ResponsesTool], place: str, *, is_late: bool = False) -> None:
        """Offer the tools of a list, from the start or from this point of the conversation."""
        made = [self._offer(*member) for member in self._members(listed, place)]
        # Without a search, nothing could ever load a deferred tool.
        can_search = any(tool.is_search for tool in [self.known.get(SEARCH), *made] if tool)
        late: dict[str, OfferedTool] = {}
        for tool in made:
            other = late.get(tool.shown.name) or self.known.get(tool.shown.name, tool)
            if (other.name, other.namespace) != (tool.name, tool.namespace):
                raise RequestError(place, f"two tools would both be named {tool.shown.name!r}")
            is_hidden = tool.is_deferred and can_search
            if is_late and not is_hidden:
                late[tool.shown.name] = tool
            else:
                self.declare(replace(tool, is_deferred=is_hidden))
        self.add(list(late.values()))

    def load(self, listed: list[ResponsesTool], place: str) -> str:
        """Offer what a search found, and return its result. It is history: nothing is refused."""
        found, summary = [], []
        for tool, inner, namespace in self._members(listed, place):
            try:
                found.append(self._offer(tool, inner, namespace))
            except RequestError as error:
                self.left_out.append(error.place)
            else:
                summary.append(_summarize(tool, namespace))
        return self.find(found, json.dumps(summary, ensure_ascii=False, separators=(",", ":")))

    def update(self, change: ToolUpdate, place: str) -> None:
        """To replace is to remove all, and add. The model hears only of removals that last."""
        if change.replace is not None:
            self.remove(self.offered())
        self.remove([tool for each in change.remove for tool in self._named(each)])
        entries = [*(change.replace or ()), *change.add]
        self.add([t for each in entries if each.reference for t in self._named(each.reference)])
        self.read([each.definition for each in entries if each.definition], place, is_late=True)

    def choice(self, given: ResponsesToolChoice) -> ToolChoice:
        """A choice that only a tool which was left out could meet leaves the model free."""
        if given.type in ("auto", "none"):
            return ToolChoice("auto" if given.type == "auto" else "none")
        if given.type == "required":
            return ToolChoice("auto" if self.left_out and not self.known else "required")
        if given.type == "allowed_tools":
            only = [name for each in given.tools for name in self._names(each)]
            return ToolChoice(given.mode if only else "auto", only)
        only = self._names(given)
        if not only:
            return ToolChoice()
        return ToolChoice("named" if len(only) == 1 else "required", only)

    def _names(self, wanted: ToolReference) -> list[tuple[str, str]]:
        if wanted.type in ("function", "custom"):
            return [(wanted.name, wanted.namespace)]
        named = [tool for tool in self._named(wanted) if tool.shown.name not in self._removed]
        return [(tool.name, tool.namespace) for tool in named]

    def _named(self, wanted: ToolReference) -> list[OfferedTool]:
        if wanted.type == "namespace":
            self._spend(10 * len(self.known))
            named = [tool for tool in self.known.values() if tool.namespace == wanted.name]
        else:
            name = SEARCH if wanted.type == SEARCH else wanted.name
            tool = self.known.get(tools.model_name(self.dialect, name, wanted.namespace))
            named = [tool] if tool and wanted.type in ("function", "custom", SEARCH) else []
        if not named:
            self.left_out.append(wanted.type)
        return named

    def _members(
        self, listed: list[ResponsesTool], place: str
    ) -> Iterator[tuple[ToolDefinition, str, tuple[str, str]]]:
        """Each tool that can be offered, with its place and its namespace."""
        for index, tool in enumerate(listed):
            is_group = tool.type == "namespace"
            group = (tool.name, tool.description) if is_group else ("", "")
            for position, member in enumerate(tool.tools if is_group else [tool]):
                if is_group and not position and not self.dialect.namespaces:
                    # Such a dialect has no place for what a namespace says of all its tools.
                    described = "\n".join(filter(None, [tool.description, member.description]))
                    member = member.model_copy(update={"description": described})
                if runs_at_client(member):
                    inner = f".tools[{position}]" if is_group else ""
                    yield member, f"{place}[{index}]{inner}", group
                else:
                    self.left_out.append(member.type)

    def _offer(self, tool: ToolDefinition, place: str, namespace: tuple[str, str]) -> OfferedTool:
        is_search = tool.type == SEARCH
        made = tools.offer(
            self.dialect,
            f"{place}.name",
            SEARCH if is_search else tool.name,
            tools.describe_custom(tool.description, tool.format.syntax, tool.format.definition),
            tool.parameters,
            namespace=namespace,
            is_custom=tool.type == "custom",
            is_strict=tool.strict,
            is_deferred=tool.defer_loading,
        )
        return replace(made, is_search=True) if is_search else made


def _summarize(tool: ToolDefinition, namespace: tuple[str, str]) -> dict[str, Any]:
    """A found tool, as deepseek-recipe lists it in the result of a search."""
    fields: dict[str, Any] = {"type": tool.type, "name": tool.name}
    if tool.type == "function":
        given = tool.model_dump(exclude_unset=True)
        fields |= {key: given.get(key) for key in ("description", "parameters", "strict")}
    name, description = namespace
    return fields | ({"namespace": {"name": name, "description": description}} if name else {})
