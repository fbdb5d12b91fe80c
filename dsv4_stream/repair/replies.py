"""A host's chunks, or its whole reply, to those that it should have sent."""

import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Generator,
    Iterable,
    Iterator,
)
from typing import Any, TypeVar

from dsv4_stream.repair.choices import OnFault
from dsv4_stream.repair.objects import fields_of, is_object
from dsv4_stream.repair.repairer import Repairer
from dsv4_stream.repair.texts import Offer

_T = TypeVar("_T")


def repair_stream(
    chunks: Iterable[_T], tools: Iterable[object] | None, *, on_fault: OnFault | None = None
) -> Iterator[_T]:
    """Repair a streamed chat completion.

    Text flows on as it comes, unless it may be markup. All calls come whole, in the chunk that has
    the `finish_reason`. No chunk that is passed in is modified.

    Args:
        chunks: Dicts, or the chunks of the `openai` SDK or of litellm.
        tools: The request's tools. If it had none, nothing is a call and nothing is changed.
        on_fault: Is given a `Fault` for each call that leaked, and for each thing that was
            repaired in a call, dropped, or left as text, when the choice ends.

    Returns:
        Chunks of the same kind: one for each, and more where text was held back. Closing the
        iterator closes `chunks`.

    Raises:
        TypeError: If `tools` is no list. While iterating, for what is no chunk of Chat
            Completions, such as the events of the SDK's `.stream()`.
    """
    return _RepairedStream(chunks, _repairer(tools, on_fault, "delta"))


def arepair_stream(
    chunks: AsyncIterable[_T], tools: Iterable[object] | None, *, on_fault: OnFault | None = None
) -> AsyncIterator[_T]:
    """`repair_stream`, for `async for`. It takes, gives and raises the same."""
    return _AsyncRepairedStream(chunks, _repairer(tools, on_fault, "delta"))


def repair_completion(
    completion: _T, tools: Iterable[object] | None, *, on_fault: OnFault | None = None
) -> _T:
    """Repair a whole chat completion.

    Args:
        completion: A dict, or the reply of the `openai` SDK or of litellm. It is not modified.
        tools: As for `repair_stream`.
        on_fault: As for `repair_stream`.

    Returns:
        A repaired copy of the same kind, or `completion` itself if it is clean.

    Raises:
        TypeError: If `tools` is not a list, or `completion` is a stream or of another protocol.
    """
    if isinstance(completion, AsyncIterable) or hasattr(completion, "__next__"):
        raise TypeError("repair_completion takes a whole reply; use repair_stream for a stream")
    repaired: _T = _repairer(tools, on_fault, "message").repair(_checked(completion))[-1]
    return repaired


def _repairer(tools: Iterable[object] | None, on_fault: OnFault | None, part: str) -> Repairer:
    if isinstance(tools, (str, dict)):
        raise TypeError(f"tools must be a list of tools, not {type(tools).__name__}")
    return Repairer(Offer(list(tools or ())), on_fault, part)


def _checked(reply: _T) -> _T:
    """Hosts also send errors and counts with no `choices`, but nothing that has a `type`."""
    fields = reply if isinstance(reply, dict) else getattr(reply, "__dict__", {})
    if "choices" in fields or fields.get("error"):
        return reply
    if not is_object(reply) or {"type", "output"} & fields_of(reply).keys():
        raise TypeError(
            f"this {type(reply).__name__} is not of Chat Completions, so it cannot be repaired; "
            "use http_client() for an SDK's helpers, and dsv4-stream proxy for other protocols"
        )
    return reply


class _RepairedStream(Iterator[Any]):
    """No generator, since one that has not started would not close its source."""

    def __init__(self, chunks: Iterable[Any], repairer: Repairer) -> None:
        self._source = chunks
        self._repaired = self._repair(repairer)

    def _repair(self, repairer: Repairer) -> Generator[Any, None, None]:
        for chunk in self._source:
            yield from repairer.repair(_checked(chunk))
        yield from repairer.rest()

    def __next__(self) -> Any:
        return next(self._repaired)

    def close(self) -> None:
        self._repaired.close()
        if hasattr(self._source, "close"):
            self._source.close()


class _AsyncRepairedStream(AsyncIterator[Any]):
    def __init__(self, chunks: AsyncIterable[Any], repairer: Repairer) -> None:
        self._source = chunks
        self._repaired = self._repair(repairer)

    async def _repair(self, repairer: Repairer) -> AsyncGenerator[Any, None]:
        async for chunk in self._source:
            for repaired in repairer.repair(_checked(chunk)):
                yield repaired
        for repaired in repairer.rest():
            yield repaired

    def __anext__(self) -> Awaitable[Any]:
        return self._repaired.__anext__()

    async def aclose(self) -> None:
        await self._repaired.aclose()
        close = getattr(self._source, "aclose", None) or getattr(self._source, "close", None)
        if close is not None and inspect.isawaitable(closing := close()):
            await closing
