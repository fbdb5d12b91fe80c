"""What the gateway needs of a source of completions."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple, Protocol


class Piece(NamedTuple):
    """One chunk of a streamed completion."""

    text: str = ""
    token_ids: list[int] | None = None
    finish: Literal["stop", "length"] | None = None
    usage: dict[str, Any] | None = None


# Pieces that arrive together stay together, so that they cost one write to the client.
Batches = AsyncIterator[list[Piece]]


class Backend(Protocol):
    """Each method raises `ApiError` if the backend fails."""

    def running(self) -> AbstractAsyncContextManager[object]:
        """Hold whatever the backend needs for as long as the server runs."""

    async def models(self) -> list[dict[str, Any]]:
        """The `data` of a model list."""

    def complete(self, body: dict[str, Any]) -> AbstractAsyncContextManager[Batches]:
        """Stream a `/v1/completions` request. Leaving the context cancels it."""
