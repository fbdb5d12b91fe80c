"""One turn: the backend's chunks through the parser, to events."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

from dsv4_stream.events import AnyEvent, Fault
from dsv4_stream.gateway import metrics
from dsv4_stream.gateway.backends.interface import (
    Backend,
    Chunk,
    Completion,
    InvalidTextError,
    Order,
)
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.log import log
from dsv4_stream.gateway.meter import Meter, sampled_segments
from dsv4_stream.gateway.prompts import write_prompt
from dsv4_stream.gateway.threads import in_thread
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State
from dsv4_stream.prompt.ids import PromptTokenizer

Emit = Callable[[list[AnyEvent]], Awaitable[None]]

_SECONDS_FOR_USAGE = 1.0
_MOST_COMPLETIONS = 16


class Turn:
    """A completion that ends before the turn does is followed by one that goes on from its text."""

    def __init__(
        self,
        backend: Backend,
        order: Order,
        parser: StreamParser,
        meter: Meter,
        tokenizer: PromptTokenizer | None,
    ) -> None:
        self._backend = backend
        self._order = order
        self._parser = parser
        self._meter = meter
        self._tokenizer = tokenizer
        self._texts: list[str] = []  # of this completion
        self._ending: Literal["stop", "length", "matched"] | None = None
        self._is_abandoned = False  # the backend has more, and none of it is wanted
        self._faults: Counter[str] = Counter()

    async def run(self, emit: Emit) -> list[AnyEvent]:
        """Emit the events of each read, and return the last ones, which end in `Finish`."""
        try:
            return self._tally(self._parser.finish(await self._sample(emit)))
        finally:
            self._report()

    def usage(self) -> dict[str, Any]:
        return self._meter.usage()

    async def _sample(self, emit: Emit) -> Literal["stop", "length"]:
        order, meter = self._order, self._meter
        for _ in range(_MOST_COMPLETIONS):
            try:
                async with self._backend.complete(order) as completion:
                    await self._follow(completion, emit)
            except InvalidTextError as error:
                sent = "".join(self._texts)
                unsent = error.text[len(sent) :] if error.text.startswith(sent) else ""
                await emit(self._read([Chunk(unsent or "\ufffd", "matched")]))
            if self._ending in ("stop", "length"):
                return self._ending
            left = self._order.max_tokens - meter.reasoning_tokens - meter.answer_tokens
            if left <= 0:
                return "length"
            order = await self._after(order, left)
        raise InvalidTextError("")

    async def _after(self, order: Order, left: int) -> Order:
        text = "".join(self._texts)
        self._texts, self._ending = [], None
        self._meter.begin_again()
        more = await in_thread(
            len(text), lambda: write_prompt(sampled_segments(text), self._tokenizer)
        )
        return order._replace(prompt=order.prompt.then(more), max_tokens=left, stop=())

    async def _follow(self, completion: Completion, emit: Emit) -> None:
        while self._ending is None:
            chunks = await completion.read()
            if not chunks:
                problem = "the backend's stream ended before the completion"
                raise ApiError(502, "backend_error", problem)
            await emit(self._read(chunks))
        # The completion is whole, so no failure from here on concerns the client.
        with suppress(ApiError, asyncio.TimeoutError):
            await asyncio.wait_for(self._read_usage(completion), _SECONDS_FOR_USAGE)

    async def _read_usage(self, completion: Completion) -> None:
        while not self._is_abandoned and (chunks := await completion.read()):
            self._read(chunks)

    def _read(self, chunks: list[Chunk]) -> list[AnyEvent]:
        parser, meter = self._parser, self._meter
        events: list[AnyEvent] = []
        for chunk in chunks:
            for text, count in meter.tokens_of(chunk, parser.in_reasoning):
                if text and self._ending is not None:
                    self._is_abandoned = True
                    return self._tally(events)
                if not meter.spend(text, count, parser.in_reasoning):
                    self._ending, self._is_abandoned = "length", True
                    return self._tally(events)
                self._texts.append(text)
                events += parser.feed(text)
                if parser.state is State.EOS:
                    self._ending = "stop"
            self._ending = self._ending or chunk.finish
        return self._tally(events)

    def _tally(self, events: list[AnyEvent]) -> list[AnyEvent]:
        for event in events:
            if isinstance(event, Fault):
                self._faults[event.kind.value] += 1
        return events

    def _report(self) -> None:
        meter = self._meter
        if self._faults:
            log.warning("faults: %s", " ".join(f"{kind}={n}" for kind, n in self._faults.items()))
        for kind, count in self._faults.items():
            metrics.faults.labels(kind).inc(count)
        if sampled := meter.reasoning_tokens + meter.answer_tokens:
            reasoning = min(meter.reasoning_tokens, sampled)
            metrics.tokens.labels("prompt").inc(meter.prompt_tokens)
            metrics.tokens.labels("cached").inc(meter.cached_tokens or 0)
            metrics.tokens.labels("reasoning").inc(reasoning)
            metrics.tokens.labels("answer").inc(sampled - reasoning)
