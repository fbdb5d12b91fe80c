"""Reading server-sent events, with no I/O. This runs for every token.

for event in splitter.feed(piece):
    data = read_field(event)  # or pass it on unchanged, as `event + EVENT_END`
"""

from codecs import BOM_UTF8
from typing import Final, final

EVENT_END: Final = b"\n\n"
LONGEST_EVENT: Final = 64 << 20  # bytes. vLLM's first chunk may repeat all the prompt's ids
# As numbers, since `in` finds a number in bytes several times as quickly.
_CR: Final = 13
_LF: Final = 10


@final
class EventSplitter:
    """Splits one stream. An event comes out with its lines ending in LF, and with no last one."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._is_first = True
        self._follows_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        """The events that this piece ends. Raises `ValueError` for one past `LONGEST_EVENT`."""
        if self._follows_cr or _CR in piece:
            piece = self._with_lf(piece)
        if self._unfinished:
            start = len(self._unfinished) - 1  # the blank line may begin in the last piece
            self._unfinished += piece
            if self._unfinished.find(EVENT_END, start) < 0:
                _check_length(len(self._unfinished))
                return []
            piece = bytes(self._unfinished)
            self._unfinished.clear()
        events = piece.split(EVENT_END)
        if len(piece) > LONGEST_EVENT:
            _check_length(max(map(len, events)))
        if rest := events.pop():
            self._unfinished += rest
        if self._is_first and events:
            self._is_first = False
            events[0] = events[0].removeprefix(BOM_UTF8)
        return events

    def finish(self) -> list[bytes]:
        """At the end of the stream: an event that lacks its blank line. It may have been cut."""
        self._follows_cr = False
        events = self.feed(EVENT_END) if self._unfinished else []
        self._unfinished.clear()
        return events

    def _with_lf(self, piece: bytes) -> bytes:
        rest = piece.removeprefix(b"\n") if self._follows_cr else piece
        if piece:
            self._follows_cr = piece.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def read_field(event: bytes, name: str = "data") -> str:
    """The value of a field, with its lines joined. Empty if there is none, as in a comment."""
    text = event.decode(errors="replace")
    if _LF not in event:
        field, _, value = text.partition(":")
        return value.removeprefix(" ") if field == name else ""
    lines = [line.partition(":") for line in text.split("\n")]
    return "\n".join([value.removeprefix(" ") for field, _, value in lines if field == name])


def _check_length(length: int) -> None:
    if length > LONGEST_EVENT:
        raise ValueError(f"an event is over {LONGEST_EVENT >> 20} MiB")
