"""The tools of a Messages request."""

from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.json_text import to_json
from dsv4_stream.messages.body import ChangedTool, MessagesTool, MessagesToolChoice
from dsv4_stream.serving.requests.catalog import Catalog
from dsv4_stream.serving.requests.tools import OfferedTool, ToolChoice, offer


class MessagesCatalog(Catalog):
    def __init__(self, dialect: Dialect, listed: list[MessagesTool]) -> None:
        super().__init__(dialect)
        self._left_out_names: set[str] = set()
        # A deferred tool is found through another. With no such tool it could never be called.
        searches_on_server = any(tool.type.startswith("tool_search_tool") for tool in listed)
        shows_any = any(tool.type == "custom" and not tool.defer_loading for tool in listed)
        for index, tool in enumerate(listed):
            for made in self._offer(tool, f"tools[{index}]", shows_any and not searches_on_server):
                self.declare(made)

    def named(self, changed: ChangedTool, place: str) -> list[OfferedTool]:
        """The tool that a change is about, unless only a server could run it."""
        if changed.definition is not None:
            return self._offer(changed.definition, f"{place}.tool.definition", False)
        if changed.type == "tool_reference" and changed.name in self.known:
            return [self.known[changed.name]]
        self.left_out.append(changed.type)
        return []

    def choice(self, given: MessagesToolChoice) -> ToolChoice:
        """A call that only a server tool could make is not forced: the model answers without it."""
        if given.type == "tool":
            is_left_out = given.name in self._left_out_names
            return ToolChoice() if is_left_out else ToolChoice("named", [(given.name, "")])
        if given.type == "any":
            return ToolChoice("auto" if self._left_out_names and not self.known else "required")
        return ToolChoice(given.type)

    def _offer(self, tool: MessagesTool, place: str, can_defer: bool) -> list[OfferedTool]:
        if tool.type != "custom":
            self.left_out.append(tool.type)
            self._left_out_names.add(tool.name)
            return []
        examples = [f"Example input: {to_json(example)}" for example in tool.input_examples or ()]
        made = offer(
            self.dialect,
            f"{place}.name",
            tool.name,
            "\n".join(filter(None, [tool.description, *examples])),
            tool.input_schema,
            is_strict=tool.strict,
            is_deferred=tool.defer_loading and can_defer,
        )
        return [made]
