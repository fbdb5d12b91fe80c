"""Carrying one exchange between a client and the host. The exchange makes every decision."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiohttp import ClientError, ClientResponse, web

from dsv4_stream.errors import ReplyError
from dsv4_stream.format.json_text import load_json
from dsv4_stream.format.sse import EVENT_END, read_field
from dsv4_stream.repair.exchange import Exchange
from dsv4_stream.servers import metrics
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.log import log
from dsv4_stream.servers.protocols import Json
from dsv4_stream.servers.proxy.outlets import ChatOutlet
from dsv4_stream.servers.proxy.upstream import passed_on, read_events, read_whole
from dsv4_stream.servers.recorder import FaultRecorder
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving.replies.frames import compact

_SECONDS_AFTER_DONE = 0.1


@dataclass
class ExchangeDriver:
    """`ask` sends a body to the host."""

    exchange: Exchange
    ask: Callable[[bytes], AbstractAsyncContextManager[ClientResponse]]
    outlet: ChatOutlet
    recorder: FaultRecorder
    _is_stream: bool | None = None  # as the host first answered
    _done: bytes = b""  # the stream's last event. It is sent last, since clients leave at it
    _sources: dict[int, tuple[Any, bytes]] = field(default_factory=dict)  # of whole replies, by id

    async def run(self, asked: Json, body: bytes) -> web.StreamResponse:
        """`body` is the JSON of `asked`, which is the exchange's request."""
        exchange, outlet = self.exchange, self.outlet
        try:
            for request in exchange:
                sent = (
                    body if request is asked else await in_thread(len(body), partial(dump, request))
                )
                if (refusal := await self._try(sent, bool(request.get("stream")))) is not None:
                    return refusal
                ending = exchange.finish()
                if self._is_stream:
                    await outlet.send([(chunk, b"") for chunk in ending])
        except ReplyError as error:
            raise ApiError(502, error.code, str(error)) from None
        finally:
            metrics.retries.inc(exchange.retried)
            for faults, record in exchange.reports():
                self.recorder.report([fault.kind for fault in faults], record)
        if self._is_stream:
            return await outlet.end_stream(self._done)
        return await outlet.end_whole(*self._sources.get(id(ending[0]), (ending[0], b"")))

    async def _try(self, body: bytes, wants_stream: bool) -> web.Response | None:
        """Feed the exchange one answer of the host. Gives a refusal that is the client's."""
        try:
            async with self.ask(body) as response:
                status, headers = response.status, passed_on(response.headers)
                if status != 200:
                    said = await read_whole(response)
                    is_final = self.exchange.refuse(status, said.decode(errors="replace"))
                    return self.outlet.refusal(status, headers, said) if is_final else None
                # A host may ignore that a stream was asked for.
                is_stream = wants_stream and response.content_type != "application/json"
                if self._is_stream is None:
                    self._is_stream = is_stream
                    await self.outlet.open(headers, is_stream)
                await (self._read_stream if is_stream else self._read_whole)(response)
        except ApiError as error:
            if not self.exchange.retried:
                raise
            log.warning("asking again failed: %s", error)
        return None

    async def _read_whole(self, response: ClientResponse) -> None:
        def feed() -> None:
            whole = load_or_none(source)
            self._sources[id(whole)] = whole, source
            self.exchange.feed_whole(whole)

        source = await read_whole(response, None if self._is_stream else self.outlet.wait)
        await in_thread(len(source), feed)

    async def _read_stream(self, response: ClientResponse) -> None:
        async with aclosing(read_events(response)) as reads:
            async for events in reads:
                items, rest = self._feed(events)
                if self._is_stream:
                    await self.outlet.send(items)
                if self.exchange.done:
                    return  # which cancels the request
                if rest:
                    self._done = b"".join([each + EVENT_END for each in rest + await _drain(reads)])
                    return

    def _feed(self, events: list[bytes]) -> tuple[list[tuple[Any, bytes]], list[bytes]]:
        """What to send, and the events from `[DONE]` on."""
        exchange = self.exchange
        items: list[tuple[Any, bytes]] = []
        for index, event in enumerate(events):
            data = read_field(event)
            if (given := load_or_none(data)) is not None:
                items += [(each, event if each is given else b"") for each in exchange.feed(given)]
                if exchange.done:
                    break
            elif data.strip() == "[DONE]":
                return items, events[index:]
            elif event and not (data and exchange.retried):  # such as a comment
                items.append((None, event))
        return items, []


async def _drain(reads: AsyncIterator[list[bytes]]) -> list[bytes]:
    """What little follows a stream's last event. At its end the connection can be used again."""
    rest: list[bytes] = []

    async def read() -> None:
        async for events in reads:
            rest.extend(events)

    with suppress(asyncio.TimeoutError, ClientError):
        await within(_SECONDS_AFTER_DONE, read())
    return rest


def load_or_none(document: str | bytes) -> Any:
    try:
        return load_json(document)
    except ValueError:
        return None


def dump(request: Json) -> bytes:
    return compact(request).encode()
