"""Feeding a parser from an iterable."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from typing import Literal

from dsv4_stream.events import Event
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State

Chunk = str | bytes | bytearray | int | Sequence[int]
Reason = Literal["stop", "length"] | None


def iter_events(
    parser: StreamParser, chunks: Iterable[Chunk], reason: Reason = "stop"
) -> Iterator[Event]:
    """Feed `chunks` (text, bytes, ids or lists of ids), then finish with `reason`."""
    for chunk in chunks:
        yield from _feed(parser, chunk)
        if _has_stopped(parser):
            break
    yield from parser.finish(reason)


async def aiter_events(
    parser: StreamParser, chunks: AsyncIterable[Chunk], reason: Reason = "stop"
) -> AsyncIterator[Event]:
    """`iter_events` for an asynchronous source."""
    async for chunk in chunks:
        for event in _feed(parser, chunk):
            yield event
        if _has_stopped(parser):
            break
    for event in parser.finish(reason):
        yield event


def _has_stopped(parser: StreamParser) -> bool:
    # A strict parser reads on, since text after EOS is an error.
    return parser.state is State.EOS and not parser._turn.strict


def _feed(parser: StreamParser, chunk: Chunk) -> list[Event]:
    if isinstance(chunk, str):
        return parser.feed(chunk)
    if isinstance(chunk, (bytes, bytearray)):
        return parser.feed_bytes(chunk)
    return parser.feed_ids(chunk if isinstance(chunk, Iterable) else [chunk])
