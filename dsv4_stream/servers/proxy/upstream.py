"""The hosted endpoint behind the proxy: its URLs, what is passed on each way, and its replies."""

import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from dsv4_stream.servers.failures import explain
from dsv4_stream.servers.log import request_id
from dsv4_stream.servers.session import new_session

# DeepSeek has these APIs beside its `/v1`, and not under it.
_BESIDE_V1 = ("/beta", "/anthropic")
# These are of one connection, of a body's framing, or of a browser and this server.
_NOT_PASSED_ON = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "content-length", "content-encoding", "accept-encoding", "x-request-id", "alt-svc"),
    *("cookie", "set-cookie", "origin", "referer"),
}
_FAMILIES_NOT_PASSED_ON = ("proxy-", "access-control-")


class Upstream:
    """`url` is the API's base URL, and `timeout` the seconds that it may be silent."""

    _session: aiohttp.ClientSession

    def __init__(self, url: str, timeout: float) -> None:
        # Anthropic's clients add the `/v1` themselves, so hosts give that URL without it.
        self.url = URL(url + "/v1" if url.endswith("/anthropic") else url)
        self.has_chat = not self.url.path.endswith("/anthropic/v1")
        self._timeout = timeout
        self._http_proxy = _http_proxy_for(self.url)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold the connections."""
        async with new_session(self._timeout, read_timeout=self._timeout) as self._session:
            yield

    @asynccontextmanager
    async def ask(
        self, path: str, headers: CIMultiDict[str], body: bytes, method: str = "POST"
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """`path` is as a client would send it. A failure to talk is an `ApiError`."""
        response = None
        try:
            async with self._session.request(
                method,
                self.locate(path),
                headers=[*headers.items(), ("X-Request-Id", request_id.get())],
                data=body or None,
                allow_redirects=False,
                proxy=self._http_proxy,
            ) as response:
                yield response
        except aiohttp.ClientError as failure:
            if response is not None and isinstance(failure, aiohttp.ClientConnectionResetError):
                raise  # from a write to the client, who has left
            raise explain(failure, self._timeout) from None

    def locate(self, path: str) -> URL:
        base, root = str(self.url), str(self.url).removesuffix("/v1")
        first = "/" + path.split("/")[1]
        if first in _BESIDE_V1:
            base = root.removesuffix(first)
        url = URL(base + path.removeprefix("/v1" if first == "/v1" else ""), encoded=True)
        if ".." in url.path.split("/"):  # it would lead out of the base URL
            raise web.HTTPNotFound
        return url


def _http_proxy_for(url: URL) -> str | None:
    """By `HTTPS_PROXY` and its kin. aiohttp's `trust_env` would also send a key from `~/.netrc`."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers that are meant for the other end, repeated ones too."""
    pairs = [(name.lower(), value) for name, value in headers.items()]
    of_connection = ",".join([value for name, value in pairs if name == "connection"])
    dropped = _NOT_PASSED_ON | {name.strip() for name in of_connection.lower().split(",")}
    return CIMultiDict(
        (name, value)
        for name, value in pairs
        if name not in dropped and not name.startswith(_FAMILIES_NOT_PASSED_ON)
    )
