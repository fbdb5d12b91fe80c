"""A Chat Completions request: its prompt, its parser, its writer and its turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import TypedDict

from typing_extensions import Unpack

from dsv4_stream.chat.reading import read_request
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.chunks import Logprob
from dsv4_stream.serving.turn import Answerable


class ChunkOptions(TypedDict, total=False):
    """The arguments of `ChunkWriter`."""

    model: str
    id: str | None
    created: int | None
    reasoning_key: str
    whole_calls: bool
    custom_tools: Iterable[str]
    choice: tuple[int, int]
    logprobs: deque[list[Logprob]] | None


class ChatRequest(Answerable):
    """A checked request. Make one with `parse`."""

    @staticmethod
    def parse(body: RawBody, dialect: DialectName = "v4") -> ChatRequest:
        """Check a request, and write its prompt.

        Args:
            body: The request's body, as an object or as JSON.
            dialect: The model's generation.

        Raises:
            RequestError: If it is invalid, or asks for what cannot be done. Answer with a 400.
        """
        found = find_dialect(dialect)
        request = read_request(body, found)
        # These take several completions, or the engine's own figures: the gateway has them.
        if request.choices > 1:
            raise RequestError("n", "only one choice is supported; send more requests")
        if request.logprobs is not None:
            raise RequestError(request.place("logprobs"), "log probabilities are not supported")
        return ChatRequest(request, found)

    def writer(self, **options: Unpack[ChunkOptions]) -> ChunkWriter:
        """Make a writer for the reply. `options` are arguments of `ChunkWriter`."""
        custom = [tool.shown.name for tool in self.tools if tool.is_custom]
        own: ChunkOptions = {"model": self.model, "custom_tools": custom}
        return ChunkWriter(**(own | options))
