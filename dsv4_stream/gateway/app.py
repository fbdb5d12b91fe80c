"""The routes, and what a request must pass to reach them."""

import asyncio
import hashlib
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.reply import Reply, json_response
from dsv4_stream.gateway.service import Service

# A million tokens are about 4 MB of text, or 10 MB with every character escaped.
MAX_BODY_BYTES = 32 << 20


def create_app(service: Service, api_key: str | None, keep_alive: float) -> Starlette:
    async def chat_completions(request: Request) -> Response:
        _authenticate(request, api_key)
        job = await asyncio.to_thread(service.prepare, await _read_body(request))
        return Reply(service, job, keep_alive)

    async def models(request: Request) -> Response:
        _authenticate(request, api_key)
        return json_response({"object": "list", "data": await service.models()})

    async def health(_request: Request) -> Response:
        return json_response({"status": "ok"})

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[None]:
        async with service.backend.running():
            yield

    routes = [Route("/health", health)]
    # DeepSeek's clients use no prefix, and `/beta` for prefix continuation.
    for prefix in ("/v1", "", "/beta"):
        routes.append(Route(f"{prefix}/chat/completions", chat_completions, methods=["POST"]))
        routes.append(Route(f"{prefix}/models", models))
    handled = (ApiError, HTTPException, ClientDisconnect, Exception)
    handlers = dict.fromkeys(handled, _describe_failure)
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers=handlers)


def _authenticate(request: Request, api_key: str | None) -> None:
    if api_key is None:
        return
    scheme, _, offered = request.headers.get("authorization", "").partition(" ")
    # Digests have one length, so that not even the key's length shows in the timing.
    digests = [hashlib.sha256(key.encode()).digest() for key in (offered.strip(), api_key)]
    if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
        raise ApiError(401, "invalid_api_key", "send the gateway's key as Authorization: Bearer")


async def _read_body(request: Request) -> bytes:
    too_large = ApiError(413, "request_too_large", f"the body is over {MAX_BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for data in request.stream():
        body += data
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


async def _describe_failure(_request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        headers = error.headers
        problem = f"{error.detail}; use POST /v1/chat/completions or GET /v1/models"
        error = ApiError(error.status_code, "no_such_route", problem)
    elif not isinstance(error, ApiError):
        error = ApiError(500, "internal_error", "the gateway failed; its log has the cause")
    elif error.status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    return json_response(error.body(), error.status, headers)
