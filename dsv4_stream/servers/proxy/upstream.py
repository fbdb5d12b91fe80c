"""The hosted endpoint behind the proxy: what is passed on each way, and its stream of events."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from dsv4_stream.format.sse import EVENT_END, EventSplitter
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.failures import explain
from dsv4_stream.servers.log import request_id
from dsv4_stream.servers.session import new_session

# Headers that begin so are of one connection, of a body's framing, or of a browser and this server.
_NOT_PASSED_ON = (
    *("connection", "keep-alive", "proxy-", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "content-length", "content-encoding", "accept-encoding", "x-request-id", "alt-svc"),
    *("cookie", "set-cookie", "origin", "referer", "access-control-"),
)


class Upstream:
    """`url` is the API's base URL, and `timeout` the seconds that it may be silent."""

    _session: aiohttp.ClientSession

    def __init__(self, url: str, timeout: float) -> None:
        self._url = str(URL(url))
        self._timeout = timeout

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold the connections."""
        async with new_session(self._timeout, read_timeout=self._timeout) as self._session:
            yield

    @asynccontextmanager
    async def ask(self, request: web.Request, body: bytes) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a client's request on, with this body. A failure to talk is an `ApiError`."""
        if ".." in request.path.split("/"):  # it would lead out of the base URL
            raise web.HTTPNotFound
        path = request.rel_url.raw_path_qs
        url = URL(
            self._url + (path[len("/v1") :] if path.startswith("/v1/") else path), encoded=True
        )
        headers = {**passed_on(request.headers), "X-Request-Id": request_id.get()}
        response = None
        try:
            async with self._session.request(
                request.method, url, headers=headers, data=body or None, allow_redirects=False
            ) as response:
                yield response
        except aiohttp.ClientError as failure:
            if response is not None and isinstance(failure, aiohttp.ClientConnectionResetError):
                raise  # from a write to the client, who has left
            raise explain(failure, self._timeout) from None


def passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that are meant for the other end."""
    named = {key.lower(): value for key, value in headers.items()}
    return {key: value for key, value in named.items() if not key.startswith(_NOT_PASSED_ON)}


async def drain(stream: AsyncIterator[bytes]) -> bytes:
    """What little follows a stream's last event. At its end the connection can be used again."""
    rest: list[bytes] = []

    async def read() -> None:
        async for event in stream:
            rest.append(event)

    with suppress(asyncio.TimeoutError, aiohttp.ClientError):
        await within(0.1, read())
    return b"".join(rest)


async def events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Each server-sent event, with the blank line that ends it."""
    splitter = EventSplitter()
    async for data in response.content.iter_any():
        try:
            ended = splitter.feed(data)
        except ValueError as error:
            raise ApiError(502, "backend_error", f"the backend failed: {error}") from None
        for event in ended:
            yield event + EVENT_END
    for event in splitter.finish():
        yield event + EVENT_END
