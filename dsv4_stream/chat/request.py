"""A Chat Completions request: its prompt, its parser, its writer and its turn."""

from collections import deque
from collections.abc import Iterable
from typing import TypedDict

from typing_extensions import Unpack

from dsv4_stream.chat.reading import read_request
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.serving.replies.logprobs import Logprob
from dsv4_stream.serving.turns.turn import Answerable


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

    _read = staticmethod(read_request)

    def writer(self, **options: Unpack[ChunkOptions]) -> ChunkWriter:
        """Make a writer for the reply. `options` are arguments of `ChunkWriter`."""
        custom = [tool.shown.name for tool in self.tools if tool.is_custom]
        own: ChunkOptions = {"model": self.model, "custom_tools": custom}
        return ChunkWriter(**(own | options))
