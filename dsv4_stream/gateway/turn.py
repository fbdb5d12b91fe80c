"""Getting the completions of one turn from the backend, as its steering asks for them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from dsv4_stream.events import AnyEvent, Finish
from dsv4_stream.gateway import metrics
from dsv4_stream.gateway.backends.interface import Backend, Completion, InvalidTextError, Order
from dsv4_stream.gateway.deadlines import within
from dsv4_stream.gateway.errors import ApiError, ContextExceededError
from dsv4_stream.gateway.log import log
from dsv4_stream.gateway.prompts import write_prompt
from dsv4_stream.gateway.threads import in_thread
from dsv4_stream.serving.meter import Tokenizer
from dsv4_stream.serving.steering import Leg, Steering
from dsv4_stream.serving.usage import Usage

Emit = Callable[[list[AnyEvent]], Awaitable[None]]

_SECONDS_FOR_USAGE = 1.0
_MOST_INVALID_TEXTS = 15


class TurnRunner:
    def __init__(
        self, backend: Backend, order: Order, steering: Steering, tokenizer: Tokenizer | None
    ) -> None:
        self._backend = backend
        self._order = order
        self._steering = steering
        self._tokenizer = tokenizer
        self._invalid_texts = 0

    async def run(self, emit: Emit) -> list[AnyEvent]:
        """Emit the events of each read, and return the last ones, which end in `Finish`."""
        steering = self._steering
        try:
            while True:
                await self._sample(steering.next_leg(), emit)
                events = steering.end_leg()
                if events and isinstance(events[-1], Finish):
                    return events
                await emit(events)
        finally:
            self._report()

    def usage(self) -> Usage:
        return self._steering.meter.usage()

    async def _sample(self, leg: Leg, emit: Emit) -> None:
        steering = self._steering
        try:
            async with self._backend.complete(await self._order_for(leg)) as completion:
                await self._follow(completion, emit)
        except InvalidTextError as error:
            self._invalid_texts += 1
            if self._invalid_texts > _MOST_INVALID_TEXTS:
                raise
            await emit(steering.resume_after(error.text))
        except ContextExceededError:
            if not steering.meter.sampled:
                raise
            steering.cut()

    async def _order_for(self, leg: Leg) -> Order:
        prompt, sampling = self._order.prompt, dict(self._order.sampling)
        if leg.segments:
            size = sum(len(segment.text) for segment in leg.segments)
            more = await in_thread(size, lambda: write_prompt(leg.segments, self._tokenizer))
            prompt = prompt.then(more)
        if "seed" in sampling:
            # Or a third try would repeat the second.
            sampling["seed"] += self._steering.retries.count
        if "min_tokens" in sampling:
            sampling["min_tokens"] = max(sampling["min_tokens"] - self._steering.meter.sampled, 0)
        return self._order._replace(
            prompt=prompt,
            max_tokens=leg.max_tokens,
            sampling=sampling,
            stop=leg.stop,
            grammar=leg.grammar,
        )

    async def _follow(self, completion: Completion, emit: Emit) -> None:
        steering = self._steering
        while not steering.has_ended:
            chunks = await completion.read()
            if not chunks:
                problem = "the backend's stream ended before the completion"
                raise ApiError(502, "backend_error", problem)
            await emit(steering.feed(chunks))
        # The completion is whole, so no failure from here on concerns the client.
        with suppress(ApiError, asyncio.TimeoutError):
            await within(_SECONDS_FOR_USAGE, self._read_usage(completion))

    async def _read_usage(self, completion: Completion) -> None:
        while not self._steering.wants_no_more and (chunks := await completion.read()):
            self._steering.feed(chunks)

    def _report(self) -> None:
        steering, usage = self._steering, self.usage()
        retries = steering.retries.count
        faults = Counter(kind.value for kind in steering.faults)
        if faults:
            tail = f"; retries: {retries}" if retries else ""
            log.warning("faults: %s%s", " ".join(f"{k}={n}" for k, n in faults.items()), tail)
        for kind, count in faults.items():
            metrics.faults.labels(kind).inc(count)
        metrics.retries.inc(retries)
        if usage.completion_tokens:
            metrics.tokens.labels("prompt").inc(usage.prompt_tokens)
            metrics.tokens.labels("cached").inc(usage.cached_tokens)
            metrics.tokens.labels("reasoning").inc(usage.reasoning_tokens)
            metrics.tokens.labels("answer").inc(usage.completion_tokens - usage.reasoning_tokens)
