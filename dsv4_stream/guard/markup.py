"""`MarkupGuard`: from the texts that may come next to the ids that may, and those that must."""

from __future__ import annotations

import copy
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import Any

from dsv4_stream.format.dialects import DSML, EOS, DialectName, find_dialect
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.tags import JSON_TAIL, STRING_TAIL
from dsv4_stream.guard.grammar import REMEMBERED, Grammar, Spot
from dsv4_stream.guard.tokens import index_of, spell, split_name
from dsv4_stream.parsing.arguments.literals import is_json
from dsv4_stream.parsing.lexing.tags import SPELLINGS
from dsv4_stream.parsing.machine.signals import Place
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.ids import PromptTokenizer

_Key = tuple[Any, ...]  # the fields of a `Spot`, which takes longer to make than to look up
_OWN_DEPTH = 8  # of the JSON in one token


class MarkupGuard:
    """Tells a sampler which ids keep the markup of a call well formed, and which must come next.

    Build one for a list of tools. It holds nothing of any turn, so parsers and threads can share
    it. It obeys the `max_calls` and `allowed_tools` of the parser that it is asked about.

    Args:
        tokenizer: A `PromptTokenizer`, or whatever that takes. Guards that share a
            `PromptTokenizer` read its vocabulary only once.
        tools: The request's tool list, in the shape of any protocol.
        dialect: The model's generation.

    Raises:
        TypeError: If `tools` is no list.
        ValueError: For an unknown dialect, a tokenizer that is not DeepSeek's, or a tool or
            required parameter whose name cannot stand in a tag.
    """

    def __init__(
        self, tokenizer: Any, tools: Sequence[object], dialect: DialectName = "v4"
    ) -> None:
        self._grammar = Grammar(SPELLINGS[find_dialect(dialect).name], tools)
        if not isinstance(tokenizer, PromptTokenizer):
            tokenizer = PromptTokenizer(tokenizer)
        self._vocabulary = tokenizer.vocabulary
        self._index = index_of(self._vocabulary)
        # With a cache of its own, so that timing shows nobody the names of another's tools.
        self._tokenizer = copy.copy(tokenizer)
        self._allowed = lru_cache(REMEMBERED)(self._find_allowed)
        self._forced = lru_cache(REMEMBERED)(self._find_forced)

    def allowed_ids(self, parser: StreamParser) -> list[int] | None:
        """Find the ids that keep the markup well formed and its names declared.

        Args:
            parser: One that has been fed the turn's ids so far. It is not changed.

        Returns:
            At least one id, in no set order. None where the model is free: in reasoning, prose
            and values, and in a turn that has gone wrong.

        Raises:
            ValueError: If the parser's dialect spells its tags differently.
        """
        place = parser.place()
        if place is None:
            return None
        allowed = self._allowed(self._spot(place), place.begun, place.undecoded)
        ids = self._in_free_name(place, allowed) if isinstance(allowed, str) else list(allowed)
        return ids or None

    def forced_ids(self, parser: StreamParser) -> list[int]:
        """Find the ids that come next whatever the model chooses, in their usual tokenization.

        Args:
            parser: One that has been fed the turn's ids so far. It is not changed.

        Returns:
            Ids to append without sampling, or to offer as a draft; often none. They stop before
            a token that may merge with what follows, and may end in EOS.

        Raises:
            ValueError: If the parser's dialect spells its tags differently.
        """
        forced: list[int] = []
        while (place := parser.place()) is not None:
            ids = self._forced(self._spot(place), place.begun, place.undecoded)
            forced += ids
            if not ids or ids[-1] not in self._vocabulary.table.control_ids:
                break
            parser = parser.fork()
            parser.feed_ids(ids)
        return forced

    def _spot(self, place: Place) -> _Key:
        state, _, calls, tool, given, _, rules = place
        if rules.spelling.wrapper != self._grammar.spelling.wrapper:
            raise ValueError("give the guard and the parser the same dialect")
        has_room = rules.has_room_after(calls + 1 if tool else calls)
        return state, calls > 0, has_room, rules.allowed, tool, given

    def _sequels(self, spot: Spot, begun: str, undecoded: bytes) -> dict[str, bytes]:
        """Each text that may be under way, and the bytes of it that are still to come."""
        written = spell(begun) + undecoded
        spelt = {text: spell(text) for text in set(self._grammar.sequels(spot, begun))}
        return {
            text: each[len(written) :] for text, each in spelt.items() if each.startswith(written)
        }

    def _find_allowed(self, key: _Key, begun: str, undecoded: bytes) -> tuple[int, ...] | str:
        """In a free name the ids are too many to keep, so this gives the name instead."""
        spot = Spot(*key)
        if (name := self._grammar.free_name(spot, begun)) is not None:
            return name
        sequels = self._sequels(spot, begun, undecoded)
        ids = self._index.within(sequels.values())
        for text, rest in sequels.items():
            for each, more in self._index.beyond(rest):
                if self._may_follow(spot, text, more):
                    ids.add(each)
        return tuple(sorted(ids))

    def _may_follow(self, spot: Spot, text: str, more: bytes) -> bool:
        """Whether a token may run past the end of `text`, into a value or a free name."""
        if text.endswith(JSON_TAIL):
            start = more.decode(errors="replace")
            return any(is_json(start + end, _OWN_DEPTH) for end in ("", "0", '"', "]", "}"))
        if text == self._grammar.spelling.parameter_head:
            name = split_name(more)
            return name == more or (name is not None and _is_new(name, spot.given))
        return text.endswith(STRING_TAIL)

    def _in_free_name(self, place: Place, name: str) -> list[int]:
        room = place.rules.max_tag - len(place.begun) - len(place.undecoded) - len(JSON_TAIL)
        written, ids = spell(name) + place.undecoded, self._index.inside_names(room)
        for each, more in self._index.name_ends.items():
            if len(more) <= room and _is_new(written + more, place.given):
                ids.append(each)
        return ids

    def _find_forced(self, key: _Key, begun: str, undecoded: bytes) -> tuple[int, ...]:
        """What the usual tokenizations of all the sequels begin with, up to the next marker."""
        spot = Spot(*key)
        if self._grammar.free_name(spot, begun) is not None:
            return ()
        sequels = self._sequels(spot, begun, undecoded)
        if len({rest[:1] for rest in sequels.values()}) != 1:
            return ()
        # Tokenizing starts afresh after a marker.
        start = begun.find(DSML) + len(DSML) if DSML in begun else 0
        written = len(begun[start:].encode(errors="replace")) + len(undecoded)
        usual = [self._usual_ids(text[start:], written) for text in sequels]
        columns = zip(*usual, strict=False)
        return tuple(ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns))

    def _usual_ids(self, text: str, written: int) -> list[int]:
        """The ids of `text` after so many bytes. There are none if no token ends there."""
        control = next((each for each in (DSML, EOS) if text.endswith(each)), "")
        # The signs before a value or a free name may merge with it.
        plain = text.removesuffix(control) if control else text.rstrip('=">')
        segments = [Segment(plain, False), Segment(control, True)]
        ids = self._tokenizer.encode(segment for segment in segments if segment.text)
        ends = [0, *accumulate(len(self._vocabulary.table.tokens[each]) for each in ids)]
        return ids[ends.index(written) :] if written in ends else []


def _is_new(name: bytes, given: Container[str]) -> bool:
    return name != b"" and name.decode(errors="replace") not in given
