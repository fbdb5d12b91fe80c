"""The `/v1/completions` of vLLM, SGLang or llama-server."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any

import aiohttp

from dsv4_stream.gateway.backends.interface import Batches, Piece
from dsv4_stream.gateway.errors import ApiError

_LONGEST_LINE = 64 << 20  # vLLM's first chunk may repeat all the prompt's ids
_LONGEST_ERROR = 1 << 16
_LONGEST_MESSAGE = 500
_CONNECT_SECONDS = 10
# Below the 5 seconds after which engines close an idle connection, so none is reused as it closes.
_IDLE_SECONDS = 2


class HttpBackend:
    _session: aiohttp.ClientSession

    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        self._url = url.rstrip("/")
        self._key = key
        self._timeout = timeout

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(self._timeout, _CONNECT_SECONDS), sock_read=self._timeout
            ),
        ) as self._session:
            yield

    async def models(self) -> list[dict[str, Any]]:
        with self._translating_errors():
            async with await self._request("GET", "models") as response:
                listed = (await response.json(content_type=None))["data"]
                return [{**model, "id": str(model["id"])} for model in listed]

    @asynccontextmanager
    async def complete(self, body: dict[str, Any]) -> AsyncIterator[Batches]:
        with self._translating_errors():
            response = await self._request("POST", "completions", body)
        # Releasing a response that is not read to its end closes the connection.
        async with response, aclosing(self._batches(response)) as batches:
            yield batches

    async def _request(self, method: str, path: str, body: object = None) -> aiohttp.ClientResponse:
        url = f"{self._url}/{path}"
        # No redirects: the prompt and the key go to the configured address alone.
        request = self._session.request(method, url, json=body, allow_redirects=False)
        response = await asyncio.wait_for(request, self._timeout)
        if response.status == 200:
            return response
        async with response:
            said = b""
            while part := await response.content.read(_LONGEST_ERROR - len(said)):
                said += part
        raise self._refusal(response.status, said.decode(errors="replace"))

    def _refusal(self, status: int, said: str) -> ApiError:
        if status in (401, 403):
            return ApiError(502, "backend_error", "the backend refused the gateway's key")
        try:
            said = _error_message(json.loads(said))
        except ValueError:
            said = said.strip()
        # These are the client's to mend: a long prompt, an unknown model, too many requests.
        passed_on = {400: 400, 404: 404, 413: 400, 422: 400, 429: 429}.get(status, 502)
        message = f"the backend answered {status}"
        return ApiError(passed_on, "backend_error", message, said=self._without_key(said))

    async def _batches(self, response: aiohttp.ClientResponse) -> AsyncGenerator[list[Piece], None]:
        unfinished = bytearray()
        with self._translating_errors():
            async for data in response.content.iter_any():
                unfinished += data
                if len(unfinished) > _LONGEST_LINE:
                    raise ValueError("a line without end")
                if b"\n" not in data:
                    continue
                *lines, unfinished = unfinished.split(b"\n")
                batch: list[Piece] = []
                try:
                    batch.extend(self._pieces(lines))
                except Exception:
                    yield batch  # what came before the error still belongs to the client
                    raise
                yield batch

    def _pieces(self, lines: list[bytearray]) -> Iterator[Piece]:
        for line in lines:
            field, _, value = bytes(line).partition(b":")
            if field not in (b"data", b"error") or value.strip() in (b"", b"[DONE]"):
                continue
            chunk = json.loads(value.decode(errors="replace"))
            if field == b"error" or chunk.get("error") or chunk.get("object") == "error":
                said = self._without_key(_error_message(chunk))
                raise ApiError(502, "backend_error", "the backend failed", said=said)
            yield _piece(chunk)

    def _without_key(self, said: str) -> str:
        return (said.replace(self._key, "***") if self._key else said)[:_LONGEST_MESSAGE]

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except asyncio.TimeoutError:
            message = f"the backend did not answer in time (limit: {self._timeout:g} seconds)"
            raise ApiError(504, "backend_timeout", message) from None
        except aiohttp.ClientConnectorError:
            raise ApiError(502, "backend_unreachable", "cannot connect to the backend") from None
        except aiohttp.ClientError:
            raise ApiError(502, "backend_error", "the connection to the backend broke") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = "the backend's answer is not that of an OpenAI-style completions API"
            raise ApiError(502, "backend_error", message) from None


def _piece(chunk: dict[str, Any]) -> Piece:
    choice = (chunk.get("choices") or [{}])[0]
    text, ids, usage = choice.get("text") or "", choice.get("token_ids"), chunk.get("usage")
    has_ids = ids is None or (isinstance(ids, list) and all(isinstance(each, int) for each in ids))
    if not (isinstance(text, str) and has_ids and isinstance(usage, dict | None)):
        raise TypeError("not a completion chunk")
    finish = choice.get("finish_reason") or None
    if finish == "repetition":  # vLLM cut a loop short
        finish = "length"
    if finish not in (None, "stop", "length"):
        raise ApiError(502, "backend_error", "the backend gave up", said=str(finish)[:40])
    return Piece(text, ids, finish, usage)


def _error_message(answer: object) -> str:
    for key in ("error", "message", "detail"):
        if isinstance(answer, dict) and answer.get(key):
            answer = answer[key]
    return str(answer)
