"""A call's events to the text of its `arguments`, for protocols that stream them."""

from typing import Final, final

from dsv4_stream._support.builds import COMPILED
from dsv4_stream.events import Event, ParameterDelta, ParameterEnd, ParameterStart
from dsv4_stream.format.json_text import ESCAPED, quote

_NO_CALL: Final = -1


@final
class ArgumentStream:
    """The one call whose arguments are streamed. Any other is sent whole when it ends.

    The parser has several calls open at once, but the wire has room for one. A writer sends
    `{` with its name, and `}` only at its own end, so that an aborted call stays invalid JSON.
    """

    def __init__(self) -> None:
        self._index = _NO_CALL
        self._unended = 0  # calls, streamed or not
        self._separator = ""
        self._in_string = False

    def start(self, index: int, may_stream: bool) -> bool:
        """Whether this call is streamed. It is not if it would overtake an earlier one."""
        self._unended += 1
        if not may_stream or self._unended > 1:
            return False
        self._index, self._separator = index, ""
        return True

    def end(self, index: int) -> bool:
        """Whether the call that has ended, or was aborted, is the streamed one."""
        self._unended -= 1
        if index != self._index:
            return False
        self._index = _NO_CALL
        return True

    def leave(self) -> None:
        """The wire has moved on. If the call still ends, it is sent again, whole."""
        self._index = _NO_CALL

    def spell(self, event: Event) -> str:
        """What `event` adds to the streamed arguments, if anything."""
        if isinstance(event, ParameterDelta):
            if event.index != self._index or not self._in_string:
                return ""
            text = event.text
            return text if COMPILED and not ESCAPED.may_be_in(text) else quote(text)[1:-1]
        if isinstance(event, ParameterStart) and event.index == self._index:
            key = self._separator + quote(event.name)
            self._separator, self._in_string = ", ", event.is_string
            return key + (': "' if event.is_string else ": ")
        if isinstance(event, ParameterEnd) and event.index == self._index:
            return '"' if self._in_string else event.json
        return ""
