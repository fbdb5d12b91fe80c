"""Getting the completions of one turn from the backend."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dsv4_stream.events import AnyEvent
from dsv4_stream.servers import metrics
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError, ContextExceededError
from dsv4_stream.servers.gateway.backends.interface import Backend, CompletionRequest, Stream
from dsv4_stream.servers.gateway.chunks import Chunk, ChunkFeed
from dsv4_stream.servers.gateway.logprobs import LogprobSorter
from dsv4_stream.servers.gateway.prompts import Prompt, write_prompt
from dsv4_stream.servers.recorder import FaultRecorder
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving import Completion, ReplyError, Turn

Emit = Callable[[list[AnyEvent]], Awaitable[None]]

_SECONDS_FOR_USAGE = 1.0
_BYTES_PER_TOKEN = 4


@dataclass
class TurnRunner:
    turn: Turn[Any]
    backend: Backend
    model: str
    choice: int
    recorder: FaultRecorder
    logprobs: LogprobSorter | None
    _unchecked: Prompt | None = None  # until the backend has said how many tokens it has

    async def run(self, emit: Emit) -> list[AnyEvent]:
        """Emit the events of each read, and return the last ones, which end in `Finish`."""
        events: list[AnyEvent] = []
        try:
            for completion in self.turn:
                if events:
                    await emit(events)
                feed = ChunkFeed(completion, self.turn.tokenizer is not None)
                await self._sample(completion, feed, emit)
                waits = self.turn.checks_schemas
                events = await asyncio.to_thread(feed.finish) if waits else feed.finish()
                if self.logprobs is not None:
                    self.logprobs.sort(events)
        except ReplyError as error:
            problem = "the model's reply is not what the request demands"
            raise ApiError(502, error.code, problem, said=str(error)) from None
        finally:
            self._report()
        return events

    async def _sample(self, completion: Completion, feed: ChunkFeed, emit: Emit) -> None:
        if self.logprobs is not None:
            self.logprobs.restart(completion.offset())
        try:
            async with self.backend.complete(await self._order(completion)) as stream:
                await self._follow(stream, completion, feed, emit)
        except ContextExceededError:
            if not self.turn.usage.completion_tokens:  # else the turn has filled the context
                raise

    async def _order(self, completion: Completion) -> CompletionRequest:
        turn, sampling = self.turn, completion.sampling
        size = sum(turn.usage[:2]) * _BYTES_PER_TOKEN
        as_ids = turn.tokenizer is not None
        prompt = self._unchecked = await in_thread(size, lambda: write_prompt(completion, as_ids))
        if "seed" in sampling:
            sampling["seed"] += self.choice
        stop, logprobs = completion.stop, turn.request.request.logprobs
        return CompletionRequest(
            self.model, prompt, completion.max_tokens, sampling, stop, completion.grammar, logprobs
        )

    async def _follow(
        self, stream: Stream, completion: Completion, feed: ChunkFeed, emit: Emit
    ) -> None:
        while chunks := await stream.read():
            if self._unchecked:
                self._check_prompt(chunks[-1])
            try:
                events = feed.feed(chunks)
                if self.logprobs is not None:
                    self.logprobs.add(chunks)
                    self.logprobs.sort(events)
            except ValueError as error:  # an id that the tokenizer lacks
                raise ApiError(502, "backend_error", str(error)) from None
            await emit(events)
            if feed.has_ended():
                break
        else:
            if completion.ends_in_eos():
                return
            raise ApiError(502, "backend_error", "the backend's stream ended before the completion")
        with suppress(asyncio.TimeoutError):
            await within(_SECONDS_FOR_USAGE, self._read_usage(stream, completion, feed))

    async def _read_usage(self, stream: Stream, completion: Completion, feed: ChunkFeed) -> None:
        while not completion.overran:
            try:
                chunks = await stream.read()
                feed.feed(chunks)
            except (ApiError, ValueError):
                return  # the completion is whole, so this does not concern the client
            if not chunks:
                return
            self._check_prompt(chunks[-1])

    def _check_prompt(self, chunk: Chunk) -> None:
        # A backend that does not count may say 0, but then it does so of the completion too.
        if self._unchecked and chunk.prompt_tokens is not None and chunk.completion_tokens:
            self._unchecked.check_count(chunk.prompt_tokens)
            self._unchecked = None

    def _report(self) -> None:
        usage = self.turn.usage
        for kinds, record in self.turn.reports():
            self.recorder.report(kinds, record)
        metrics.retries.inc(self.turn.retried)
        if usage.completion_tokens:
            metrics.tokens.labels("prompt").inc(usage.prompt_tokens)
            metrics.tokens.labels("cached").inc(usage.cached_tokens)
            metrics.tokens.labels("reasoning").inc(usage.reasoning_tokens)
            metrics.tokens.labels("answer").inc(usage.completion_tokens - usage.reasoning_tokens)
