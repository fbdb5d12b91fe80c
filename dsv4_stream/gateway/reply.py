"""Sending one reply, streamed or whole, for as long as the client takes it."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from dsv4_stream.events import AnyEvent
from dsv4_stream.gateway import metrics
from dsv4_stream.gateway.deadlines import within
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.protocols import Protocol
from dsv4_stream.gateway.service import Choice, Job
from dsv4_stream.serving.usage import sum_choices

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_LEAST_SECONDS_FOR_STATUS = 1.0


class Patience(NamedTuple):
    keep_alive: float  # the seconds of silence that a client is spared
    timeout: float  # the seconds that it may take to send its body, or to read on


def error_response(protocol: Protocol, error: ApiError) -> web.Response:
    body = protocol.error_body(error)
    response = web.json_response(body, status=error.status, headers=error.headers)
    if error.status == 503:
        response.force_close()  # its file may be what a stream is waiting for
    return response


class ReplySender:
    """A stream's 200 waits for the backend's first chunk, so that a refusal has its own status.

    Refusals come quickly. If nothing has come by the time a keep-alive is due, the
    backend is reading the prompt, and the stream begins without it.
    """

    _job: Job

    def __init__(self, request: web.Request, protocol: Protocol, patience: Patience) -> None:
        self._request = request
        self._protocol = protocol
        self._patience = patience
        self._arrived_at = time.monotonic()
        self._has_first_chunk = False
        self._stream: web.StreamResponse | None = None
        self._has_written = False  # since the last look for a silence
        self._writes_waiting = 0
        self._is_ending = False
        self._interruption: asyncio.Future[ApiError] = asyncio.Future()

    def interrupt(self, error: ApiError) -> None:
        if not self._interruption.done():
            self._interruption.set_result(error)

    async def send(self, job: Job) -> web.StreamResponse:
        """Raises `ApiError`, which is for `fail`, or `ConnectionError` if the client is gone."""
        self._job = job
        answering = asyncio.create_task(self._answer())
        try:
            await self._watch(answering)
            return answering.result()
        finally:
            # If it has failed just as the client left, no one is there to be told.
            if not answering.cancel() and not answering.cancelled():
                answering.exception()

    async def fail(self, error: ApiError) -> web.StreamResponse:
        if self._stream is None:
            return error_response(self._protocol, error)
        with suppress(ConnectionError):
            frame = self._job.choices[0].writer.error(error.status, error.code, error.message)
            await self._in_time(self._stream.write_eof(frame))
        return self._stream

    async def _answer(self) -> web.StreamResponse:
        """No choice ends before all have, so that a reply that fails has no `finish_reason`."""
        choices = self._job.choices
        following = [asyncio.create_task(self._follow(choice)) for choice in choices]
        try:
            unsent = await asyncio.gather(*following)
        finally:
            for task in following:
                task.cancel()
        choices[-1].writer.usage = sum_choices([choice.turn.usage() for choice in choices])
        ends = zip([choice.writer for choice in choices], unsent, strict=True)
        if not self._job.stream:
            wholes = [writer.completion(events) for writer, events in ends]
            return web.json_response(self._protocol.merge(wholes))
        stream = await self._begin() if self._stream is None else self._stream
        self._is_ending = True
        await self._in_time(stream.write_eof(b"".join([w.sse(events) for w, events in ends])))
        return stream

    async def _follow(self, choice: Choice) -> list[AnyEvent]:
        """Stream one choice. Return the events that were not sent."""
        kept: list[AnyEvent] = []
        sse = choice.writer.sse

        async def emit(events: list[AnyEvent]) -> None:
            if not self._has_first_chunk:
                await self._note_first_chunk()
            if self._stream is None:
                kept.extend(events)
            elif frames := sse(events):
                self._has_written = True
                self._writes_waiting += 1
                # This waits while the client is behind, and meanwhile the backend is not read.
                await self._stream.write(frames)
                self._writes_waiting -= 1

        last = await choice.turn.run(emit)
        return kept + last

    async def _note_first_chunk(self) -> None:
        self._has_first_chunk = True
        metrics.first_token.observe(time.monotonic() - self._arrived_at)
        if self._job.stream and self._stream is None:
            await self._begin()

    async def _begin(self) -> web.StreamResponse:
        self._has_written = True
        self._stream = web.StreamResponse(headers=_STREAM_HEADERS)
        await self._stream.prepare(self._request)
        await self._stream.write(b"".join([each.writer.sse([]) for each in self._job.choices]))
        return self._stream

    async def _watch(self, answering: asyncio.Task[web.StreamResponse]) -> None:
        """Until it is done: keep the stream alive, and give up on a client that has stalled."""
        keep_alive, timeout = self._patience
        interval, stalled = max(keep_alive, _LEAST_SECONDS_FOR_STATUS), 0.0
        while True:
            self._has_written = False
            ends: list[asyncio.Future[Any]] = [answering, self._interruption]
            await asyncio.wait(ends, timeout=interval, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                return
            if self._interruption.done():
                raise self._interruption.result()
            if self._has_written:
                stalled = 0.0
            elif self._writes_waiting:
                stalled += interval
                if stalled >= timeout:
                    raise self._hang_up()
            elif self._stream is not None:
                await self._in_time(self._keep_alive(self._stream))
            elif self._job.stream:
                await self._begin()
            interval = min(keep_alive, timeout)

    async def _keep_alive(self, stream: web.StreamResponse) -> None:
        if not self._is_ending:  # the last write may have begun since this was due
            await stream.write(self._job.choices[0].writer.keep_alive())

    async def _in_time(self, writing: Awaitable[None]) -> None:
        try:
            await within(self._patience.timeout, writing)
        except asyncio.TimeoutError:
            raise self._hang_up() from None

    def _hang_up(self) -> ConnectionError:
        if transport := self._request.transport:
            transport.abort()  # closing would wait for the client to read
        return ConnectionError("the client stopped reading")
