"""The tools of a request whose history may add to them, search them and remove some."""

from typing import Any

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import UPDATED_TOOLS_HEAD, Dialect
from dsv4_stream.prompt.messages import Tool
from dsv4_stream.prompt.tools import spell_tools
from dsv4_stream.serving.requests.tools import OfferedTool

_MORE_TOOLS_HEAD = "\n\nThese tools are now available too:\n"
# A short reference stands for a long schema, or for many tools, so the body's size is no bound.
_MOST_WORK = 16_000_000  # characters of schemas; to look at a tool counts as ten


class Catalog:
    """A change is written where it happens, so that the cached prefix survives."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.known: dict[str, OfferedTool] = {}  # by the name that the model reads
        self.left_out: list[str] = []
        self._listed: dict[str, Tool] = {}
        self._removed: set[str] = set()
        # The changes that the model has not been told of.
        self._new: list[Tool] = []
        self._gone: list[str] = []
        self._work = 0

    def offered(self) -> list[OfferedTool]:
        self._spend(10 * len(self.known))
        return [tool for name, tool in self.known.items() if name not in self._removed]

    def settled(self) -> dict[str, Any]:
        """The fields of a `Request` on its tools."""
        return {
            "tools": self.offered(),
            "listed": list(self._listed.values()),
            "removed_tools": sorted(self._removed),
            "left_out": list(dict.fromkeys(self.left_out)),
        }

    def declare(self, tool: OfferedTool) -> None:
        """Offer a tool from the start. Unless it is deferred, it is listed there."""
        if tool.shown.name not in self._listed:
            self._keep([tool])
            if not tool.is_deferred:
                self._listed[tool.shown.name] = tool.shown

    def add(self, tools: list[OfferedTool]) -> None:
        """Offer tools from here on."""
        if self._listed:
            self._new += self._keep(tools)
        else:  # only the list at the start tells the model how to call
            self._listed = {tool.name: tool for tool in self._keep(tools)}

    def find(self, tools: list[OfferedTool], summary: str) -> str:
        """Offer what a search found. Its result is the schemas, or in `v4.1` the `summary`."""
        if not self.dialect.system_turns:
            return self._spell(self._keep(tools)) or "No tools were found."
        self._new += self._keep(tools)
        return summary

    def remove(self, tools: list[OfferedTool]) -> None:
        self._gone += [tool.shown.name for tool in tools if tool.shown.name not in self._removed]
        self._removed.update(tool.shown.name for tool in tools)

    def with_changes(self, text: str = "") -> str:
        """The text of a system message, followed by the changes since the last one."""
        has_marker, changes = self.dialect.system_turns, ""
        if self._new:
            head = UPDATED_TOOLS_HEAD if has_marker else _MORE_TOOLS_HEAD
            changes += head + self._spell(self._new)
        if gone := [name for name in self._gone if name in self._removed]:
            changes += f"\n\nThese tools are no longer available: {', '.join(gone)}"
        self._new, self._gone = [], []
        return text + (changes if text or has_marker else changes.lstrip())

    def _spell(self, tools: list[Tool]) -> str:
        lines = []
        for tool in tools:
            lines.append(spell_tools([tool]))
            self._spend(len(lines[-1]))
        return "\n".join(lines)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise RequestError("tools", "the history finds and changes them too often")

    def _keep(self, tools: list[OfferedTool]) -> list[Tool]:
        for tool in tools:
            self.known[tool.shown.name] = tool
            self._removed.discard(tool.shown.name)
        return [tool.shown for tool in tools]
