"""A backend that serves recorded completions in turn, whatever the prompt."""

import itertools
import re
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from dsv4_stream.format.json_text import mend_surrogates
from dsv4_stream.format.records import Record
from dsv4_stream.servers.gateway.backends.interface import BackendSetup, CompletionRequest, Stream
from dsv4_stream.servers.gateway.chunks import Chunk

_LIKE_A_TOKEN = re.compile(r"\s?[^\s<]{1,12}|.", re.DOTALL)


class ReplayBackend:
    def __init__(self, records: list[Record], model: str | None, setup: BackendSetup) -> None:
        self._setup = setup
        self._records = itertools.cycle(records)
        self._model = model or "replay"

    def running(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def models(self) -> list[dict[str, Any]]:
        return [{"id": self._model, "owned_by": "dsv4-stream"}]

    def model_for(self, name: str) -> str:
        return self._model

    async def setup(self) -> BackendSetup:
        return self._setup

    def complete(self, order: CompletionRequest) -> AbstractAsyncContextManager[Stream]:
        return nullcontext(_Playback(next(self._records), order.max_tokens))


class _Playback:
    def __init__(self, record: Record, max_tokens: int) -> None:
        tokens = _LIKE_A_TOKEN.findall(mend_surrogates(record.text))
        last = Chunk(ending="length" if len(tokens) > max_tokens else record.finish or "stop")
        self._chunks = iter([*map(Chunk, tokens[:max_tokens]), last])

    async def read(self) -> list[Chunk]:
        return list(itertools.islice(self._chunks, 1))
