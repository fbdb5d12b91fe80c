"""The routes, and what a request must pass to reach them."""

import asyncio
import hashlib
import hmac
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from dsv4_stream.gateway import metrics
from dsv4_stream.gateway.deadlines import within
from dsv4_stream.gateway.errors import ApiError, overloaded
from dsv4_stream.gateway.log import log, name_request, request_id
from dsv4_stream.gateway.protocols import PREFIXES, PROTOCOLS, Protocol, protocol_at
from dsv4_stream.gateway.reply import Patience, ReplySender, error_response
from dsv4_stream.gateway.service import Service

# A million tokens are about 4 MB of text, or 10 MB with every character escaped.
_MOST_BODY_BYTES = 32 << 20
_SECONDS_TO_BE_READY = 5


@dataclass
class Gateway:
    service: Service
    api_key: str | None
    patience: Patience
    max_streams: int
    shutdown_timeout: float
    _replies: set[ReplySender] = field(default_factory=set)
    _streams: int = 0  # one for each choice

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_frame], client_max_size=_MOST_BODY_BYTES)
        app.router.add_get("/health", _health)
        app.router.add_get("/ready", self._ready)
        app.router.add_get("/metrics", self._metrics)
        for prefix in PREFIXES:
            app.router.add_get(f"{prefix}/models", self._models)
        for protocol in PROTOCOLS:
            for path in protocol.paths:
                app.router.add_post(path, partial(self._generate, protocol))
            for path in protocol.counting_paths:
                app.router.add_post(path, partial(self._count_tokens, protocol))
        app.on_response_prepare.append(_sign)
        app.on_shutdown.append(self._set_deadline)
        app.cleanup_ctx.append(self._hold_backend)
        return app

    async def _generate(self, protocol: Protocol, request: web.Request) -> web.StreamResponse:
        reply = ReplySender(request, protocol, self.patience)
        outcome, began = "client_left", time.monotonic()
        try:
            self._authenticate(request)
            with self._admitting(reply, 1):
                job = await self.service.prepare(protocol, await self._read_body(request))
                with self._admitting(reply, len(job.choices) - 1):
                    response = await reply.send(job)
            outcome = "ok"
            return response
        except ConnectionError:
            return web.Response()  # which no one reads
        except Exception as failure:
            error = _as_api_error(failure)
            outcome = error.code
            return await reply.fail(error)
        finally:
            metrics.requests.labels(protocol.name, outcome).inc()
            log.info("%s: %s in %.2f s", protocol.name, outcome, time.monotonic() - began)

    async def _count_tokens(self, protocol: Protocol, request: web.Request) -> web.Response:
        self._authenticate(request)
        count = await self.service.count_tokens(protocol, await self._read_body(request))
        return web.json_response(protocol.count_body(count))

    async def _models(self, request: web.Request) -> web.Response:
        self._authenticate(request)
        return web.json_response({"object": "list", "data": await self.service.models()})

    async def _metrics(self, request: web.Request) -> web.Response:
        self._authenticate(request)
        return web.Response(body=metrics.report(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _ready(self, _request: web.Request) -> web.Response:
        try:
            await within(_SECONDS_TO_BE_READY, self.service.backend.models())
        except (ApiError, asyncio.TimeoutError) as error:
            # Without the backend's own words, since this route needs no key.
            raise ApiError(503, "not_ready", str(error) or "the backend is silent") from None
        return web.json_response({"status": "ready"})

    def _authenticate(self, request: web.Request) -> None:
        if self.api_key is None:
            return
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = [
            token if scheme.lower() == "bearer" else "",
            request.headers.get("X-Api-Key", ""),
        ]
        wanted = _digest(self.api_key)
        if not any(hmac.compare_digest(_digest(key.strip()), wanted) for key in offered):
            problem = "send the gateway's key as Authorization: Bearer, or as x-api-key"
            raise ApiError(401, "invalid_api_key", problem, headers={"WWW-Authenticate": "Bearer"})

    @contextmanager
    def _admitting(self, reply: ReplySender, streams: int) -> Iterator[None]:
        if self._streams + streams > self.max_streams:
            raise overloaded(f"the gateway is at its limit of {self.max_streams} streams")
        self._replies.add(reply)
        self._streams += streams
        metrics.streams.set(self._streams)
        try:
            yield
        finally:
            self._replies.discard(reply)
            self._streams -= streams
            metrics.streams.set(self._streams)

    async def _read_body(self, request: web.Request) -> bytes:
        too_large = f"the body is over {_MOST_BODY_BYTES >> 20} MiB"
        if (request.content_length or 0) > _MOST_BODY_BYTES:
            raise ApiError(413, "request_too_large", too_large)
        try:
            return await within(self.patience.timeout, request.read())
        except web.HTTPRequestEntityTooLarge:
            raise ApiError(413, "request_too_large", too_large) from None
        except asyncio.TimeoutError:
            raise ApiError(408, "request_timeout", "the body did not arrive in time") from None
        except web.RequestPayloadError:
            problem = "body: its framing or compression is broken"
            raise ApiError(400, "invalid_request", problem, "body") from None

    async def _hold_backend(self, _app: web.Application) -> AsyncIterator[None]:
        async with self.service.backend.running():
            yield

    async def _set_deadline(self, _app: web.Application) -> None:
        asyncio.get_running_loop().call_later(self.shutdown_timeout, self._interrupt_all)

    def _interrupt_all(self) -> None:
        for reply in self._replies:
            problem = "the gateway is shutting down; try again"
            reply.interrupt(ApiError(503, "shutting_down", problem))


async def _health(_request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@web.middleware
async def _frame(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every request gets an id, and every failure a protocol's shape."""
    name_request(request.headers.get("X-Request-Id", ""))
    try:
        return await handler(request)
    except Exception as failure:
        return error_response(protocol_at(request.path), _as_api_error(failure))


async def _sign(_request: web.Request, response: web.StreamResponse) -> None:
    # OpenAI's SDKs read the first, and Anthropic's the second.
    response.headers["X-Request-Id"] = response.headers["Request-Id"] = request_id.get()


def _as_api_error(failure: Exception) -> ApiError:
    if isinstance(failure, web.HTTPException):
        routes = ", ".join(f"POST {protocol.paths[0]}" for protocol in PROTOCOLS)
        problem = f"{failure.reason}; use {routes} or GET /v1/models"
        allowed = {"Allow": failure.headers["Allow"]} if "Allow" in failure.headers else None
        return ApiError(failure.status, "no_such_route", problem, headers=allowed)
    if not isinstance(failure, ApiError):
        log.error("request failed", exc_info=failure)
        return ApiError(500, "internal_error", "the gateway failed; its log has the cause")
    if failure.code != "invalid_request":  # whose message may quote the body
        log.warning("request failed: %s (%d): %s", failure.code, failure.status, failure)
    return failure


def _digest(key: str) -> bytes:
    """Digests have one length, so that not even the key's length shows in the timing."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
