"""A call's events to the text of its `arguments`, for protocols that stream them."""

from typing import final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream.events import Event, ParameterDelta, ParameterEnd, ParameterStart, ToolCallEnd
from dsv4_stream.format.json_text import ESCAPED, quote


@final
class ArgumentSpeller:
    """`{` goes with a call's name and `}` only at its end: an aborted call stays invalid JSON."""

    def __init__(self) -> None:
        self._separator = ""
        self._in_string = False

    def open(self) -> str:
        self._separator = ""
        return "{"

    def spell(self, event: Event) -> str:
        """What `event` adds to the arguments of the open call, if anything."""
        if isinstance(event, ParameterDelta):
            text = event.text if self._in_string else ""
            return text if COMPILED and not ESCAPED.may_be_in(text) else quote(text)[1:-1]
        if isinstance(event, ParameterStart):
            key = self._separator + quote(event.name)
            self._separator, self._in_string = ", ", event.is_string
            return key + (': "' if event.is_string else ": ")
        if isinstance(event, ParameterEnd):
            return '"' if self._in_string else event.json
        return "}" if isinstance(event, ToolCallEnd) else ""
