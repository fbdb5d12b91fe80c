"""What the gateway needs of a source of completions."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.servers.gateway.chunks import Chunk
from dsv4_stream.servers.gateway.prompts import Prompt
from dsv4_stream.serving.turns.grammar import Grammar


class CompletionRequest(NamedTuple):
    """One completion to sample."""

    model: str
    prompt: Prompt
    max_tokens: int  # lowered to what the context has left
    sampling: Mapping[str, Any]
    # An offer: an engine that takes it ends with "matched", and leaves the string in the text.
    stop: Sequence[str] = ()
    grammar: Grammar | None = None
    logprobs: int | None = None  # how many rivals to list for each token
    adapter: str = ""  # the part of `model` that names one, for SGLang


class BackendSetup(NamedTuple):
    """How prompts must be written for a backend, and what it enforces."""

    dialect: Dialect
    tokenizer: PromptTokenizer | None
    engine: str
    grammars: Collection[str] = ()
    refused_options: Collection[str] = ()  # of sampling
    image_obstacle: str = ""  # why it cannot be sent images, and what would help


class Stream(Protocol):
    async def read(self) -> list[Chunk]:
        """All that has arrived, so that it costs one write to the client. Empty at the end."""


class Backend(Protocol):
    """Each method raises `ApiError` if the backend fails."""

    def running(self) -> AbstractAsyncContextManager[object]:
        """Hold whatever the backend needs for as long as the server runs."""

    async def models(self) -> list[dict[str, Any]]:
        """The `data` of its model list, as it is now."""

    async def setup(self) -> BackendSetup:
        """Raises too if no right prompt can be written for it."""

    def model_for(self, name: str) -> str:
        """Its name for the model that a client calls `name`, which may be empty. After `setup`."""

    def complete(self, order: CompletionRequest) -> AbstractAsyncContextManager[Stream]:
        """Start a completion. Leaving the context cancels it."""
