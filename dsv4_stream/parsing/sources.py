"""Feeding a parser from an iterable."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence

from dsv4_stream.events import AnyEvent, EndReason
from dsv4_stream.parsing.parser import StreamParser

Input = str | bytes | bytearray | int | Sequence[int]


def iter_events(
    parser: StreamParser, chunks: Iterable[Input], reason: EndReason | None = None
) -> Iterator[AnyEvent]:
    """Feed a parser until its turn or the source ends, and then finish it.

    Args:
        parser: A parser that has not finished.
        chunks: Text, bytes, ids or lists of ids.
        reason: As for `StreamParser.finish`. Give `"stop"` only if the source cannot be cut off.

    Yields:
        Each event, the last being `Finish`.
    """
    for chunk in chunks:
        yield from _feed(parser, chunk)
        if parser.ignores_input():
            break
    yield from parser.finish(reason)


async def aiter_events(
    parser: StreamParser, chunks: AsyncIterable[Input], reason: EndReason | None = None
) -> AsyncIterator[AnyEvent]:
    """`iter_events` for an asynchronous source."""
    async for chunk in chunks:
        for event in _feed(parser, chunk):
            yield event
        if parser.ignores_input():
            break
    for event in parser.finish(reason):
        yield event


def _feed(parser: StreamParser, chunk: Input) -> list[AnyEvent]:
    if isinstance(chunk, str):
        return parser.feed(chunk)
    if isinstance(chunk, (bytes, bytearray)):
        return parser.feed_bytes(chunk)
    return parser.feed_ids(chunk if isinstance(chunk, Iterable) else [chunk])
