"""A backend that serves recorded completions in turn, whatever the prompt."""

import itertools
import re
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from dsv4_stream.gateway.backends.interface import Chunk, Completion, Order
from dsv4_stream.records import Record

_LIKE_A_TOKEN = re.compile(r"\s?[^\s<]{1,12}|.", re.DOTALL)


class ReplayBackend:
    def __init__(self, records: list[Record], model: str | None) -> None:
        self._records = itertools.cycle(records)
        self._model = model or "replay"

    def running(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def models(self) -> list[dict[str, Any]]:
        return [{"id": "replay", "object": "model", "created": 0, "owned_by": "dsv4-stream"}]

    async def model_for(self, name: str) -> str:
        return self._model

    def complete(self, order: Order) -> AbstractAsyncContextManager[Completion]:
        return nullcontext(_Playback(next(self._records), order.max_tokens))


class _Playback:
    def __init__(self, record: Record, max_tokens: int) -> None:
        tokens = _LIKE_A_TOKEN.findall(record.text)
        last = Chunk(finish="length" if len(tokens) > max_tokens else record.finish or "stop")
        self._chunks = iter([*map(Chunk, tokens[:max_tokens]), last])

    async def read(self) -> list[Chunk]:
        return list(itertools.islice(self._chunks, 1))
