"""Reading one completion's response, without ever waiting on it for too long."""

import asyncio

import aiohttp
from pydantic import ValidationError

from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.failures import FAILURES, explain
from dsv4_stream.servers.gateway.backends.frames import FrameReader
from dsv4_stream.servers.gateway.chunks import Chunk


class CompletionStream:
    """It looks for silence now and then.

    aiohttp's own timeout sets a timer for every token, and is dropped, with the
    reader still waiting, when the chunk framing breaks.
    """

    def __init__(
        self, response: aiohttp.ClientResponse, frames: FrameReader, timeout: float
    ) -> None:
        self._response = response
        self._content = response.content
        self._frames = frames
        self._first: list[Chunk] = []
        self._failure: ApiError | None = None
        self._timeout = timeout
        self._interval = min(timeout / 8, 1)
        self._is_waiting = False
        self._silence = 0.0
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._look)

    async def begin(self) -> None:
        """Wait for the first chunks, which `read` then gives. A failure closes the stream."""
        try:
            self._first = await self.read()
        except BaseException:
            self.close()
            raise

    async def read(self) -> list[Chunk]:
        chunks, self._first = self._first, []
        while not chunks:
            if self._failure is not None:
                raise self._failure
            try:
                self._is_waiting, self._silence = True, 0.0
                data = await self._content.readany()
                self._is_waiting = False
                self._frames.read(data or b"\n", chunks)  # the last event may lack its blank line
                if not data:
                    break
            except ApiError as error:
                self._failure = error
            except ValidationError as error:
                self._failure = _name_odd_field(error) or explain(error, self._timeout)
            except FAILURES as failure:
                self._failure = explain(failure, self._timeout)
            except RuntimeError:  # aiohttp's word for a read after the framing broke
                self._failure = explain(aiohttp.ClientPayloadError(), self._timeout)
        return chunks

    def close(self) -> None:
        self._timer.cancel()
        self._response.release()  # this closes the connection, unless all was read

    def _look(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._look)
        if not self._is_waiting:
            return
        connection = self._response.connection
        if self._silence and connection is not None and connection.closed:
            self._content.set_exception(aiohttp.ClientPayloadError())
        elif self._silence >= self._timeout:
            self._content.set_exception(asyncio.TimeoutError())
        self._silence += self._interval


def _name_odd_field(error: ValidationError) -> ApiError | None:
    first = error.errors(include_input=False, include_url=False)[0]
    field = ".".join(map(str, first["loc"]))
    problem = f"the backend sent an odd {field}: {first['msg']}"
    return ApiError(502, "backend_error", problem) if field else None
