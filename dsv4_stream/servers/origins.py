"""Which web pages may use the server. Any page can make a browser send a POST to loopback."""

import re
from collections.abc import Collection

from aiohttp import web

from dsv4_stream.servers.errors import ApiError

# A desktop app has a scheme of its own. Any page can pose as `null`, so that is not here.
_ON_THIS_MACHINE = re.compile(
    r"https?://(([\w-]+\.)*localhost|127(\.\d+){3}|\[::1\])(:\d+)?|(?!https?:)[a-z][\w+.-]*://.*"
)


def check(request: web.Request, allowed: Collection[str], has_key: bool) -> web.Response | None:
    """Raise for a page that may not use the server. Give the answer if this is a preflight."""
    origin = request.headers.get("Origin")
    if cors_headers(request, allowed):
        if request.method != "OPTIONS":
            return None
        asked = request.headers.get("Access-Control-Request-Headers", "")
        headers = {"Access-Control-Allow-Headers": asked, "Access-Control-Allow-Methods": "*"}
        return web.Response(status=204, headers=headers)
    if origin is None or has_key or _ON_THIS_MACHINE.fullmatch(origin) or _is_own(request, origin):
        return None
    raise ApiError(403, "origin_not_allowed", "a web page needs --allow-origin to use this server")


def cors_headers(request: web.Request, allowed: Collection[str]) -> dict[str, str]:
    """What lets an allowed page read a response."""
    origin = request.headers.get("Origin")
    if origin is None or not (origin in allowed or "*" in allowed):
        return {}
    exposed = {"Access-Control-Expose-Headers": "*", "Vary": "Origin"}
    return {"Access-Control-Allow-Origin": origin, **exposed}


def _is_own(request: web.Request, origin: str) -> bool:
    """Whether a reverse proxy serves both the page and this server."""
    # We serve no page. One on our own port has pointed its name at us: DNS rebinding.
    port = request.get_extra_info("sockname", ("", 0))[1]
    if origin.startswith("http:") and [*origin.split(":"), "80"][2] == str(port):
        return False
    hosts = (request.host, request.headers.get("X-Forwarded-Host"))
    is_same = request.headers.get("Sec-Fetch-Site") == "same-origin"
    return is_same or origin.partition("://")[2] in hosts
