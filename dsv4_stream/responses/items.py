"""The items of a response, and how each kind is spelt in a stream."""

from __future__ import annotations

from typing import Any, Final, NamedTuple

from dsv4_stream.serving.frames import load_arguments
from dsv4_stream.serving.tools import OfferedTool, custom_input


class Kind(NamedTuple):
    type: str
    id_prefix: str
    field: str  # where the item holds its text
    text_event: str = ""  # what comes before `.delta` and `.done`, if the text is streamed
    part_type: str = ""  # if `field` is a list of parts
    part_event: str = "content_part"


REASONING: Final = Kind("reasoning", "rs", "content", "reasoning_text", "reasoning_text")
SUMMARY: Final = Kind(
    "reasoning", "rs", "summary", "reasoning_summary_text", "summary_text", "reasoning_summary_part"
)
MESSAGE: Final = Kind("message", "msg", "content", "output_text", "output_text")
FUNCTION_CALL: Final = Kind("function_call", "fc", "arguments", "function_call_arguments")
CUSTOM_CALL: Final = Kind("custom_tool_call", "ctc", "input", "custom_tool_call_input")
SEARCH_CALL: Final = Kind("tool_search_call", "tsc", "arguments")

# An event without its number: its name after `response.`, and its fields.
Notice = tuple[str, dict[str, Any]]


def call_kind(tool: OfferedTool | None) -> Kind:
    if tool is None:
        return FUNCTION_CALL
    return CUSTOM_CALL if tool.is_custom else SEARCH_CALL if tool.is_search else FUNCTION_CALL


def call_text(kind: Kind, arguments: str) -> str:
    return custom_input(arguments) if kind is CUSTOM_CALL else arguments


def call_fields(name: str, tool: OfferedTool | None) -> dict[str, Any]:
    """What the client calls the tool that the model calls `name`."""
    if tool is None:
        return {"name": name}
    if tool.is_search:
        return {"execution": "client"}
    return {"name": tool.name, **({"namespace": tool.namespace} if tool.namespace else {})}


class Item:
    """One item of the output, whose text is the sum of `pieces`."""

    def __init__(self, kind: Kind, index: int, unique: str, fields: dict[str, Any]) -> None:
        self.kind = kind
        self.fields = fields
        self.pieces: list[str] = []
        self.status = "in_progress"
        self._index = index
        self._id = f"{kind.id_prefix}_{index}_{unique}"
        self._place: dict[str, Any] = {"item_id": self._id, "output_index": index}
        if kind.part_type:
            self._place[f"{kind.field}_index"] = 0

    @property
    def is_cut_call(self) -> bool:
        return not self.kind.part_type and self.status != "completed"

    def as_dict(self) -> dict[str, Any]:
        return self._holding("".join(self.pieces))

    def opening(self) -> list[Notice]:
        notices = [self._notice("added", {**self._holding(""), **self._emptied()})]
        if self.kind.part_type:
            part = {**self._place, "part": self._part("")}
            notices.append((f"{self.kind.part_event}.added", part))
        return notices

    def delta(self) -> Notice:
        """All of a delta but its text."""
        logprobs: dict[str, Any] = {"logprobs": []} if self.kind is MESSAGE else {}
        return f"{self.kind.text_event}.delta", {**self._place, **logprobs}

    def closing(self) -> list[Notice]:
        kind, text = self.kind, "".join(self.pieces)
        notices: list[Notice] = []
        # Some clients run a call as soon as its arguments are said to be done.
        if kind.text_event and not self.is_cut_call:
            key = "text" if kind.part_type else kind.field
            notices.append((f"{kind.text_event}.done", {**self.delta()[1], key: text}))
        if kind.part_type:
            notices.append((f"{kind.part_event}.done", {**self._place, "part": self._part(text)}))
        return [*notices, self._notice("done", self._holding(text))]

    def _notice(self, step: str, item: dict[str, Any]) -> Notice:
        return f"output_item.{step}", {"output_index": self._index, "item": item}

    def _emptied(self) -> dict[str, Any]:
        return {self.kind.field: []} if self.kind.part_type else {}

    def _holding(self, text: str) -> dict[str, Any]:
        kind = self.kind
        value: object = [self._part(text)] if kind.part_type else text
        if kind is SEARCH_CALL:
            value = load_arguments(text or "{}")
        head = {"type": kind.type, "id": self._id, "status": self.status}
        return {**head, **self.fields, kind.field: value}

    def _part(self, text: str) -> dict[str, Any]:
        more: dict[str, Any] = {"annotations": [], "logprobs": []} if self.kind is MESSAGE else {}
        return {"type": self.kind.part_type, "text": text, **more}
