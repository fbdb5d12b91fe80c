"""Sending one reply, streamed or whole, for as long as the client stays."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from dsv4_stream.events import Event, Finish
from dsv4_stream.gateway.backend import Batches
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.generation import log
from dsv4_stream.gateway.service import Job, Service

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def json_response(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


class Reply(Response):
    """Its status is not known until the backend has answered, so it speaks ASGI itself."""

    def __init__(self, service: Service, job: Job, keep_alive: float) -> None:
        self._service = service
        self._job = job
        self._keep_alive = keep_alive
        self._has_written = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = asyncio.ensure_future(self._answer(scope, receive, send))
        # With the body read, the only message left to receive is that the client has gone.
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            answering.cancel()
            with suppress(asyncio.CancelledError):
                await answering

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        job = self._job
        try:
            await self._service.name_model(job)
            async with self._service.backend.complete(job.backend_body) as batches:
                job.backend_body.clear()  # the prompt may be megabytes, and the stream long
                if job.stream:
                    return await self._stream(batches, send)
                events = [event async for some in job.generation.events(batches) for event in some]
            job.writer.usage = job.generation.meter.usage()
            response = json_response(job.writer.completion(events))
        except ApiError as error:
            log.warning("request failed: %s (%d)", error.code, error.status)
            response = json_response(error.body(), error.status)
        await response(scope, receive, send)

    async def _stream(self, batches: Batches, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await self._write_events(send, [])  # the role
        keeping_alive = asyncio.ensure_future(self._keep_connection_alive(send))
        last = b""
        try:
            async for events in self._job.generation.events(batches):
                await self._write_events(send, events)
        except ApiError as error:
            log.warning("stream failed: %s", error.code)
            last = f"data: {json.dumps(error.body())}\n\n".encode()
        finally:
            keeping_alive.cancel()
        await send({"type": "http.response.body", "body": last})

    async def _write_events(self, send: Send, events: list[Event]) -> None:
        if events and isinstance(events[-1], Finish):
            self._job.writer.usage = self._job.generation.meter.usage()
        if frames := self._job.writer.sse(events):
            self._has_written = True
            # This waits while the client is behind, and meanwhile the backend is not read.
            await send({"type": "http.response.body", "body": frames, "more_body": True})

    async def _keep_connection_alive(self, send: Send) -> None:
        while True:
            self._has_written = False
            await asyncio.sleep(self._keep_alive)
            if not self._has_written:
                await send(
                    {"type": "http.response.body", "body": b": keep-alive\n\n", "more_body": True}
                )
