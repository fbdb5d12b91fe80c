"""Feeding a parser from an iterable."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from typing import Literal

from dsv4_stream.events import AnyEvent
from dsv4_stream.parsing.parser import StreamParser

Input = str | bytes | bytearray | int | Sequence[int]
Reason = Literal["stop", "length"] | None


def iter_events(
    parser: StreamParser, chunks: Iterable[Input], reason: Reason = "stop"
) -> Iterator[AnyEvent]:
    """Feed `chunks` (text, bytes, ids or lists of ids), then finish with `reason`."""
    for chunk in chunks:
        yield from _feed(parser, chunk)
        if parser.ignores_input():
            break
    yield from parser.finish(reason)


async def aiter_events(
    parser: StreamParser, chunks: AsyncIterable[Input], reason: Reason = "stop"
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
