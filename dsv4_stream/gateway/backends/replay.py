"""A backend that serves recorded completions in turn, whatever the prompt."""

import itertools
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

from dsv4_stream.gateway.backends.interface import Batches, Piece
from dsv4_stream.records import Record

_LIKE_A_TOKEN = re.compile(r"\s?[^\s<]{1,12}|.", re.DOTALL)


class ReplayBackend:
    def __init__(self, records: list[Record]) -> None:
        self._records = itertools.cycle(records)

    def running(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def models(self) -> list[dict[str, Any]]:
        return [{"id": "replay", "object": "model", "created": 0, "owned_by": "dsv4-stream"}]

    @asynccontextmanager
    async def complete(self, body: dict[str, Any]) -> AsyncIterator[Batches]:
        yield _play(next(self._records), body["max_tokens"])


async def _play(record: Record, max_tokens: int) -> Batches:
    tokens = _LIKE_A_TOKEN.findall(record.text)
    for token in tokens[:max_tokens]:
        yield [Piece(token)]
    yield [Piece(finish="length" if len(tokens) > max_tokens else record.finish or "stop")]
