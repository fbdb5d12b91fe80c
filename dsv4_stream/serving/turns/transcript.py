"""The open turn so far, kept so that another completion can go on from any place in it."""

from itertools import groupby
from typing import NamedTuple, final

from dsv4_stream.format.dialects import EOS
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.turns.chunks import sampled_segments


class Part(NamedTuple):
    segment: Segment
    ids: list[int] | None = None  # as sampled: tokenizing the text again might give others


@final
class Transcript:
    """A parser's offsets are places in `text`."""

    def __init__(self, tokenizer: PromptTokenizer | None, cache_salt: str | None) -> None:
        self._tokenizer = tokenizer
        self._cache_salt = cache_salt
        self._parts: list[Part] = []
        self._sampled: list[int | str] = []  # since then; they become parts only when needed

    def add_sampled(self, token: int | str) -> None:
        self._sampled.append(token)

    def add(self, segments: list[Segment]) -> None:
        self.parts().extend([Part(segment) for segment in segments])

    def cut(self, offset: int) -> None:
        self._parts = self.between(0, offset)

    def text(self) -> str:
        return "".join([part.segment.text for part in self.parts()])

    def ends_in_eos(self) -> bool:
        return [part.segment for part in self.parts()[-1:]] == [Segment(EOS, True)]

    def between(self, start: int, end: int) -> list[Part]:
        found: list[Part] = []
        for part in self.parts():
            whole = part.segment.text
            if text := whole[max(start, 0) : max(end, 0)]:
                found.append(part if text == whole else Part(Segment(text, False)))
            start, end = start - len(whole), end - len(whole)
        return found

    def parts(self) -> list[Part]:
        for kind, run in groupby(self._sampled, self._kind):
            tokens = list(run)
            if kind == "text":
                text = "".join([str(token) for token in tokens])
                self._parts += [Part(segment) for segment in sampled_segments(text)]
            elif kind == "control":
                self._parts += [self._decoded([int(token)], True) for token in tokens]
            else:
                self._parts.append(self._decoded([int(token) for token in tokens], False))
        self._sampled = []
        return self._parts

    def ids_of(self, parts: list[Part]) -> list[int]:
        ids: list[int] = []
        for part in parts:
            ids += part.ids or self.encode([part.segment])
        return ids

    def encode(self, segments: list[Segment]) -> list[int]:
        assert self._tokenizer is not None
        return self._tokenizer.encode(segments, cache_salt=self._cache_salt)

    def _kind(self, token: int | str) -> str:
        if self._tokenizer is None or isinstance(token, str):
            return "text"
        return "control" if token in self._tokenizer.vocabulary.table.control_ids else "ordinary"

    def _decoded(self, ids: list[int], is_control: bool) -> Part:
        assert self._tokenizer is not None
        return Part(Segment(self._tokenizer.vocabulary.decode(ids), is_control), ids)
