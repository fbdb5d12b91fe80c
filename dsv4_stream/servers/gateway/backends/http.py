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
from dsv4_stream.servers.gateway.backends.discovery import Given, discover
from dsv4_stream.servers.gateway.backends.engines import Engine
from dsv4_stream.servers.gateway.backends.frames import FrameReader
from dsv4_stream.servers.gateway.backends.interface import Order, Setup, Stream
from dsv4_stream.servers.gateway.backends.stream import CompletionStream
from dsv4_stream.servers.log import request_id, warn_once
from dsv4_stream.servers.session import new_session

_T = TypeVar("_T")

_LONGEST_ERROR = 1 << 16
_CATALOG_SECONDS = 30
# In a rush, clients that are about to be refused hold all the files for a moment.
_PAUSES_FOR_A_FILE = (0.1, 0.2, 0.4, 0.8)


class HttpBackend:
    _session: aiohttp.ClientSession

    def __init__(self, url: str, key: str | None, timeout: float, given: Given) -> None:
        self._url = url
        self._key = key
        self._timeout = timeout
        self._given = given
        self._catalog = ModelList([])
        self._catalog_expires = 0.0
        self._listing: asyncio.Task[ApiError | None] | None = None
        self._setup: Setup | ApiError | None = None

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

    async def setup(self) -> Setup:
        if self._setup is None or time.monotonic() > self._catalog_expires:
            await asyncio.shield(self._start_listing())
        if isinstance(self._setup, ApiError):
            raise self._setup.with_traceback(None)
        assert self._setup is not None
        return self._setup

    def model_for(self, name: str) -> str:
        return self._given.model or self._catalog.model_for(name)

    @asynccontextmanager
    async def complete(self, order: Order) -> AsyncIterator[Stream]:
        try:
            response = await self._post_within_context(order)
        except ApiError as error:
            if error.status in (404, 502):
                self._catalog_expires = 0  # it may come back with another model
            raise
        frames = FrameReader(self._key, order.logprobs or 0, self._engine().spells_bytes_as_latin_1)
        with closing(CompletionStream(response, frames, self._timeout)) as stream:
            yield stream

    def _engine(self) -> Engine:
        return self._given.engine or self._catalog.engine

    async def _post_within_context(self, order: Order) -> aiohttp.ClientResponse:
        order = _fit(order, order.prompt.least, self._catalog.contexts.get(order.model))
        try:
            return await self._post(order)
        except ContextExceededError as error:
            # Only now is the length of a text known. The prompt alone may well fit.
            fitted = _fit(order, error.prompt_tokens, error.context)
            if fitted.max_tokens == order.max_tokens:
                raise
        return await self._post(fitted)

    async def _post(self, order: Order) -> aiohttp.ClientResponse:
        body = self._engine().body(order)
        pauses = iter(_PAUSES_FOR_A_FILE)
        while True:
            try:
                return await self._in_time(self._request(f"{self._url}/completions", body))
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
        catalog, refused = self._catalog, None
        try:
            catalog = await self._in_time(self._read_catalog())
        except ApiError as error:
            if not _lacks_route(error):
                raise
            refused = error
        # Its models' ids may be aliases that other weights have taken over while it was down.
        if not self._catalog_expires or catalog.identity != self._catalog.identity:
            self._setup = await discover(catalog, self._given, self._ask)
            if isinstance(self._setup, ApiError):
                warn_once(str(self._setup))
        self._catalog, self._catalog_expires = catalog, time.monotonic() + _CATALOG_SECONDS
        return refused

    async def _read_catalog(self) -> ModelList:
        return ModelList((await self._json(f"{self._url}/models", None))["data"])

    async def _ask(self, path: str, body: dict[str, Any] | None) -> dict[str, Any]:
        try:
            return await self._in_time(self._json(f"{self._url.removesuffix('/v1')}/{path}", body))
        except ApiError as error:
            if not _lacks_route(error):
                raise
            return {}

    async def _json(self, url: str, body: dict[str, Any] | None) -> dict[str, Any]:
        async with await self._request(url, None if body is None else to_json(body)) as response:
            return dict(await response.json(content_type=None))

    async def _request(self, url: str, body: bytes | None) -> aiohttp.ClientResponse:
        method, data = ("GET", None) if body is None else ("POST", io.BytesIO(body))
        headers = {"Content-Type": "application/json", "X-Request-Id": request_id.get()}
        # No redirects: the prompt and the key go to the configured address alone.
        response = await self._session.request(
            method, url, data=data, headers=headers, allow_redirects=False
        )
        if response.status == 200:
            return response
        async with response:
            said = b""
            while part := await response.content.read(_LONGEST_ERROR - len(said)):
                said += part
        retry_after = response.headers.get("Retry-After", "")
        raise refusal(said.decode(errors="replace"), self._key, response.status, retry_after)

    async def _in_time(self, exchange: Awaitable[_T]) -> _T:
        try:
            return await within(self._timeout, exchange)
        except FAILURES as failure:
            raise explain(failure, self._timeout) from None


def _fit(order: Order, prompt_tokens: int, context: int | None) -> Order:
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
