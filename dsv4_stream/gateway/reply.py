"""Sending one reply, streamed or whole, for as long as the client stays."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.events import Finish
from dsv4_stream.gateway.backends.interface import Batches
from dsv4_stream.gateway.errors import ApiError, log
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
        self._has_started = False
        self._has_written = False  # since the last look for a silence

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answering = asyncio.ensure_future(self._answer(scope, receive, send))
        # With the body read, the only message left to receive is that the client has gone.
        leaving = asyncio.ensure_future(receive())
        failure = None
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            failure = ApiError(503, "shutting_down", "the gateway is shutting down; try again")
        leaving.cancel()
        answering.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await answering
        except ApiError as error:
            failure = error
        if failure is None:
            return
        log.warning("request failed: %s (%d): %s", failure.code, failure.status, failure)
        if self._has_started:
            frame = f"data: {json.dumps(failure.body())}\n\n".encode()
            await send({"type": "http.response.body", "body": frame})
        else:
            await json_response(failure.body(), failure.status)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        job, service = self._job, self._service
        job.backend_body["model"] = await service.backend_model(job)
        writer = service.writer(job.model or job.backend_body["model"])
        async with service.backend.complete(job.backend_body) as batches:
            job.backend_body.clear()  # the prompt may be megabytes, and the stream long
            if job.stream:
                return await self._stream(batches, writer, send)
            events = [event async for some in job.generation.events(batches) for event in some]
        writer.usage = job.generation.meter.usage()
        await json_response(writer.completion(events))(scope, receive, send)

    async def _stream(self, batches: Batches, writer: ChunkWriter, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self._has_started = True
        await self._write(send, writer.sse([]))  # the role
        generation = self._job.generation
        keeping_alive = asyncio.ensure_future(self._keep_connection_alive(send))
        try:
            async for events in generation.events(batches):
                if events and isinstance(events[-1], Finish):
                    writer.usage = generation.meter.usage()
                await self._write(send, writer.sse(events))
        finally:
            keeping_alive.cancel()
        await send({"type": "http.response.body", "body": b""})

    async def _write(self, send: Send, frames: bytes) -> None:
        if frames:
            self._has_written = True
            # This waits while the client is behind, and meanwhile the backend is not read.
            await send({"type": "http.response.body", "body": frames, "more_body": True})

    async def _keep_connection_alive(self, send: Send) -> None:
        while True:
            self._has_written = False
            await asyncio.sleep(self._keep_alive)
            if not self._has_written:
                await self._write(send, b": keep-alive\n\n")
