"""The items of a response, and how each kind is spelt in a stream.

They are made as JSON text: a stream repeats an item's text four times, and it is escaped once.
"""

from typing import Final, final

from dsv4_stream.format.json_text import custom_input
from dsv4_stream.serving.replies.frames import compact, load_arguments, quote_ascii
from dsv4_stream.serving.requests.tools import OfferedTool


@final
class ItemKind:
    def __init__(
        self,
        type: str,
        id_prefix: str,
        field: str,
        text_event: str = "",
        part_type: str = "",
        part_event: str = "content_part",
    ) -> None:
        self.type = type
        self.id_prefix = id_prefix
        self.field = field  # where the item holds its text
        self.text_event = text_event  # what comes before `.delta` and `.done`, if it is streamed
        self.part_type = part_type  # if `field` is a list of parts
        self.part_event = part_event


REASONING: Final = ItemKind("reasoning", "rs", "content", "reasoning_text", "reasoning_text")
SUMMARY: Final = ItemKind(
    "reasoning", "rs", "summary", "reasoning_summary_text", "summary_text", "reasoning_summary_part"
)
MESSAGE: Final = ItemKind("message", "msg", "content", "output_text", "output_text")
FUNCTION_CALL: Final = ItemKind("function_call", "fc", "arguments", "function_call_arguments")
CUSTOM_CALL: Final = ItemKind("custom_tool_call", "ctc", "input", "custom_tool_call_input")
SEARCH_CALL: Final = ItemKind("tool_search_call", "tsc", "arguments")

# Some clients send back only a reasoning item's `encrypted_content`. Ours is this, and the text.
CARRIED: Final = "dsv4-plain:"

# An event without its number: its name after `response.`, and the members of its object.
UnnumberedEvent = tuple[str, str]


def call_kind(tool: OfferedTool | None) -> ItemKind:
    if tool is None:
        return FUNCTION_CALL
    return CUSTOM_CALL if tool.is_custom else SEARCH_CALL if tool.is_search else FUNCTION_CALL


def call_text(kind: ItemKind, arguments: str) -> str:
    return custom_input(arguments) if kind is CUSTOM_CALL else arguments


def call_members(name: str, tool: OfferedTool | None) -> str:
    """What the client calls the tool that the model calls `name`."""
    if tool is None:
        return f'"name":{quote_ascii(name)}'
    if tool.is_search:
        return '"execution":"client"'
    namespace = f',"namespace":{quote_ascii(tool.namespace)}' if tool.namespace else ""
    return f'"name":{quote_ascii(tool.name)}{namespace}'


@final
class OutputItem:
    """One item of the output, whose text is the sum of `pieces`. `members` are its kind's own."""

    def __init__(self, kind: ItemKind, index: int, suffix: str, members: str) -> None:
        self.kind = kind
        self.members = members
        self.pieces: list[str] = []
        self._status = "in_progress"
        self._closed = ""  # its JSON, once that is settled
        self._index = f'"output_index":{index}'
        self._id = f'"{kind.id_prefix}_{index}_{suffix}"'
        part_index = f',"{kind.field}_index":0' if kind.part_type else ""
        self._place = f'"item_id":{self._id},{self._index}{part_index}'

    def is_cut_call(self) -> bool:
        return not self.kind.part_type and self._status != "completed"

    def json(self) -> str:
        return self._closed or self._holding(self._value())

    def open(self) -> list[UnnumberedEvent]:
        kind = self.kind
        empty = "[]" if kind.part_type else "{}" if kind is SEARCH_CALL else '""'
        notices = [("output_item.added", f'{self._index},"item":{self._around(empty)}')]
        if kind.part_type:
            notices.append(self._part_notice("added", '""'))
        return notices

    def delta(self) -> UnnumberedEvent:
        """All of a delta but its text."""
        logprobs = ',"logprobs":[]' if self.kind is MESSAGE else ""
        return f"{self.kind.text_event}.delta", self._place + logprobs

    def close(self, status: str) -> list[UnnumberedEvent]:
        kind, value = self.kind, self._value()
        self._status = status
        if kind.type == "reasoning":
            self.members += f',"encrypted_content":"{CARRIED}{value[1:]}'
        self._closed = self._holding(value)
        notices: list[UnnumberedEvent] = []
        # Some clients run a call as soon as its arguments are said to be done.
        if kind.text_event and not self.is_cut_call():
            key = "text" if kind.part_type else kind.field
            notices.append((f"{kind.text_event}.done", f'{self.delta()[1]},"{key}":{value}'))
        if kind.part_type:
            notices.append(self._part_notice("done", value))
        return [*notices, ("output_item.done", f'{self._index},"item":{self._closed}')]

    def _value(self) -> str:
        text = "".join(self.pieces)
        return compact(load_arguments(text)) if self.kind is SEARCH_CALL else quote_ascii(text)

    def _holding(self, value: str) -> str:
        return self._around(f"[{self._part(value)}]" if self.kind.part_type else value)

    def _around(self, field: str) -> str:
        head = f'"type":"{self.kind.type}","id":{self._id},"status":"{self._status}"'
        return f'{{{head},{self.members},"{self.kind.field}":{field}}}'

    def _part_notice(self, step: str, value: str) -> UnnumberedEvent:
        return f"{self.kind.part_event}.{step}", f'{self._place},"part":{self._part(value)}'

    def _part(self, value: str) -> str:
        more = ',"annotations":[],"logprobs":[]' if self.kind is MESSAGE else ""
        return f'{{"type":"{self.kind.part_type}","text":{value}{more}}}'
