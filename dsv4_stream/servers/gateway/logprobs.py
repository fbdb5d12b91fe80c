"""Finding the tokens behind each delta of reasoning or content. Markup and arguments have none."""

import codecs
from collections import deque
from collections.abc import Sequence
from typing import final

from dsv4_stream.events import AnyEvent, ContentDelta, Fault, ReasoningDelta, ReasoningEnd
from dsv4_stream.format.vocabulary import Vocabulary
from dsv4_stream.servers.gateway.chunks import Chunk
from dsv4_stream.serving.replies.logprobs import Logprob


@final
class LogprobSorter:
    """A delta is a verbatim piece of the turn, so it is looked for in the text not yet sorted."""

    def __init__(self, vocabulary: Vocabulary | None) -> None:
        self._vocabulary = vocabulary
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.sorted: deque[list[Logprob]] = deque()  # an entry for each delta, for the writer
        self._text = ""
        self._start = 0  # the offset of `_text` in the turn
        self._tokens: deque[tuple[int, int, Logprob]] = deque()  # each with its start and end

    def restart(self, offset: int) -> None:
        """The next chunk is at `offset`. Text that is held stays, if it leads up to there."""
        if offset != self._start + len(self._text):
            self._text, self._start = "", offset
            self._tokens.clear()

    def add(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            self._add_chunk(chunk)

    def _add_chunk(self, chunk: Chunk) -> None:
        if not chunk.token_ids or self._vocabulary is None:
            self._add(chunk.text, chunk.logprobs)
            return
        for at, token_id in enumerate(chunk.token_ids):
            data = self._vocabulary.table.bytes_of(token_id)
            exact = [each._replace(data=data) for each in chunk.logprobs[at : at + 1]]
            self._add(self._decoder.decode(data), exact)

    def _add(self, text: str, logprobs: Sequence[Logprob]) -> None:
        start = self._start + len(self._text)
        chunk_end = start + len(text)
        for at, logprob in enumerate(logprobs, 1):
            is_last = at == len(logprobs)
            end = chunk_end if is_last else min(start + len(logprob.token), chunk_end)
            # A part of a character has no text yet. It goes with the character.
            self._tokens.append((start, max(end, start + 1), logprob))
            start = end
        self._text += text

    def sort(self, events: list[AnyEvent]) -> None:
        for event in events:
            if isinstance(event, (ReasoningDelta, ContentDelta)):
                self.sorted.append(self._take(event.text))
            elif isinstance(event, ReasoningEnd):
                self._skip_to(event.offset)
            elif isinstance(event, Fault) and event.effect == "dropped":
                self._skip_to(event.offset + len(event.text))

    def _take(self, delta: str) -> list[Logprob]:
        found = self._text.find(delta)
        if found < 0:
            return []
        start = self._start + found
        self._skip_to(start + len(delta))
        taken = []
        while self._tokens and self._tokens[0][0] < self._start:
            _, end, logprob = self._tokens.popleft()
            if end > start:
                taken.append(logprob)
        return taken

    def _skip_to(self, offset: int) -> None:
        skipped = min(max(offset - self._start, 0), len(self._text))
        self._text = self._text[skipped:]
        self._start += skipped
