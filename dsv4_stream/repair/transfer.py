"""The `openai` SDK's HTTP clients, with each Chat request carried through a `Relay`.

They override `send`, which lies above the transports, so proxies and mounts work as ever.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from datetime import timedelta
from functools import partial
from time import perf_counter
from typing import Any

import httpx2
import openai

from dsv4_stream.memory import ReasoningMemory
from dsv4_stream.repair.choices import OnFault
from dsv4_stream.repair.exchange import Exchange
from dsv4_stream.repair.relay import Relay, load_or_none

_MEMORY = ReasoningMemory()  # of the process, since programs often make a client for each request
_CREDENTIAL = re.compile("auth|key|token|secret")  # in a header's name
_FRAMING = (b"content-length", b"content-encoding", b"transfer-encoding")
_BROKEN = (httpx2.RequestError, OSError)


class _Repairing:
    def __init__(self, retries: int, end_loops: bool, on_fault: OnFault | None, **options: Any):
        super().__init__(**options)
        self._retries, self._end_loops, self._on_fault = retries, end_loops, on_fault
        has_unseen_credentials = options.get("auth") or options.get("cert")
        self._memory = ReasoningMemory() if has_unseen_credentials else _MEMORY

    def _relay(self, request: httpx2.Request) -> Relay | None:
        """None unless it is a Chat request. One with no `messages` is the host's to refuse."""
        is_chat = request.url.path.rstrip("/").endswith("chat/completions")
        if not (is_chat and isinstance(request.stream, httpx2.ByteStream)):
            return None
        asked = load_or_none(request.read())
        if not (isinstance(asked, dict) and isinstance(asked.get("messages"), list)):
            return None
        keys = sorted(each for each in request.headers.items() if _CREDENTIAL.search(each[0]))
        client_key = repr([str(request.url), keys])
        exchange = Exchange(asked, self._memory, client_key, self._retries, self._end_loops)
        return Relay(exchange, asked, self._on_fault)


class RepairingClient(_Repairing, openai.DefaultHttpxClient):
    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
        if (relay := self._relay(request)) is None:
            return super().send(request, stream=stream, **options)
        transfer = _Transfer(relay, request, partial(super().send, stream=True, **options))
        next(pieces := transfer.run(), None)
        answer = transfer.answer(pieces)
        if not stream:
            answer.read()
        return answer


class AsyncRepairingClient(_Repairing, openai.DefaultAsyncHttpxClient):
    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
        if (relay := self._relay(request)) is None:
            return await super().send(request, stream=stream, **options)
        transfer = _Transfer(relay, request, partial(super().send, stream=True, **options))
        await anext(pieces := transfer.arun(), None)
        answer = transfer.answer(pieces)
        if not stream:
            await answer.aread()
        return answer


class _Transfer:
    """`run` makes all the tries. It first pauses when an answer that is a stream can be given."""

    latest: httpx2.Response
    _first: httpx2.Response  # the answer has its status and its headers

    def __init__(self, relay: Relay, request: httpx2.Request, send: Callable[..., Any]) -> None:
        self.relay, self._request, self._send = relay, request, send
        self._start = perf_counter()

    def run(self) -> Iterator[bytes]:
        relay = self.relay
        for body in relay.bodies():
            try:
                with closing(self._ask(body)) as response:
                    if self._begin(response):
                        yield b""
                    for piece in response.stream if _is_plain(response) else response.iter_bytes():
                        if sent := relay.feed(piece):
                            yield sent
                        if relay.done:
                            break
            except _BROKEN:
                if not relay.exchange.retried:
                    raise
            if sent := relay.finish():
                yield sent

    async def arun(self) -> AsyncIterator[bytes]:
        relay = self.relay
        for body in relay.bodies():
            try:
                response = await self._ask(body)
                pieces = aiter(response.stream if _is_plain(response) else response.aiter_bytes())
                async with aclosing(response), aclosing(pieces):
                    if self._begin(response):
                        yield b""
                    async for piece in pieces:
                        if sent := relay.feed(piece):
                            yield sent
                        if relay.done:
                            break
            except _BROKEN:
                if not relay.exchange.retried:
                    raise
            if sent := relay.finish():
                yield sent

    def answer(self, pieces: object) -> httpx2.Response:
        relay, first = self.relay, self.latest if self.relay.is_refusal else self._first
        status, headers, extensions = first.status_code, _unframed(first.headers), first.extensions
        if relay.failure:  # without this header, the SDK would make all the tries twice more
            headers.update({"x-should-retry": "false", "content-type": "application/json"})
            status, extensions = 502, {}
        stream = _StreamedBody(self, pieces) if relay.is_stream else None
        answer = httpx2.Response(status, headers=headers, content=relay.whole, stream=stream)
        answer.request, answer.history, answer.extensions = first.request, first.history, extensions
        answer.elapsed = timedelta(seconds=perf_counter() - self._start)
        return answer

    def _ask(self, body: bytes | None) -> Any:
        request = given = self._request
        if body is not None:
            request = httpx2.Request(
                given.method, given.url, headers=_unframed(given.headers), content=body
            )
            request.extensions = given.extensions
        return self._send(request)

    def _begin(self, response: httpx2.Response) -> bool:
        """Whether it begins an answer that is a stream."""
        self.relay.begin(response.status_code, response.headers.get("content-type", ""))
        self.latest = response
        self._first = self._first if self.relay.exchange.retried else response
        return self.relay.is_stream and self._first is response


class _StreamedBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Closing it leaves `pieces` alone, since another thread or task may be waiting in there."""

    def __init__(self, transfer: _Transfer, pieces: Any) -> None:
        self._transfer, self._pieces = transfer, pieces

    def __iter__(self) -> Any:
        return self._pieces

    __aiter__ = __iter__

    def close(self) -> None:
        with closing(self._transfer.latest):
            self._transfer.relay.close()

    async def aclose(self) -> None:
        async with aclosing(self._transfer.latest):
            self._transfer.relay.close()


def _is_plain(response: httpx2.Response) -> bool:
    """Then its stream can be read directly, which is quicker."""
    return not (response.is_stream_consumed or "content-encoding" in response.headers)


def _unframed(headers: httpx2.Headers) -> httpx2.Headers:
    return httpx2.Headers([each for each in headers.raw if each[0].lower() not in _FRAMING])
