"""The `/v1/completions` of vLLM, SGLang or llama-server."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, TypeVar

import aiohttp
from pydantic_core import to_json

from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError, ContextExceededError
from dsv4_stream.servers.failures import FAILURES, explain, refusal
from dsv4_stream.servers.gateway.backends.catalog import ModelList
from dsv4_stream.servers.gateway.backends.discovery import (
    OperatorSettings,
    discover,
    find_image_obstacle,
)
from dsv4_stream.servers.gateway.backends.engines import Engine
from dsv4_stream.servers.gateway.backends.frames import FrameReader, GenerateReader
from dsv4_stream.servers.gateway.backends.interface import BackendSetup, CompletionRequest, Stream
from dsv4_stream.servers.gateway.backends.stream import CompletionStream
from dsv4_stream.servers.log import request_id, warn_once
from dsv4_stream.servers.session import new_session
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving.requests.images import dialect_obstacle

_T = TypeVar("_T")

_LONGEST_ERROR = 1 << 16
_CATALOG_SECONDS = 30
# In a rush, clients that are about to be refused hold all the files for a moment.
_PAUSES_FOR_A_FILE = (0.1, 0.2, 0.4, 0.8)


class HttpBackend:
    _session: aiohttp.ClientSession

    def __init__(self, url: str, key: str | None, timeout: float, given: OperatorSettings) -> None:
        self._url = url
        self._root = url.removesuffix("/v1")
        self._key = key
        self._timeout = timeout
        self._given = given
        self._catalog = ModelList([])
        self._catalog_expires = 0.0
        self._listing: asyncio.Task[ApiError | None] | None = None
        self._setup: BackendSetup | ApiError | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else None
        async with new_session(self._timeout, headers=headers) as self._session:
            self._start_listing()
            try:
                yield
            finally:
                if self._listing is not None:
                    self._listing.cancel()
                    await asyncio.wait([self._listing])  # or it would read from a closed session

    async def models(self) -> list[dict[str, Any]]:
        if refused := await asyncio.shield(self._start_listing()):
            raise refused
        only = self._given.model
        listed = [model for model in self._catalog.models if only in (None, model["id"])]
        return listed or ([{"id": only}] if only else [])

    async def setup(self) -> BackendSetup:
        if self._setup is None or time.monotonic() > self._catalog_expires:
            await asyncio.shield(self._start_listing())
        if isinstance(self._setup, ApiError):
            raise self._setup.with_traceback(None)
        assert self._setup is not None
        return self._setup

    def model_for(self, name: str) -> str:
        return self._given.model or self._catalog.model_for(name)

    @asynccontextmanager
    async def complete(self, order: CompletionRequest) -> AsyncIterator[Stream]:
        try:
            stream = await self._open_within_context(order)
        except ApiError as error:
            if error.status in (404, 502):
                self._catalog_expires = 0  # it may come back with another model
            raise
        with closing(stream):
            yield stream

    def _engine(self) -> Engine:
        return self._given.engine or self._catalog.engine

    async def _open_within_context(self, order: CompletionRequest) -> CompletionStream:
        order = _fit(order, order.prompt.least, self._catalog.contexts.get(order.model))
        try:
            return await self._open(order)
        except ContextExceededError as error:
            # Only now is the length of a text, or of images, known. The prompt alone may well fit.
            fitted = _fit(order, error.prompt_tokens, error.context)
            if fitted.max_tokens == order.max_tokens:
                raise
        return await self._open(fitted)

    async def _open(self, order: CompletionRequest) -> CompletionStream:
        engine, rivals = self._engine(), order.logprobs or 0
        frames = FrameReader(self._key, rivals, engine.spells_bytes_as_latin_1)
        if not order.prompt.images:
            response = await self._post(f"{self._url}/completions", io.BytesIO(engine.body(order)))
            return CompletionStream(response, frames, self._timeout)
        if (route := engine.image_route) is None:
            raise ApiError(502, "backend_error", "the backend has become another engine")
        if order.model not in self._catalog.contexts:
            order = order._replace(adapter=order.model.partition(":")[2])
        size = sum(map(len, order.prompt.images))
        body = await in_thread(size, lambda: engine.body_with_images(order, route))
        response = await self._post(f"{self._root}/{route.path}", body)
        if engine.name == "sglang":
            frames = GenerateReader(self._key, rivals, has_latin_1=False)
        stream = CompletionStream(response, frames, self._timeout)
        await stream.begin()  # these routes refuse a prompt inside their stream
        return stream

    async def _post(self, url: str, body: io.BytesIO) -> aiohttp.ClientResponse:
        pauses = iter(_PAUSES_FOR_A_FILE)
        while True:
            body.seek(0)
            try:
                return await self._in_time(self._request(url, body))
            except ApiError as error:
                if error.code != "overloaded" or (pause := next(pauses, None)) is None:
                    raise
            await asyncio.sleep(pause)

    def _start_listing(self) -> asyncio.Task[ApiError | None]:
        """All who ask meanwhile share one request."""
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._list())
            self._listing.add_done_callback(_excuse_failure)
        return self._listing

    async def _list(self) -> ApiError | None:
        """Give its refusal, if any: a backend that has no list can still serve a named model."""
        catalog, setup, refused = self._catalog, self._setup, None
        try:
            catalog = await self._in_time(self._read_catalog())
        except ApiError as error:
            if not _lacks_route(error):
                raise
            refused = error
        # Its models' ids may be aliases that other weights have taken over while it was down.
        if is_new := not self._catalog_expires or catalog.identity != self._catalog.identity:
            setup = await discover(catalog, self._given, self._ask)
            if isinstance(setup, ApiError):
                warn_once(str(setup))
        # A restart with another flag changes nothing in the list.
        if isinstance(setup, BackendSetup) and (is_new or setup.image_obstacle):
            setup = await self._with_image_obstacle(setup, catalog)
        self._setup = setup
        self._catalog, self._catalog_expires = catalog, time.monotonic() + _CATALOG_SECONDS
        return refused

    async def _with_image_obstacle(self, setup: BackendSetup, catalog: ModelList) -> BackendSetup:
        if dialect_obstacle(setup.dialect):
            return setup
        engine = self._given.engine or catalog.engine
        if cause := await find_image_obstacle(engine, setup.tokenizer, self._ask, self._has_route):
            warn_once(f"images cannot be served: {cause}")
        return setup._replace(image_obstacle=cause)

    async def _has_route(self, path: str) -> bool:
        """One that is open finds fault with an empty body, and so starts no work."""
        response = await self._in_time(self._send(f"{self._root}/{path}", io.BytesIO(b"{}")))
        response.close()
        return response.status not in (403, 404, 405)

    async def _read_catalog(self) -> ModelList:
        return ModelList((await self._json(f"{self._url}/models", None))["data"])

    async def _ask(self, path: str, body: dict[str, Any] | None) -> dict[str, Any]:
        try:
            return await self._in_time(self._json(f"{self._root}/{path}", body))
        except ApiError as error:
            if not _lacks_route(error):
                raise
            return {}

    async def _json(self, url: str, body: dict[str, Any] | None) -> dict[str, Any]:
        data = None if body is None else io.BytesIO(to_json(body))
        async with await self._request(url, data) as response:
            return dict(await response.json(content_type=None))

    async def _send(self, url: str, data: io.BytesIO | None) -> aiohttp.ClientResponse:
        method = "GET" if data is None else "POST"
        headers = {"Content-Type": "application/json", "X-Request-Id": request_id.get()}
        # No redirects: the prompt and the key go to the configured address alone.
        return await self._session.request(
            method, url, data=data, headers=headers, allow_redirects=False
        )

    async def _request(self, url: str, data: io.BytesIO | None) -> aiohttp.ClientResponse:
        response = await self._send(url, data)
        if response.status == 200:
            return response
        async with response:
            said = b""
            while part := await response.content.read(_LONGEST_ERROR - len(said)):
                said += part
        route = self._engine().image_route
        if response.status == 403 and route and url.endswith(route.path):  # a bad key is a 401
            raise ApiError(502, "backend_error", route.refusal)
        retry_after = response.headers.get("Retry-After", "")
        raise refusal(said.decode(errors="replace"), self._key, response.status, retry_after)

    async def _in_time(self, exchange: Awaitable[_T]) -> _T:
        try:
            return await within(self._timeout, exchange)
        except FAILURES as failure:
            raise explain(failure, self._timeout) from None


def _fit(order: CompletionRequest, prompt_tokens: int, context: int | None) -> CompletionRequest:
    if context is None:
        return order
    if prompt_tokens >= context:
        raise ContextExceededError(prompt_tokens, context)
    return order._replace(max_tokens=min(order.max_tokens, context - prompt_tokens))


def _excuse_failure(listing: asyncio.Task[Any]) -> None:
    """No one may be waiting for it, and the next request will ask again."""
    with suppress(ApiError, asyncio.CancelledError):
        listing.result()


def _lacks_route(error: ApiError) -> bool:
    """Or else it may answer later, and nothing can be concluded yet."""
    return error.code == "backend_error" and error.status not in (429, 503)
