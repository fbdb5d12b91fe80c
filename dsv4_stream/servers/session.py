"""The connections to a backend, or to the proxy's upstream."""

import aiohttp

_CONNECT_SECONDS = 10
# Below the 5 seconds after which servers close an idle connection, so none is reused as it closes.
_IDLE_SECONDS = 2


def new_session(
    timeout: float, *, headers: dict[str, str] | None = None, read_timeout: float | None = None
) -> aiohttp.ClientSession:
    """It keeps no cookies, and leaves the limit of streams to the site."""
    connect = min(timeout, _CONNECT_SECONDS)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=connect, sock_read=read_timeout),
    )
