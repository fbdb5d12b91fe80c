"""`MarkupGuard`: what a sampler asks between two tokens."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any, Final, SupportsIndex

from dsv4_stream._support.arrays import as_list
from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.guard.cache import SizedCache
from dsv4_stream.guard.next_ids import NextIds
from dsv4_stream.guard.next_tags import NextTags
from dsv4_stream.guard.position import position_of
from dsv4_stream.parsing.lexing.tags import SPELLINGS
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.ids import PromptTokenizer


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
        ValueError: For an unknown dialect, a tokenizer that is not DeepSeek's, an entry of
            `tools` with no name or no readable schema, or a tool or required parameter whose
            name cannot stand in a tag.
    """

    def __init__(
        self, tokenizer: Any, tools: Sequence[object], dialect: DialectName = "v4"
    ) -> None:
        tags = NextTags(SPELLINGS[find_dialect(dialect).name], tools)
        if not isinstance(tokenizer, PromptTokenizer):
            tokenizer = PromptTokenizer(tokenizer)
        self._next = NextIds(tokenizer, tags)
        self._control_ids = tokenizer.vocabulary.table.control_ids
        self.size = tags.size  # internal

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
        position = position_of(parser)
        return None if position is None else self._next.allowed(position) or None

    def fill_bitmask(
        self, parser: StreamParser, mask: Any, row: int = 0, draft: Iterable[SupportsIndex] = ()
    ) -> int:
        """Write `allowed_ids` into `mask[row]`, and those after each id of `draft` below it.

        Args:
            parser: One that has been fed the turn's ids so far. It is not changed.
            mask: A writable, contiguous int32 matrix on the CPU, in xgrammar's layout: id `n` is
                bit `n % 32` of column `n // 32`. A free row is all ones.
            row: The first of the `len(draft) + 1` rows to write.
            draft: Ids that may come next.

        Returns:
            How many ids of `draft` come before the first that is refused, or is not in the
            vocabulary. The rows after that id are free.

        Raises:
            TypeError: If `mask` is no int32 array or tensor on the CPU.
            ValueError: If it cannot take the rows, or the parser's dialect spells its tags
                differently.
        """
        ids = draft if isinstance(draft, list) else as_list(draft)
        return self._next.fill(parser, mask, row, ids)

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
        while (position := position_of(parser)) is not None:
            ids = self._next.forced(position)
            forced += ids
            if not ids or ids[-1] not in self._control_ids:
                break
            parser = parser.fork()
            parser.feed_ids(ids)
        return forced


GUARDS: Final[SizedCache[MarkupGuard]] = SizedCache(32 << 20)


def guard_for(
    tokenizer: PromptTokenizer, tools: Sequence[object], dialect: DialectName
) -> MarkupGuard:
    """The guard of a list of plain JSON tools, which equal lists share. Ask once for a turn."""
    digest = hashlib.sha256(json.dumps(tools, sort_keys=True).encode()).digest()
    key = tokenizer.vocabulary.table.fingerprint, dialect, digest
    guard = GUARDS.find(key)
    if guard is None:
        guard = MarkupGuard(tokenizer, tools, dialect)
        return GUARDS.keep(key, guard, guard.size + 2000)
    return guard
