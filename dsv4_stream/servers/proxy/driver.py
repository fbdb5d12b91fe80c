"""Carrying one exchange between a client and the host. Its relay makes every decision."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from aiohttp import ClientError, ClientResponse, web

from dsv4_stream.repair.relay import Relay
from dsv4_stream.servers import metrics
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.log import log
from dsv4_stream.servers.proxy.outlets import ChatOutlet
from dsv4_stream.servers.proxy.upstream import passed_on
from dsv4_stream.servers.recorder import FaultRecorder
from dsv4_stream.servers.threads import in_thread

_SECONDS_AFTER_DONE = 0.1


@dataclass
class ExchangeDriver:
    """`ask` sends a body to the host."""

    relay: Relay
    ask: Callable[[bytes], AbstractAsyncContextManager[ClientResponse]]
    outlet: ChatOutlet
    recorder: FaultRecorder
    _ending: bytes = b""  # a stream's last frames. They wait, since clients leave at `[DONE]`
    _latest: ClientResponse | None = None
    _size: int = 0  # of the latest answer

    async def run(self, body: bytes) -> web.StreamResponse:
        """`body` is the JSON of the relay's request."""
        relay, outlet = self.relay, self.outlet
        try:
            for changed in relay.bodies():
                await self._try(changed or body)
                if relay.is_stream:
                    await self._send(relay.finish())
                else:  # all the work on a whole reply is done now
                    await in_thread(self._size, relay.finish)
        finally:
            metrics.retries.inc(relay.exchange.retried)
            for faults, record in relay.exchange.reports():
                self.recorder.report([fault.kind for fault in faults], record)
        if failure := relay.failure:
            await outlet.send(self._ending.removesuffix(relay.whole))
            raise ApiError(502, failure.code, str(failure))
        if relay.is_stream:
            return await outlet.end_stream(self._ending)
        if relay.is_refusal and (latest := self._latest):
            await outlet.open(latest.status, passed_on(latest.headers), False)
        return await outlet.end_whole(relay.whole)

    async def _try(self, body: bytes) -> None:
        relay = self.relay
        try:
            async with self.ask(body) as response:
                self._latest = response
                relay.begin(response.status, response.content_type)
                if not relay.exchange.retried:
                    headers = passed_on(response.headers)
                    await self.outlet.open(response.status, headers, relay.is_stream)
                await self._read(response)
        except ApiError as error:
            if not relay.exchange.retried:
                raise
            log.warning("asking again failed: %s", error)

    async def _read(self, response: ClientResponse) -> None:
        relay, self._size = self.relay, 0
        is_whole = response.status == 200 and not relay.is_stream
        async for piece in response.content.iter_any():
            if is_whole and not self._size and piece.isspace():
                await self.outlet.wait(piece)
                continue
            self._size += len(piece)
            await self._send(relay.feed(piece))
            if relay.done:
                return  # which cancels the request
            if relay.is_over:  # once the rest is read, the connection can be used again
                with suppress(asyncio.TimeoutError, ClientError):
                    await within(_SECONDS_AFTER_DONE, self._drain(response))
                return

    async def _drain(self, response: ClientResponse) -> None:
        async for piece in response.content.iter_any():
            self._ending += self.relay.feed(piece)

    async def _send(self, frames: bytes) -> None:
        if self.relay.is_over:
            self._ending += frames
        elif frames:
            await self.outlet.send(frames)
