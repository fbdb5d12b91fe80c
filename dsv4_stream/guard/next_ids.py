"""From the texts that may come next to the ids that may or must, here and along a draft."""

import copy
import operator
from collections.abc import Iterator, Set
from itertools import accumulate, takewhile
from typing import Any, Final

from dsv4_stream.errors import FormatError
from dsv4_stream.format.dialects import DSML, EOS
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.tags import JSON_TAIL, STRING_TAIL
from dsv4_stream.guard.bitmask import IdChoice, MaskRows
from dsv4_stream.guard.cache import SizedCache
from dsv4_stream.guard.next_tags import NextTags, TagContext
from dsv4_stream.guard.position import MarkupPosition, awaits_marker, position_of
from dsv4_stream.guard.tokens import index_of, spell, split_name
from dsv4_stream.parsing.arguments.literals import is_json
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.ids import PromptTokenizer

_OWN_DEPTH: Final = 8  # of the JSON in one token
# Of all guards together. Those with equal tools find each other's.
ANSWERS: Final[SizedCache[Any]] = SizedCache(64 << 20)


class NextIds:
    def __init__(self, tokenizer: PromptTokenizer, tags: NextTags) -> None:
        self._tokenizer = tokenizer
        self._tags = tags
        self._table = tokenizer.vocabulary.table
        self._marker_id = tokenizer.vocabulary.control_id(DSML)
        self._index = index_of(tokenizer.vocabulary)
        self._texts_of_ids, self._gaps = self._table.texts, self._index.gaps
        self._id_count = len(self._table.texts)
        self._fingerprint = self._table.fingerprint.encode() + tags.fingerprint

    def allowed(self, position: MarkupPosition) -> list[int]:
        choice, given = self._choice(position, self._tags.context(position))
        return choice.ids(given)

    def fill(self, parser: StreamParser, mask: Any, row: Any, draft: list[Any]) -> int:
        rows = MaskRows(mask, row, len(draft) + 1, self._id_count)
        usable = self._follow(parser, rows, self._known(draft))
        rows.free_the_rest()
        return usable

    def _follow(self, parser: StreamParser, rows: MaskRows, ids: list[int]) -> int:
        """Write the rows that are not free. Most drafts need no parser to read them."""
        at = fed = 0  # `parser` has read so many of the ids
        while True:
            if awaits_marker(parser):
                if self._marker_id not in ids[at:]:
                    return len(ids)
                at = ids.index(self._marker_id, at)
            elif (position := position_of(parser)) is not None:
                at, is_last = self._fill_in_tag(position, rows, ids, at)
                if is_last:
                    return at
            if at == len(ids) or parser.done:
                return len(ids)
            at, parser = at + 1, parser if fed else parser.fork()
            try:
                parser.feed_ids(ids[fed:at])
            except FormatError:  # a strict parser's turn would end here
                return len(ids)
            fed = at

    def _known(self, draft: list[Any]) -> list[int]:
        ids: list[int] = []
        for each in draft:
            number: int = each if isinstance(each, int) else operator.index(each)
            if not 0 <= number < self._id_count or number in self._gaps:
                break
            ids.append(number)
        return ids

    def _fill_in_tag(
        self, position: MarkupPosition, rows: MaskRows, ids: list[int], at: int
    ) -> tuple[int, bool]:
        """Write rows from `at` on. Give the last one written, and whether the draft ends there."""
        context = self._tags.context(position)
        while True:
            choice, given = self._choice(position, context)
            if not choice.write(rows, at, given):
                return at, False
            if at == len(ids) or not rows.allows(at, ids[at]):
                return at, True
            text = DSML if ids[at] == self._marker_id else self._texts_of_ids[ids[at]]
            if text is None or not position.extend(text):
                return at, False
            at += 1

    def _choice(self, position: MarkupPosition, context: Any) -> tuple[IdChoice, Set[Any]]:
        """With it come the names that are no longer to be had."""
        if (name := self._tags.free_name(position)) is not None:
            return self._in_free_name(position, name)
        key: object = self._fingerprint, context, position.begun, position.undecoded
        choice = ANSWERS.find(key)
        if choice is None:
            choice = self._find_allowed(position)
            ANSWERS.keep(key, choice, choice.size + _size_of_key(position))
        return choice, position.given

    def forced(self, position: MarkupPosition) -> list[int]:
        """What the usual tokenizations of all the texts begin with, up to the next marker."""
        context = self._tags.context(position)
        key = "forced", self._fingerprint, context, position.begun, position.undecoded
        if self._tags.free_name(position) is not None:
            return []
        usual = ANSWERS.find(key)
        if usual is None:
            usual = sorted(self._usual_ids(position), key=lambda each: each[0])
            size = sum(250 + 10 * len(ids) for ids, _ in usual)
            ANSWERS.keep(key, usual, size + _size_of_key(position))
        # They are sorted, so what the first and the last share, all do.
        first, last = _first_open(usual, position.given), _first_open(usual[::-1], position.given)
        pairs = zip(first, last, strict=False)
        return [each for each, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]

    def _texts(self, position: MarkupPosition) -> Iterator[tuple[str, bytes, str | None]]:
        """Each text that may be under way, the bytes of it that are to come, and its parameter."""
        context = TagContext(*self._tags.context(position))
        written = spell(position.begun) + position.undecoded
        for text, name in set(self._tags.texts(context, position.begun)):
            if (spelt := spell(text)).startswith(written):
                yield text, spelt[len(written) :], name

    def _find_allowed(self, position: MarkupPosition) -> IdChoice:
        leads_to: dict[int, set[str | None]] = {}
        for text, rest, name in self._texts(position):
            for each in self._index.within(rest):
                leads_to.setdefault(each, set()).add(name)
            for each, more in self._index.beyond(rest):
                # A token may run past the end of the text, into a value or a free name.
                if text != self._tags.spelling.parameter_head:
                    if _may_begin_value(text, more):
                        leads_to.setdefault(each, set()).add(name)
                elif begun := split_name(more):
                    whole = None if begun == more else begun.decode(errors="replace")
                    leads_to.setdefault(each, set()).add(whole)
        by_names: dict[frozenset[Any], list[int]] = {}
        for each, names in leads_to.items():
            by_names.setdefault(frozenset(() if None in names else names), []).append(each)
        return IdChoice(by_names.pop(frozenset(), []), by_names)

    def _in_free_name(self, position: MarkupPosition, name: str) -> tuple[IdChoice, Set[Any]]:
        """One choice serves all names. It tells them apart by what a token adds to the name."""
        room = position.rules.max_tag - len(position.begun) - len(position.undecoded)
        room = max(-1, min(room - len(JSON_TAIL), self._index.longest))
        choice = ANSWERS.find(key := (self._table.fingerprint, room))
        if choice is None:
            choice = IdChoice(self._index.inside_names(room), self._index.name_ends(room))
            ANSWERS.keep(key, choice, choice.size)
        written = spell(name) + position.undecoded
        taken = [spell(each) for each in ("", *position.given) if each.startswith(name)]
        return choice, {each[len(written) :] for each in taken if each.startswith(written)}

    def _usual_ids(self, position: MarkupPosition) -> Iterator[tuple[list[int], str | None]]:
        """The ids of the rest of each text. There are none if no token ends at this position."""
        # With a cache of its own, so that timing shows nobody the names of another's tools.
        tokenizer, begun = copy.copy(self._tokenizer), position.begun
        start = begun.find(DSML) + len(DSML) if DSML in begun else 0  # no token spans a marker
        written = len(begun[start:].encode(errors="replace")) + len(position.undecoded)
        for whole, _, name in self._texts(position):
            text = whole[start:]
            control = next((each for each in (DSML, EOS) if text.endswith(each)), "")
            # The signs before a value or a free name may merge with it.
            plain = text.removesuffix(control) if control else text.rstrip('=">')
            segments = [Segment(plain, False), Segment(control, True)]
            ids = tokenizer.encode(segment for segment in segments if segment.text)
            ends = [0, *accumulate(len(self._table.tokens[each]) for each in ids)]
            yield ids[ends.index(written) :] if written in ends else [], name


def _first_open(usual: list[tuple[list[int], str | None]], given: Set[str]) -> list[int]:
    return next((ids for ids, name in usual if name not in given), [])


def _may_begin_value(opener: str, start: bytes) -> bool:
    if not opener.endswith(JSON_TAIL):
        return opener.endswith(STRING_TAIL)
    text = start.decode(errors="replace")
    return any(is_json(text + end, _OWN_DEPTH) for end in ("", "0", '"', "]", "}"))


def _size_of_key(position: MarkupPosition) -> int:
    allowed = sum(120 + 4 * len(name) for name in position.rules.allowed or ())
    return 1000 + 4 * len(position.begun + position.tool) + allowed
