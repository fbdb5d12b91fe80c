"""One run of an engine: the public face of `steering.py`, for each token."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final, SupportsIndex, final

from dsv4_stream._support.arrays import as_list
from dsv4_stream.events import AnyEvent, EndReason
from dsv4_stream.format.dialects import EOS, IMAGE
from dsv4_stream.format.segments import Segment
from dsv4_stream.guard.bitmask import fill_free
from dsv4_stream.guard.markup import MarkupGuard, guard_for
from dsv4_stream.serving.requests.sampling import sampling_with_defaults
from dsv4_stream.serving.turns.grammar import Grammar
from dsv4_stream.serving.turns.steering import Steering

_ANY_SEED: Final = -1  # as in vLLM and llama-server
_LEAST_TOP_P: Final = 1e-6  # engines refuse 0; this too leaves only the likeliest token


@final
class Completion:
    """One run of the engine: what to send it, and where to feed what it samples.

    Attributes:
        max_tokens: What is left of the turn's limit, and at least 1. Lower it to your context.
        sampling: The request's sampling options, with DeepSeek's `temperature` and `top_p` where
            it sets none. A `top_k` or `min_p` that is absent should be off.
        grammar: What the engine should enforce from this completion's first token on, or None.
        images: The URL for each image token of the prompt, in their order, for the engine to
            expand. Inline data is a `data:` URL. Only `v4.1` has any.
        stop: Strings at which a remote engine may stop by itself, if it leaves them in the text.
            You may ignore them, since the turn finds them too.
    """

    def __init__(self, steering: Steering, history_ids: list[int]) -> None:
        self._steering = steering
        self._history_ids = history_ids
        self._guard: MarkupGuard | None = None
        self._has_sought_guard = False
        steering.begin()
        self._stretches = list(steering.reader.transcript.stretches())
        self.max_tokens: int = max(steering.tokens_left(), 1)
        self.sampling: dict[str, Any] = _sampling(steering)
        self.grammar: Grammar | None = steering.grammar
        self.images: list[str] = list(steering.plan.images)
        self.stop: list[str] = steering.stop
        self.is_finished = False

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Completion cannot be pickled or copied; keep a turn in one process")

    @property
    def ids(self) -> list[int]:
        """The whole prompt. Raises `ValueError` if the turn has no tokenizer."""
        tokenizer = self._steering.tokenizer
        if tokenizer is None:
            raise ValueError("ids need a turn made with a tokenizer; without one, use segments")
        ids = self._steering.reader.transcript.ids_of(self._stretches)
        if self.images:  # one that the model has sampled stands for no image
            image_id = tokenizer.vocabulary.control_id(IMAGE)
            ids = [each for each in ids if each != image_id]
        return self._history_ids + ids

    @property
    def segments(self) -> list[Segment]:
        """The whole prompt, for an engine that takes text.

        If the turn has no tokenizer, their joined text is safe to send: each marker in users'
        text has a word joiner in it, which is taken out of the events again.
        """
        reader = self._steering.reader
        return reader.history + reader.transcript.segments_of(self._stretches)

    @property
    def done(self) -> bool:
        """Stop sampling, and call `finish`."""
        return self.is_finished or self._steering.has_ended()

    @property
    def tokens_fed(self) -> int:
        """How many tokens this completion has been fed, used or not."""
        return self._steering.fed

    @property
    def overran(self) -> bool:
        """The engine has sampled past this completion's end, so do not wait for it to stop."""
        return self._steering.overran

    def feed_ids(self, ids: Iterable[SupportsIndex]) -> list[AnyEvent]:
        """Read sampled ids. Those that come once `done` is true are not used.

        Returns:
            The events that the client may see.

        Raises:
            ValueError: If the turn has no tokenizer, or that lacks an id.
            RuntimeError: After `finish`.
        """
        self._check_open()
        return self._steering.feed_ids(ids if isinstance(ids, list) else as_list(ids))

    def feed(self, text: str, tokens: SupportsIndex | None = None) -> list[AnyEvent]:
        """Like `feed_ids`, for text.

        Args:
            text: The next piece.
            tokens: How many tokens it has, if the engine says so. Otherwise the tokenizer counts
                them, and with no tokenizer each piece counts as one. With no text, it corrects
                the count so far, and may be negative.
        """
        self._check_open()
        steering = self._steering
        count = steering.meter.count(text) if tokens is None else operator.index(tokens)
        return steering.feed_text(text, count)

    def fill_bitmask(
        self, mask: Any, row: SupportsIndex = 0, draft: Iterable[SupportsIndex] = ()
    ) -> int:
        """Write the ids that keep a call's markup well formed, as `MarkupGuard.fill_bitmask` does.

        It changes nothing in the turn. The guard is that of the request's tools.

        Args:
            mask: A writable, contiguous int32 matrix on the CPU, in xgrammar's layout.
            row: The row for the next id. Those for the ids after each of `draft` are below it.
            draft: Ids that may come next.

        Returns:
            How many ids of `draft` are allowed.

        Raises:
            TypeError: If `mask` is no int32 array or tensor on the CPU.
            ValueError: If it cannot take the rows, or the turn has no tokenizer.
        """
        guard = self._open_guard()
        parser, first = (
            self._steering.reader.parser,
            row if isinstance(row, int) else operator.index(row),
        )
        if guard is not None:
            return guard.fill_bitmask(parser, mask, first, draft)
        ids = draft if isinstance(draft, list) else as_list(draft)
        fill_free(mask, first, ids)
        return parser.count_known(ids)

    def forced_ids(self) -> list[int]:
        """Find the ids that come next whatever the model chooses, within the turn's limits.

        Returns:
            Ids to feed without sampling, or to offer as a draft; often none.

        Raises:
            ValueError: If the turn has no tokenizer.
        """
        guard, steering = self._open_guard(), self._steering
        return [] if guard is None else guard.forced_ids(steering.reader.parser)[: steering.room()]

    def finish(
        self,
        reason: EndReason | None = None,
        *,
        cached_tokens: int | None = None,
        prompt_tokens: int | None = None,
        at_stop_string: bool = False,
    ) -> list[AnyEvent]:
        """End this completion.

        If the request has a format or a strict tool, this waits for the process that checks it.

        Args:
            reason: `"stop"` if the model ended it, or `"length"` if it was cut. None is needed
                once `done` is true or `max_tokens` were fed. Otherwise, with none, no open call
                is completed.
            cached_tokens: How much of the prompt the engine had cached, for the usage.
            prompt_tokens: The engine's own count of the prompt, in which images are expanded.
            at_stop_string: The engine stopped at one of `stop`, and the model did not.

        Returns:
            The remaining events. Those of the turn's last completion end in `Finish`.

        Raises:
            ReplyError: If the reply has lost all its calls, breaks a schema or lacks a forced
                call, and no try is left.
            RuntimeError: If it has finished already.
        """
        if reason not in ("stop", "length", None):
            raise ValueError(f'reason must be "stop", "length" or None, not {reason!r}')
        self._check_open()
        self.is_finished = True
        self._steering.correct_prompt(prompt_tokens or 0, cached_tokens or 0)
        return self._steering.finish(reason, at_stop_string)

    def offset(self) -> int:
        """Internal. How many characters of the turn its parser has read."""
        return self._steering.reader.parser.offset()

    def ends_in_eos(self) -> bool:
        """Internal. As text, an EOS may be a quotation until the completion is finished."""
        return self._steering.reader.transcript.ends_in(EOS)

    def _open_guard(self) -> MarkupGuard | None:
        """None where every id is allowed."""
        tokenizer, plan = self._steering.tokenizer, self._steering.plan
        if tokenizer is None:
            raise ValueError("the guard needs a turn made with a tokenizer")
        if not self._has_sought_guard and plan.schemas:
            self._has_sought_guard = True
            # A tool may require a name that no tag can hold. One request must not stop a batch.
            with suppress(ValueError):
                self._guard = guard_for(tokenizer, plan.schemas, plan.dialect.name)
        return None if self.done else self._guard

    def _check_open(self) -> None:
        if self.is_finished:
            raise RuntimeError("this completion has finished; take the turn's next one")


def _sampling(steering: Steering) -> dict[str, Any]:
    sampling = sampling_with_defaults(steering.plan)
    sampling["top_p"] = max(sampling["top_p"], _LEAST_TOP_P)
    if sampling.get("top_k", 1) <= 0:
        del sampling["top_k"]  # engines disagree on how to say "off"
    if (seed := sampling.pop("seed", _ANY_SEED)) != _ANY_SEED:
        sampling["seed"] = seed + steering.tries  # or a try could repeat the one before
    if "min_tokens" in sampling:
        sampling["min_tokens"] = max(sampling["min_tokens"] - steering.meter.sampled, 0)
    return sampling
