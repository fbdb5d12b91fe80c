"""The open turn so far, kept so that another completion can go on from any place in its answer."""

from __future__ import annotations

import re
from itertools import groupby
from typing import Any, Final, final

from dsv4_stream.format.dialects import DSML, EOS, THINK_END
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.ids import PromptTokenizer

_CONTROLS: Final = re.compile(f"({THINK_END}|{EOS}|(?:(?<=<)|(?<=</)){DSML})")


def sampled_segments(text: str) -> list[Segment]:
    """A model's own text, with the control tokens that a turn can hold."""
    parts = enumerate(_CONTROLS.split(text))
    return [Segment(part, index % 2 == 1) for index, part in parts if part]


@final
class Stretch:
    """Ids or segments. Each is made from the other only if it is asked for."""

    def __init__(self, ids: list[int], segments: list[Segment], is_sampled: bool) -> None:
        self.ids = ids  # as sampled: tokenizing their text again might give others
        self.segments = segments
        self.is_sampled = is_sampled


@final
class Transcript:
    """A parser's offsets are places in the text of its stretches."""

    def __init__(self, tokenizer: PromptTokenizer | None, cache_salt: str | None) -> None:
        self._tokenizer = tokenizer
        self._cache_salt = cache_salt
        self._stretches: list[Stretch] = []
        self._ids: list[Any] = []  # sampled since then. One of the two is empty
        self._texts: list[str] = []
        self._fixed = 0  # how many stretches are never cut
        self._fixed_length = 0

    def add_ids(self, ids: list[Any]) -> None:
        if self._texts:
            self.stretches()
        for each in ids:  # compiled, several times as quick as `extend`
            self._ids.append(each)

    def add_text(self, text: str) -> None:
        if self._ids:
            self.stretches()
        self._texts.append(text)

    def put_in(self, segments: list[Segment]) -> None:
        if segments:
            self.stretches().append(Stretch([], segments, False))

    def stretches(self) -> list[Stretch]:
        if self._ids or self._texts:
            segments = sampled_segments("".join(self._texts)) if self._texts else []
            self._stretches.append(Stretch(self._ids, segments, True))
            self._ids, self._texts = [], []
        return self._stretches

    def fix(self, length: int) -> None:
        """All so far has this length, and stays. So a long reasoning is never read again."""
        self._fixed, self._fixed_length = len(self.stretches()), length

    def unfixed(self) -> list[Stretch]:
        return self.stretches()[self._fixed :]

    def cut(self, offset: int) -> list[Stretch]:
        """Take off all from `offset` on, and return as much of it as is whole tokens."""
        stretches, left = self.unfixed(), offset - self._fixed_length
        del self._stretches[self._fixed :]
        for index, stretch in enumerate(stretches):
            segments = self.segments_of([stretch])
            if length_of(segments) > left:
                start, end = _split(segments, left)
                count, rest = self._add_whole_tokens(stretch, start)
                self.put_in(rest)
                following = Stretch(stretch.ids[count:], end, stretch.is_sampled)
                return [] if rest else [following, *stretches[index + 1 :]]
            self._stretches.append(stretch)
            left -= length_of(segments)
        return []

    def rewrite(self, segments: list[Segment]) -> None:
        """Put `segments` in place of all that is not fixed. Ids that already spell them stay."""
        stretches = self.unfixed()
        del self._stretches[self._fixed :]
        for stretch in stretches:
            old = self.segments_of([stretch])
            same = _common_length(old, segments)
            start, segments = _split(segments, same)
            if same < length_of(old):
                segments = self._add_whole_tokens(stretch, start)[1] + segments
                break
            self._stretches.append(stretch)
        self.put_in(segments)

    def ends_in(self, control: str) -> bool:
        if self._texts:  # without a look at all of them
            return "".join(self._texts[-len(control) :]).endswith(control)
        last = self.stretches()[-1:]
        if last and last[0].ids and self._tokenizer is not None:
            return last[0].ids[-1] == self._tokenizer.vocabulary.control_id(control)
        return self.segments_of(last)[-1:] == [Segment(control, True)]

    def drop_eos_id(self) -> None:
        """A parser does not count it among its characters."""
        stretches = self.stretches()
        if stretches and stretches[-1].ids and self.ends_in(EOS):
            ids = stretches.pop().ids[:-1]
            stretches += [Stretch(ids, [], True)] if ids else []

    def segments_of(self, stretches: list[Stretch]) -> list[Segment]:
        for stretch in stretches:
            stretch.segments = stretch.segments or self._decoded(stretch.ids)
        return [segment for stretch in stretches for segment in stretch.segments]

    def ids_of(self, stretches: list[Stretch]) -> list[int]:
        ids: list[int] = []
        for stretch in stretches:
            ids += stretch.ids or self.encode(stretch.segments)
        return ids

    def encode(self, segments: list[Segment]) -> list[int]:
        assert self._tokenizer is not None
        return self._tokenizer.encode(segments, cache_salt=self._cache_salt)

    def _add_whole_tokens(
        self, stretch: Stretch, start: list[Segment]
    ) -> tuple[int, list[Segment]]:
        """Add as much of a stretch's `start` as whole ids spell. Give their count, and the rest."""
        if not stretch.ids or self._tokenizer is None:
            self._stretches += [Stretch([], start, stretch.is_sampled)] if start else []
            return 0, []
        data = "".join([segment.text for segment in start]).encode(errors="replace")
        table, count, end, size = self._tokenizer.vocabulary.table, 0, 0, 0
        for index, token_id in enumerate(stretch.ids):
            size += len(table.bytes_of(token_id))
            if size > len(data):
                break
            if size == len(data) or data[size] & 0xC0 != 0x80:  # not inside a character
                count, end = index + 1, size
        self._stretches += [Stretch(stretch.ids[:count], [], True)] if count else []
        return count, _split(start, len(data[:end].decode(errors="replace")))[1]

    def _decoded(self, ids: list[int]) -> list[Segment]:
        if self._tokenizer is None:
            return []
        vocabulary, segments = self._tokenizer.vocabulary, []
        for is_control, run in groupby(ids, vocabulary.table.control_ids.__contains__):
            tokens = list(run)
            groups = [[each] for each in tokens] if is_control else [tokens]
            segments += [Segment(vocabulary.decode(group), is_control) for group in groups]
        return segments


def length_of(segments: list[Segment]) -> int:
    return sum([len(segment.text) for segment in segments])


def _split(segments: list[Segment], offset: int) -> tuple[list[Segment], list[Segment]]:
    before: list[Segment] = []
    after: list[Segment] = []
    for segment in segments:
        text = segment.text
        if 0 < offset < len(text):
            before.append(Segment(text[:offset], False))
            after.append(Segment(text[offset:], False))
        else:
            (before if offset > 0 else after).append(segment)
        offset -= len(text)
    return before, after


def _common_length(old: list[Segment], new: list[Segment]) -> int:
    """Of their start. A control token is not the text that spells it."""
    first, second = (
        "".join(["\0" * len(text) if is_control else text for text, is_control in segments])
        for segments in (old, new)
    )
    shortest = min(len(first), len(second))
    for at in range(shortest):
        if first[at] != second[at]:
            return at
    return shortest
