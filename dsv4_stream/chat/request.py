"""A Chat Completions request: its prompt, its parser and its writer."""

from __future__ import annotations

from typing import Any

from dsv4_stream.chat.reading import read_request
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.plan import Plan


class ChatRequest(Plan):
    """A checked request. Make one with `parse`."""

    @staticmethod
    def parse(body: RawBody, dialect: DialectName = "v4") -> ChatRequest:
        """Check a request body, given as an object or as JSON. Raises `RequestError`."""
        found = find_dialect(dialect)
        request = read_request(body, found)
        # These take several completions, or the engine's own figures: the gateway has them.
        if request.choices > 1:
            raise RequestError("n", "only one choice is supported; send more requests")
        if request.logprobs is not None:
            raise RequestError(request.place("logprobs"), "log probabilities are not supported")
        return ChatRequest(request, found)

    def writer(self, **options: Any) -> ChunkWriter:
        """A new writer for the reply. `options` are arguments of `ChunkWriter`."""
        custom = [tool.shown.name for tool in self.tools if tool.is_custom]
        return ChunkWriter(**{"model": self.model, "custom_tools": custom, **options})
