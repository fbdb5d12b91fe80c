"""The `/v1/completions` of vLLM, SGLang or llama-server."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, TypeVar

import aiohttp

from dsv4_stream.gateway.backends.catalog import Catalog, dialects_suggested_by
from dsv4_stream.gateway.backends.engines import Engine
from dsv4_stream.gateway.backends.failures import FAILURES, explain, refusal
from dsv4_stream.gateway.backends.frames import FrameReader
from dsv4_stream.gateway.backends.interface import Completion, Order
from dsv4_stream.gateway.backends.stream import CompletionStream
from dsv4_stream.gateway.deadlines import within
from dsv4_stream.gateway.errors import ApiError, ContextExceededError
from dsv4_stream.gateway.log import request_id, warn_once

_T = TypeVar("_T")

_LONGEST_ERROR = 1 << 16
_CONNECT_SECONDS = 10
# Below the 5 seconds after which engines close an idle connection, so none is reused as it closes.
_IDLE_SECONDS = 2
_CATALOG_SECONDS = 30
# In a rush, clients that are about to be refused hold all the files for a moment.
_PAUSES_FOR_A_FILE = (0.1, 0.2, 0.4, 0.8)


class HttpBackend:
    """`model` and `engine` are the operator's word, and go before the backend's own."""

    can_go_on = True
    _session: aiohttp.ClientSession

    def __init__(
        self,
        url: str,
        key: str | None,
        timeout: float,
        dialect: str,
        model: str | None,
        engine: Engine | None,
    ) -> None:
        self._url = url.rstrip("/")
        self._key = key
        self._timeout = timeout
        self._dialect = dialect
        self._model = model
        self._engine = engine
        self._catalog = Catalog([])
        self._catalog_expires = 0.0
        self._listing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=min(self._timeout, _CONNECT_SECONDS)),
        ) as self._session:
            _check_dialect(self._model or "", self._dialect)
            self._start_listing()
            try:
                yield
            finally:
                if self._listing is not None:
                    self._listing.cancel()
                    await asyncio.wait([self._listing])  # or it would read from a closed session

    async def models(self) -> list[dict[str, Any]]:
        await asyncio.shield(self._start_listing())
        if self._model is None:
            return self._catalog.models
        listed = [model for model in self._catalog.models if model["id"] == self._model]
        return listed or [{"id": self._model}]

    async def model_for(self, name: str) -> str:
        if time.monotonic() > self._catalog_expires:
            try:
                await self.models()
            except ApiError as error:
                # A backend that has no list can still serve a model that is named.
                if error.code != "backend_error" or not (self._model or name):
                    raise
        return self._model or self._catalog.model_for(name)

    def engine(self) -> tuple[str, Collection[str]]:
        engine = self._engine or self._catalog.engine
        return engine.name, engine.grammars

    @asynccontextmanager
    async def complete(self, order: Order) -> AsyncIterator[Completion]:
        try:
            response = await self._post_within_context(order)
        except ApiError as error:
            if error.status in (404, 502):
                self._catalog_expires = 0  # it may come back with another model
            raise
        frames = FrameReader(self._key, order.logprobs or 0)
        with closing(CompletionStream(response, frames, self._timeout)) as stream:
            yield stream

    async def _post_within_context(self, order: Order) -> aiohttp.ClientResponse:
        order = _fit(order, order.prompt.tokens or 0, self._catalog.contexts.get(order.model))
        try:
            return await self._post(order)
        except ContextExceededError as error:
            # Only now is the length of a text known. The prompt alone may well fit.
            fitted = _fit(order, error.prompt_tokens, error.context)
            if fitted.max_tokens == order.max_tokens:
                raise
        return await self._post(fitted)

    async def _post(self, order: Order) -> aiohttp.ClientResponse:
        body = (self._engine or self._catalog.engine).body(order)
        pauses = iter(_PAUSES_FOR_A_FILE)
        while True:
            try:
                return await self._in_time(self._request("POST", "completions", io.BytesIO(body)))
            except ApiError as error:
                if error.code != "overloaded" or (pause := next(pauses, None)) is None:
                    raise
            await asyncio.sleep(pause)

    def _start_listing(self) -> asyncio.Task[None]:
        """All who ask meanwhile share one request."""
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._in_time(self._list()))
            self._listing.add_done_callback(_excuse_failure)
        return self._listing

    async def _list(self) -> None:
        async with await self._request("GET", "models") as response:
            self._catalog = Catalog((await response.json(content_type=None))["data"])
        self._catalog_expires = time.monotonic() + _CATALOG_SECONDS
        for name in self._catalog.names(self._model):
            _check_dialect(name, self._dialect)

    async def _request(
        self, method: str, path: str, body: io.BytesIO | None = None
    ) -> aiohttp.ClientResponse:
        headers = {"Content-Type": "application/json", "X-Request-Id": request_id.get()}
        # No redirects: the prompt and the key go to the configured address alone.
        response = await self._session.request(
            method, f"{self._url}/{path}", data=body, headers=headers, allow_redirects=False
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


def _excuse_failure(listing: asyncio.Task[None]) -> None:
    """No one may be waiting for it, and the next request will ask again."""
    with suppress(ApiError, asyncio.CancelledError):
        listing.result()


def _check_dialect(model: str, dialect: str) -> None:
    suggested = dialects_suggested_by(model)
    if suggested and dialect not in suggested:
        advice = f"the model {model!a} seems to need --dialect {suggested[0]}"
        warn_once(f"{advice}, but its prompts are written as {dialect}")
