"""A host's chunks, or its whole reply, to those that it should have sent."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import TypeVar

from dsv4_stream.repair.choices import OnFault
from dsv4_stream.repair.repairer import Repairer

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
        on_fault: Is given a `Fault` for each thing that was repaired in a call, dropped, or left
            as text, when the choice ends.

    Returns:
        A chunk of the same kind for each chunk. If the stream ends with no `finish_reason`, one
        more may follow, with what was held back.

    Raises:
        TypeError: If `tools` is one tool or a string, and not a list.
    """
    return _repair_all(chunks, Repairer(tools, on_fault))


def arepair_stream(
    chunks: AsyncIterable[_T], tools: Iterable[object] | None, *, on_fault: OnFault | None = None
) -> AsyncIterator[_T]:
    """`repair_stream`, for `async for`. It takes, gives and raises the same."""
    return _arepair_all(chunks, Repairer(tools, on_fault))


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
        TypeError: If `tools` is not a list, or `completion` is a stream.
    """
    if isinstance(completion, AsyncIterable) or hasattr(completion, "__next__"):
        raise TypeError("repair_completion takes a whole reply; use repair_stream for a stream")
    return Repairer(tools, on_fault, "message").repair(completion)


def _repair_all(chunks: Iterable[_T], repairer: Repairer) -> Iterator[_T]:
    yield from map(repairer.repair, chunks)
    yield from repairer.rest()


async def _arepair_all(chunks: AsyncIterable[_T], repairer: Repairer) -> AsyncIterator[_T]:
    async for chunk in chunks:
        yield repairer.repair(chunk)
    for chunk in repairer.rest():
        yield chunk
