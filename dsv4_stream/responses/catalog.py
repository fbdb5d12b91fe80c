"""The tools of a Responses request, which may arrive anywhere in its input."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.tools import spell_tools
from dsv4_stream.responses.body import Choice, Function, ListedTool, ToolReference
from dsv4_stream.serving import tools
from dsv4_stream.serving.tools import OfferedTool, ToolChoice

SEARCH: Final = "tool_search"


def runs_at_client(tool: Function) -> bool:
    if tool.type == SEARCH:
        return tool.execution == "client"
    return tool.type in ("function", "custom", "namespace")


class ToolCatalog:
    """A tool that comes late is written where it comes, so that the cached prefix survives."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._tools: dict[str, OfferedTool] = {}
        self.left_out: list[str] = []

    def offered(self) -> list[OfferedTool]:
        return list(self._tools.values())

    def add(self, listed: list[ListedTool], place: str, *, is_late: bool = False) -> str:
        """Offer tools. Returns the schemas to write at this point of the conversation, if any."""
        # Only the list at the start tells the model how to call, so it must have something.
        is_late = is_late and any(not tool.is_deferred for tool in self._tools.values())
        made = [self._offer(*member) for member in self._members(listed, place)]
        can_search = any(tool.is_search for tool in [*self._tools.values(), *made])
        written = []
        for tool in made:
            # Without a search, nothing could ever load it.
            is_hidden = tool.is_deferred and can_search
            known = self._keep(replace(tool, is_deferred=is_hidden or is_late))
            if (known.name, known.namespace) != (tool.name, tool.namespace):
                raise RequestError(place, f"two tools would both be named {tool.shown.name!r}")
            if is_late and not is_hidden:
                written.append(tool.shown)
        return spell_tools(written)

    def load(self, found: list[ListedTool], place: str) -> str:
        """Offer what a search found, and return its schemas. It is history: nothing is refused."""
        written = []
        for member in self._members(found, place):
            try:
                tool = self._offer(*member)
            except RequestError as error:
                self.left_out.append(error.place)
            else:
                self._keep(replace(tool, is_deferred=True))
                written.append(tool.shown)
        return spell_tools(written)

    def choice(self, given: Choice) -> ToolChoice:
        """A choice that only a tool which was left out could meet leaves the model free."""
        if given.type in ("auto", "none"):
            return ToolChoice("auto" if given.type == "auto" else "none")
        if given.type == "required":
            return ToolChoice("auto" if self.left_out and not self._tools else "required")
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
        offered = self._tools.values()
        if wanted.type == "namespace":
            names = [(t.name, t.namespace) for t in offered if t.namespace == wanted.name]
        else:
            names = [(t.name, "") for t in offered if t.is_search and wanted.type == SEARCH]
        if not names:
            self.left_out.append(wanted.type)
        return names

    def _keep(self, tool: OfferedTool) -> OfferedTool:
        """What is listed at the start stays as it is; a later definition replaces any other."""
        known = self._tools.get(tool.shown.name)
        if known is None or (known.is_deferred and known.namespace == tool.namespace):
            known = self._tools[tool.shown.name] = tool
        return known

    def _members(
        self, listed: list[ListedTool], place: str
    ) -> Iterator[tuple[Function, str, tuple[str, str]]]:
        """Each tool that can be offered, with its place and its namespace."""
        for index, tool in enumerate(listed):
            is_group = tool.type == "namespace"
            group = (tool.name, tool.description) if is_group else ("", "")
            for position, member in enumerate(tool.tools if is_group else [tool]):
                if is_group and not position and not self._dialect.namespaces:
                    # Such a dialect has no place for what a namespace says of all its tools.
                    lead = "\n".join(filter(None, [tool.description, member.description]))
                    member = member.model_copy(update={"description": lead})
                if runs_at_client(member):
                    inner = f".tools[{position}]" if is_group else ""
                    yield member, f"{place}[{index}]{inner}", group
                else:
                    self.left_out.append(member.type)

    def _offer(self, tool: Function, place: str, namespace: tuple[str, str]) -> OfferedTool:
        is_search = tool.type == SEARCH
        made = tools.offer(
            self._dialect,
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
