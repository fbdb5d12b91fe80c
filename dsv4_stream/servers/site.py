"""The HTTP server around a service: what a request must pass, and how it is counted and ended."""

import asyncio
import hashlib
import hmac
import time
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from dsv4_stream.errors import RequestError
from dsv4_stream.servers import metrics, origins
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError, overloaded
from dsv4_stream.servers.log import log, name_request, request_id
from dsv4_stream.servers.protocols import protocol_at
from dsv4_stream.servers.recorder import FaultRecorder
from dsv4_stream.servers.responder import Responder, Timeouts


class Service(typing.Protocol):
    """What a site serves, beside `/health` and `/metrics`."""

    def routes(self) -> Iterable[web.AbstractRouteDef]: ...

    def running(self) -> AbstractAsyncContextManager[object]:
        """Hold whatever the service needs for as long as a worker runs."""


@dataclass
class Site:
    """The operator's settings, and the replies under way in one worker."""

    api_key: str | None
    allowed_origins: Collection[str]
    timeouts: Timeouts
    max_streams: int
    most_body_bytes: int
    shutdown_timeout: float
    recorder: FaultRecorder
    _replies: dict[Responder, int] = field(default_factory=dict)  # each with its number of streams
    _streams: int = 0

    def application(self, service: Service) -> web.Application:
        @web.middleware
        async def frame(request: web.Request, handler: Handler) -> web.StreamResponse:
            name_request(request.headers.get("X-Request-Id", ""))
            try:
                preflight = origins.check(request, self.allowed_origins, self.api_key is not None)
                return await handler(request) if preflight is None else preflight
            except Exception as failure:
                error = _as_api_error(failure)
                _log_failure(error)
                return _error_response(error, request.path)

        async def hold_service(_app: web.Application) -> AsyncIterator[None]:
            async with service.running():
                yield

        app = web.Application(middlewares=[frame])
        app.add_routes([web.get("/health", _health), web.get("/metrics", self._metrics)])
        app.add_routes(service.routes())
        app.on_response_prepare.append(self._sign)
        app.on_shutdown.append(self._set_deadline)
        app.cleanup_ctx.append(hold_service)
        return app

    async def answer(
        self,
        request: web.Request,
        protocol: str,
        work: Callable[[Responder, bytes], Awaitable[web.StreamResponse]],
    ) -> web.StreamResponse:
        """Admit a request, and have `work` answer its body. `protocol` labels its metrics.

        `work` may raise `ApiError`. It is cancelled if the client leaves or stalls.
        """
        reply = Responder(request, self.timeouts)
        outcome, began = "client_left", time.monotonic()
        try:
            self.authenticate(request)
            self.admit(reply, 1)
            response = await reply.watch(work(reply, await self.read_body(request)))
            outcome = "ok"
            return response
        except ConnectionError:
            return web.Response()  # which no one reads
        except Exception as failure:
            error = _as_api_error(failure)
            outcome = error.code
            if not reply.has_begun:
                raise error from None
            _log_failure(error)
            return await reply.fail(error)
        finally:
            if outcome == "client_left" and reply.has_ended:  # it may be quicker than this task
                outcome = "ok"
            self._streams -= self._replies.pop(reply, 0)
            metrics.streams.set(self._streams)
            metrics.requests.labels(protocol, outcome).inc()
            log.info("%s: %s in %.2f s", protocol, outcome, time.monotonic() - began)

    def admit(self, reply: Responder, streams: int) -> None:
        """Count more streams for a reply until it ends, or raise if there is no room."""
        if self._streams + streams > self.max_streams:
            raise overloaded(f"the server is at its limit of {self.max_streams} streams")
        self._replies[reply] = self._replies.get(reply, 0) + streams
        self._streams += streams
        metrics.streams.set(self._streams)

    def authenticate(self, request: web.Request) -> None:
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

    async def read_body(self, request: web.Request) -> bytes:
        self._check_size(request.content_length or 0)
        try:
            return await within(self.timeouts.timeout, self._read(request))
        except asyncio.TimeoutError:
            raise ApiError(408, "request_timeout", "the body did not arrive in time") from None
        except web.RequestPayloadError:
            problem = "body: its framing or compression is broken"
            raise ApiError(400, "invalid_request", problem, "body") from None

    async def _read(self, request: web.Request) -> bytes:
        """`request.read()` copies the body on the event loop, which holds up every stream."""
        pieces, size = [], 0
        async for piece in request.content.iter_any():
            pieces.append(piece)
            self._check_size(size := size + len(piece))
        return b"".join(pieces) if size < 1 << 20 else await asyncio.to_thread(b"".join, pieces)

    def _check_size(self, size: int) -> None:
        if size > self.most_body_bytes:
            problem = f"the body is over {self.most_body_bytes >> 20} MiB"
            raise ApiError(413, "request_too_large", problem)

    async def _metrics(self, request: web.Request) -> web.Response:
        self.authenticate(request)
        return web.Response(body=metrics.report(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _sign(self, request: web.Request, response: web.StreamResponse) -> None:
        # OpenAI's SDKs read the first, and Anthropic's the second.
        response.headers["X-Request-Id"] = response.headers["Request-Id"] = request_id.get()
        response.headers.update(origins.cors_headers(request, self.allowed_origins))

    async def _set_deadline(self, _app: web.Application) -> None:
        asyncio.get_running_loop().call_later(self.shutdown_timeout, self._interrupt_all)

    def _interrupt_all(self) -> None:
        for reply in self._replies:
            reply.interrupt(ApiError(503, "shutting_down", "the server is stopping; try again"))


async def _health(_request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


def _error_response(error: ApiError, path: str) -> web.Response:
    body = protocol_at(path).error_body(error)
    response = web.json_response(body, status=error.status, headers=error.headers)
    if error.status == 503:
        response.force_close()  # its file may be what a stream is waiting for
    return response


def _as_api_error(failure: Exception) -> ApiError:
    if isinstance(failure, web.HTTPException):
        problem = f"{failure.reason}; the base URL ends in /v1, as in POST /v1/chat/completions"
        allowed = {"Allow": failure.headers["Allow"]} if "Allow" in failure.headers else None
        return ApiError(failure.status, "no_such_route", problem, headers=allowed)
    if isinstance(failure, RequestError):
        return ApiError(400, "invalid_request", str(failure), failure.place)
    if not isinstance(failure, ApiError):
        log.error("request failed", exc_info=failure)
        return ApiError(500, "internal_error", "the server failed; its log has the cause")
    return failure


def _log_failure(error: ApiError) -> None:
    if error.code not in ("invalid_request", "no_such_route"):  # the first may quote the body
        log.warning("request failed: %s (%d): %s", error.code, error.status, error)


def _digest(key: str) -> bytes:
    """Digests have one length, so that not even the key's length shows in the timing."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
