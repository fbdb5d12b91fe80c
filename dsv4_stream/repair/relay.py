"""An exchange as bytes, with no I/O: the body of each request, and that of the one answer."""

import json
from collections.abc import Iterator
from typing import Any, Final

from dsv4_stream.errors import ReplyError
from dsv4_stream.format.json_text import load_json
from dsv4_stream.format.sse import EVENT_END, LONGEST_EVENT, EventSplitter, read_field
from dsv4_stream.repair.choices import OnFault
from dsv4_stream.repair.exchange import Exchange
from dsv4_stream.repair.repeats import TextEvent, text_event

_LONGEST_STREAM: Final = 1 << 30  # bytes. Its text is kept, so it too must have an end
_SELDOM: Final = 16  # events


class Relay:
    """For each of `bodies`: `begin`, `feed` until `done` or the end, and `finish`.

    The last two give the next bytes of an answer that is a stream. Any other ends up in `whole`.
    """

    def __init__(self, exchange: Exchange, asked: dict[str, Any], on_fault: OnFault | None) -> None:
        self.exchange = exchange
        self.is_stream = False  # the answer is one, since the host's first was
        self.done = False  # the rest of this try is not needed
        self.is_over = False  # no try follows
        self.failure: ReplyError | None = None  # ours, with which the answer ends; it is `whole`
        self.is_refusal = False  # `whole` is the host's, with the latest try's status and headers
        self.whole = b""
        self._asked, self._on_fault = asked, on_fault
        self._last_event = b""  # `[DONE]`, at which clients leave
        self._status = self._size = 0
        self._unlike = 0  # events in a row that had to be read in full
        self._last_chunk: Any = None
        self._body = bytearray()
        self._splitter: EventSplitter | None = None
        self._latest: TextEvent | None = None

    def bodies(self) -> Iterator[bytes | None]:
        """That of each try, or None where the client's own will do."""
        for request in self.exchange:
            if not self.is_over:
                self.done, self._status, self._splitter = False, 0, None
                yield None if request is self._asked else json.dumps(request).encode()

    def begin(self, status: int, content_type: str) -> None:
        """A host may ignore that a stream was asked for."""
        if status == 200 and self._asked.get("stream") and "application/json" not in content_type:
            self._splitter = EventSplitter()
            self.is_stream = self.is_stream or not self.exchange.retried
        self._status, self._size, self._body, self._latest = status, 0, bytearray(), None

    def feed(self, piece: bytes) -> bytes:
        self._size += len(piece)
        most = LONGEST_EVENT if self._splitter is None else _LONGEST_STREAM
        if self._size > most:
            return self._fail(f"the host's reply is over {most >> 20} MiB", "backend_error")
        if self._splitter is None:
            self._body += piece
            return b""
        try:
            events = self._splitter.feed(piece)
        except ValueError as error:
            return self._fail(f"in the host's reply, {error}", "backend_error")
        return self._feed_events(events)

    def finish(self) -> bytes:
        """Call it too if a later try cannot be sent, or breaks off."""
        splitter = self._splitter
        sent = b"" if splitter is None or self.done else self._feed_events(splitter.finish())
        return sent if self.done or self.is_over else sent + self._end_try()

    def close(self) -> None:
        """Make no further try, and report the faults."""
        was_over, self.is_over, self.done = self.is_over, True, True
        if self._on_fault is not None and not was_over:
            for fault in [fault for faults, _ in self.exchange.reports() for fault in faults]:
                self._on_fault(fault)

    def _feed_events(self, events: list[bytes]) -> bytes:
        sent: list[bytes] = []
        for event in events:
            if self.done:
                break
            if self.is_over:  # some hosts send more after `[DONE]`
                sent.append(event + EVENT_END if event else b"")
                continue
            alike = None if self._latest is None else self._latest.repair(event)
            self._unlike = self._unlike if alike is None else 0
            sent.append(self._feed_event(event) if alike is None else alike + EVENT_END)
            if self.exchange.done:
                sent.append(self._end_try())
        return b"".join(sent)

    def _feed_event(self, event: bytes) -> bytes:
        data, self._latest = read_field(event), None
        if (given := load_or_none(data)) is not None:
            return self._feed_chunk(given, event)
        if data.strip() == "[DONE]":
            self._last_event = event + EVENT_END
            return self._end_try()
        is_note = event and not (data and self.exchange.retried)  # such as a comment
        return event + EVENT_END if is_note and self.is_stream else b""

    def _feed_chunk(self, given: Any, event: bytes) -> bytes:
        exchange, self._unlike = self.exchange, self._unlike + 1
        chunks, is_due = exchange.feed(given), self._unlike % _SELDOM == 1
        if len(chunks) == 1 and chunks[0] is given:
            if is_due or self._unlike < _SELDOM:  # at some hosts no two events are alike
                self._latest = text_event(event, given, exchange.tries[0])
            return event + EVENT_END
        if not chunks or chunks[-1] is self._last_chunk:  # all is held. Some clients time silence
            return (
                self._spell(chunks[0] if chunks else exchange.chunk({}))
                if is_due and self.is_stream
                else b""
            )
        self._last_chunk = chunks[-1]
        return b"".join([self._spell(each) for each in chunks])

    def _end_try(self) -> bytes:
        exchange, body = self.exchange, bytes(self._body)
        whole: Any = None
        if self._status not in (0, 200):
            if exchange.refuse(self._status, body.decode(errors="replace")):
                return self._refuse(body)
        elif self._status and self._splitter is None:
            exchange.feed_whole(whole := load_or_none(body))
        try:
            ending = exchange.finish()
        except ReplyError as error:
            return self._fail(str(error), error.code)
        sent = b"".join([body if each is whole else self._spell(each) for each in ending])
        if not exchange.has_more:
            self.close()
            sent += self._last_event if self.is_stream else b""
        # A client may read on to the last try's end, so that the connection can be used again.
        self.done = exchange.has_more or exchange.done
        return self._give(sent)

    def _refuse(self, body: bytes) -> bytes:
        if self.is_stream:
            return self._fail(f"the host answered {self._status} to a second try", "backend_error")
        self.is_refusal = True
        self.close()
        return self._give(body)

    def _fail(self, message: str, code: str) -> bytes:
        self.failure = ReplyError(message, code)
        self.close()
        error = {"message": message, "type": "server_error", "code": code}
        return self._give(self._spell({"error": error}))

    def _give(self, sent: bytes) -> bytes:
        self.whole = sent
        return sent if self.is_stream else b""

    def _spell(self, reply: object) -> bytes:
        text = json.dumps(reply, separators=(",", ":"))
        return (f"data: {text}\n\n" if self.is_stream else text).encode()


def load_or_none(document: str | bytes) -> Any:
    try:
        return load_json(document)
    except ValueError:
        return None
