"""What an engine streams, whichever engine it is, and feeding that to a completion."""

from collections.abc import Sequence
from typing import Literal, final

from dsv4_stream.events import AnyEvent
from dsv4_stream.serving.replies.logprobs import Logprob
from dsv4_stream.serving.turns.completion import Completion

# "matched" is a stop string that the engine was offered, and has left in the text.
Ending = Literal["stop", "length", "matched"]


@final
class Chunk:
    """The next part of a completion. Its counts are the completion's so far, where known."""

    def __init__(
        self,
        text: str = "",
        ending: Ending | None = None,
        token_ids: list[int] | None = None,
        logprobs: Sequence[Logprob] = (),
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        cached_tokens: int | None = None,
    ) -> None:
        self.text = text
        self.ending = ending
        self.token_ids = token_ids
        self.logprobs = logprobs
        self.prompt_tokens = prompt_tokens
        self.completion_tokens = completion_tokens
        self.cached_tokens = cached_tokens


@final
class ChunkFeed:
    """Goes by the engine's running count, else its ids, else by the completion's own count."""

    def __init__(self, completion: Completion, takes_ids: bool) -> None:
        self.ending: Ending | None = None
        self._completion = completion
        self._takes_ids = takes_ids
        self._has_ids = False
        self._prompt_tokens = self._cached_tokens = 0

    def has_ended(self) -> bool:
        return self.ending is not None or self._completion.done

    def feed(self, chunks: list[Chunk]) -> list[AnyEvent]:
        if len(chunks) == 1:
            return self._feed(chunks[0])
        return [event for chunk in chunks for event in self._feed(chunk)]

    def finish(self) -> list[AnyEvent]:
        """A completion whose end the engine has not told was cut."""
        return self._completion.finish(
            "stop" if self.ending in ("stop", "matched") else "length",
            cached_tokens=self._cached_tokens,
            prompt_tokens=self._prompt_tokens,
            at_stop_string=self.ending == "matched",
        )

    def _feed(self, chunk: Chunk) -> list[AnyEvent]:
        completion, ids, total = self._completion, chunk.token_ids, chunk.completion_tokens
        self._prompt_tokens = chunk.prompt_tokens or self._prompt_tokens
        self._cached_tokens = chunk.cached_tokens or self._cached_tokens
        count = total - completion.tokens_fed if total else len(ids) if ids else None
        is_over, self.ending = self.ending is not None, self.ending or chunk.ending
        if ids and self._takes_ids and not is_over:
            self._has_ids = True
            return completion.feed_ids(ids)
        if self._has_ids or is_over:  # any text is that of earlier ids, come late
            return completion.feed("", count or 0)
        return completion.feed(chunk.text, count)
