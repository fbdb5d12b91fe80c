"""What the gateway needs of a source of completions."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.prompts import Prompt
from dsv4_stream.serving.chunks import Chunk
from dsv4_stream.serving.grammar import Grammar


class Order(NamedTuple):
    """One completion to sample."""

    model: str
    prompt: Prompt
    max_tokens: int  # lowered to what the context has left
    sampling: Mapping[str, Any]
    # An offer: an engine that takes it ends with "matched", and leaves the string in the text.
    stop: Sequence[str] = ()
    grammar: Grammar | None = None
    logprobs: int | None = None  # how many rivals to list for each token
    wants_ids: bool = False


class InvalidTextError(ApiError):
    """The engine gave up at bytes that are not UTF-8. `text` is the completion up to there."""

    def __init__(self, text: str) -> None:
        super().__init__(502, "backend_error", "the model keeps writing invalid UTF-8")
        self.text = text


class Completion(Protocol):
    async def read(self) -> list[Chunk]:
        """All that has arrived, so that it costs one write to the client. Empty at the end."""


class Backend(Protocol):
    """Each method raises `ApiError` if the backend fails."""

    can_go_on: bool  # whether a completion depends on its prompt, so that a turn can be steered

    def running(self) -> AbstractAsyncContextManager[object]:
        """Hold whatever the backend needs for as long as the server runs."""

    async def models(self) -> list[dict[str, Any]]:
        """The `data` of its model list, as it is now."""

    async def model_for(self, name: str) -> str:
        """Its name for the model that a client calls `name`, which may be empty."""

    def engine(self) -> tuple[str, Collection[str]]:
        """Its name and the kinds of grammar that it enforces, as of the last `model_for`."""

    def complete(self, order: Order) -> AbstractAsyncContextManager[Completion]:
        """Start a completion. Leaving the context cancels it."""
