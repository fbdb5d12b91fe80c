"""Events, a thinking budget and a guard for transformers' `generate()`, row by row."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from transformers import LogitsProcessor, StoppingCriteria, StoppingCriteriaList
from transformers.generation.streamers import BaseStreamer

from dsv4_stream import (
    AnyEvent,
    DialectName,
    EndReason,
    LoopWatch,
    MarkupGuard,
    ParserOptions,
    PromptTokenizer,
    Segment,
    State,
    StreamParser,
    Vocabulary,
)
from dsv4_stream.format.vocabulary import checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["EventStreamer", "MarkupMask", "StopAtTurnEnd", "ThinkingBudget", "generate_events"]

_PAD = "<｜▁pad▁｜>"
_BLANK_LINE = 2  # tokens at most. A call in the reasoning runs if just this and EOS follow it.
_REST_OF_CHARACTER = 3  # tokens at most
# How long a cut may take. In chat mode, a model that opens `<think>` needs a token to do so.
_AFTERMATH = 1 + _REST_OF_CHARACTER + 1 + _BLANK_LINE
_LOOK_EVERY = 128  # tokens. Each look for a loop reads the row anew.
# Reading a tokenizer takes far longer than making a streamer or a processor should.
_TOKENIZERS: WeakKeyDictionary[Any, PromptTokenizer] = WeakKeyDictionary()


class EventStreamer(BaseStreamer):  # type: ignore[misc]
    """A `streamer` for one `generate()`, which reports each row's events, ending in `Finish`.

    Args:
        tokenizer: The model's tokenizer, from transformers.
        on_event: Called as `on_event(row, event)`.
        pad_token_id: The one that `generate()` uses; by default the tokenizer's. If it is EOS, an
            EOS in a batch may be padding, so there it completes no call that lacks its closers.
        **parser_options: Those of `StreamParser`. Each row's parser goes on from its prompt.
    """

    def __init__(
        self,
        tokenizer: Any,
        on_event: Callable[[int, AnyEvent], object],
        *,
        pad_token_id: int | None = None,
        **parser_options: Unpack[ParserOptions],
    ) -> None:
        self._on_event = on_event
        vocabulary = parser_options["vocabulary"] = _vocabulary_of(tokenizer, parser_options)
        self._parser_options = parser_options
        self._eos_id = vocabulary.eos_id
        self._prompt_pad_id = tokenizer.pad_token_id
        self._pad_id = tokenizer.pad_token_id if pad_token_id is None else pad_token_id
        # One for each row once the prompt has come; None when that row has ended.
        self._parsers: list[StreamParser | None] = []
        self._is_used_up = False

    def put(self, value: torch.Tensor) -> None:
        """Take the prompts first; then one id for each row, or several with an assistant.

        Raises:
            RuntimeError: If the streamer has served a `generate()` already.
            ValueError: If a prompt does not end in its own ids, which tell the mode.
        """
        if self._is_used_up:
            raise RuntimeError("this streamer has ended; make a new one for each generate()")
        rows = (value[:, None] if value.dim() == 1 else value).tolist()
        if not self._parsers:
            if any(not ids or (len(rows) > 1 and ids[-1] == self._prompt_pad_id) for ids in rows):
                raise ValueError('give the prompts as input_ids, with padding_side="left"')
            self._parsers = [StreamParser.after(ids, **self._parser_options) for ids in rows]
            return
        for row, ids in enumerate(rows):
            for token_id in ids:
                self._read(row, token_id)

    def end(self) -> None:
        """Finish as `"length"` the rows that the model did not."""
        self._is_used_up = True
        for row, parser in enumerate(self._parsers):
            if parser is not None:
                self._finish(row, parser, "length")

    def have_ended(self, next_ids: list[int]) -> list[bool]:
        """Say of each row whether its turn is over, or will be once its id in `next_ids` is put.

        Raises:
            RuntimeError: If `generate()` was not given this streamer.
        """
        if not self._parsers:
            raise RuntimeError("the streamer has no prompt yet: pass it to generate(streamer=...)")
        rows = zip(self._parsers, next_ids, strict=True)
        return [parser is None or token_id == self._eos_id for parser, token_id in rows]

    def _read(self, row: int, token_id: int) -> None:
        parser = self._parsers[row]
        if parser is None:
            return
        if token_id == self._pad_id != self._eos_id:  # another criterion has ended this row
            self._finish(row, parser, "length")
        elif token_id == self._eos_id and self._eos_may_be_padding():
            self._finish(row, parser, None)
        else:
            self._emit(row, parser.feed_ids([token_id]))
            if parser.done:
                self._finish(row, parser, "stop")

    def _eos_may_be_padding(self) -> bool:
        """A strict parser needs the EOS, and completes no call."""
        is_padded = len(self._parsers) > 1 and self._pad_id in (self._eos_id, None)
        return is_padded and not self._parser_options.get("strict")

    def _finish(self, row: int, parser: StreamParser, reason: EndReason | None) -> None:
        self._parsers[row] = None
        self._emit(row, parser.finish(reason))

    def _emit(self, row: int, events: list[AnyEvent]) -> None:
        for event in events:
            self._on_event(row, event)


class StopAtTurnEnd(StoppingCriteria):  # type: ignore[misc]
    """A stopping criterion that ends each row whose parser is `done`.

    `generate()` asks before it streams a step, so it samples a token or two past a stop string.
    They give no events.

    Args:
        streamer: The one that the same `generate()` is given.
    """

    def __init__(self, streamer: EventStreamer) -> None:
        self._streamer = streamer

    def __call__(self, input_ids: torch.Tensor, scores: object, **kwargs: Any) -> torch.Tensor:
        # Only the streamer feeds the parsers, since only its ids are sure to be final.
        ended = self._streamer.have_ended(input_ids[:, -1].tolist())
        return torch.tensor(ended, device=input_ids.device)


class ThinkingBudget(LogitsProcessor):  # type: ignore[misc]
    """A logits processor that forces `</think>` in each row that loops or has reasoned enough.

    A character that was begun is finished first. A call that the model was drafting never runs.
    The processor keeps no state, so it holds when `generate()` takes tokens back or reorders its
    rows. List it last.

    Args:
        tokenizer: The model's tokenizer, from transformers.
        budget: How many tokens may be sampled before `</think>`. None sets no limit.
        prompt_length: The width of the padded prompts.
        end_loops: Whether to end reasoning in which a `LoopWatch` finds a loop.

    Raises:
        ValueError: If `budget` is negative.
    """

    def __init__(
        self, tokenizer: Any, budget: int | None, prompt_length: int, *, end_loops: bool = True
    ) -> None:
        if budget is not None and budget < 0:
            raise ValueError(f"budget must be 0 or more, not {budget}")
        own = _prompt_tokenizer(tokenizer)
        self._vocabulary = own.vocabulary
        self._think_end_id = own.vocabulary.think_end_id
        [self._line_break_id] = own.encode([Segment("\n", False)])
        self._budget = budget
        self._prompt_length = prompt_length
        self._end_loops = end_loops

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        prompts, replies = input_ids[:, : self._prompt_length], input_ids[:, self._prompt_length :]
        cuts = list(self._recent_cuts(replies))
        scores = scores.clone() if cuts else scores
        for row, cut in cuts:
            reply = replies[row].tolist()
            parser = StreamParser.after(prompts[row].tolist(), vocabulary=self._vocabulary)
            parser.feed_ids(reply)
            must_wait = len(reply) < cut + _REST_OF_CHARACTER and self._ends_in_mid_character(reply)
            if parser.in_reasoning and not must_wait:
                scores[row] = -torch.inf
                scores[row, self._think_end_id] = 0
            elif parser.state is State.AFTER_DRAFT and self._think_end_id in reply[cut:]:
                self._put_off_eos(scores[row])
        return scores

    def _recent_cuts(self, replies: torch.Tensor) -> Iterator[tuple[int, int]]:
        """Each row whose reasoning is due to end or just was, and after how many tokens."""
        rows, length = replies.shape
        if self._budget is not None and 0 <= length - self._budget <= _AFTERMATH:
            yield from ((row, self._budget) for row in range(rows))
        if self._end_loops and length % _LOOK_EVERY <= _AFTERMATH:
            cut = length - length % _LOOK_EVERY
            yield from ((row, cut) for row in range(rows) if self._is_cut_loop(replies[row], cut))

    def _is_cut_loop(self, reply: torch.Tensor, cut: int) -> bool:
        before, since = reply[:cut], reply[cut:].tolist()
        if since and self._think_end_id not in since and not self._ends_in_mid_character(before):
            return False  # a loop would have been ended by now
        return LoopWatch().feed(self._vocabulary.decode(before.tolist()))

    def _ends_in_mid_character(self, ids: torch.Tensor | list[int]) -> bool:
        return self._vocabulary.decode(ids[-1 - _REST_OF_CHARACTER :]).endswith("\ufffd")

    def _put_off_eos(self, scores: torch.Tensor) -> None:
        """No reader of the ids can tell that `</think>` was forced, so EOS would run the draft.

        A model that wants to stop writes line breaks, until they show that the draft was none.
        """
        eos, line_break = self._vocabulary.eos_id, self._line_break_id
        scores[line_break] = torch.logaddexp(scores[line_break], scores[eos])
        scores[eos] = -torch.inf


class MarkupMask(LogitsProcessor):  # type: ignore[misc]
    """A logits processor that holds each row to the ids that a `MarkupGuard` allows.

    It serves any number of `generate()` calls, one at a time.

    Args:
        tokenizer: The model's tokenizer, from transformers.
        tools: The tools that the prompt lists.
        dialect: The model's generation.
        max_calls: The most calls in a turn.
        allowed_tools: The names that may be called, if not all.

    Raises:
        TypeError: If `tools` is no list.
        ValueError: For an unknown dialect, or a name that cannot stand in a tag.
    """

    def __init__(
        self,
        tokenizer: Any,
        tools: Sequence[object],
        dialect: DialectName = "v4",
        *,
        max_calls: int | None = None,
        allowed_tools: Collection[str] | None = None,
    ) -> None:
        own = _prompt_tokenizer(tokenizer)
        self._guard = MarkupGuard(own, tools, dialect)
        self._options = ParserOptions(
            vocabulary=own.vocabulary,
            tools=tools,
            dialect=dialect,
            max_calls=max_calls,
            allowed_tools=allowed_tools,
        )
        self._last_rows: list[tuple[torch.Tensor, StreamParser]] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = input_ids.to("cpu", copy=True)
        self._last_rows = [(ids, self._parser_after(ids, at)) for at, ids in enumerate(rows)]
        scores = scores.clone()
        for row, (_, parser) in zip(scores, self._last_rows, strict=True):
            if allowed := self._guard.allowed_ids(parser):
                kept = row[allowed]
                row[:] = -torch.inf
                # An earlier processor, such as a ban on repeats, may have left none of them.
                row[allowed] = 0 if kept.isneginf().all() else kept
        return scores

    def _parser_after(self, ids: torch.Tensor, at: int) -> StreamParser:
        """A row mostly extends itself, a beam may extend another, and a draft may be taken back."""
        for before, parser in self._last_rows[at:] + self._last_rows[:at]:
            if torch.equal(before, ids[:-1]):
                parser = parser.fork()
                parser.feed_ids(ids[-1:])
                return parser
        return StreamParser.after(ids, **self._options)


def generate_events(
    model: Any,
    tokenizer: Any,
    *,
    parser_options: ParserOptions | None = None,
    **generate_options: Any,
) -> Generator[tuple[int, AnyEvent], None, None]:
    """Run `generate()` in a thread, and give its events. Closing the iterator stops it.

    Args:
        model: A model of transformers.
        tokenizer: Its tokenizer.
        parser_options: Those of `StreamParser`, such as `tools`.
        **generate_options: Those of `model.generate`, the inputs among them.

    Yields:
        `(row, event)`. Each row's last event is `Finish`.

    Raises:
        Exception: Whatever `generate()` raises, after the events that came before it.
    """
    options = parser_options or {}
    vocabulary = _vocabulary_of(tokenizer, options)
    if generate_options.get("pad_token_id") in (None, vocabulary.eos_id):
        # V4 pads with EOS, so a row that a criterion cuts would look as if the model had ended it.
        generate_options["pad_token_id"] = vocabulary.control_id(_PAD)
    if generate_options.get("stop_strings"):
        generate_options["tokenizer"] = tokenizer
    items: queue.SimpleQueue[tuple[int, AnyEvent] | None] = queue.SimpleQueue()
    streamer = EventStreamer(
        tokenizer,
        lambda row, event: items.put((row, event)),
        pad_token_id=generate_options["pad_token_id"],
        **options,
    )
    abandoned = threading.Event()

    def stop_if_abandoned(input_ids: torch.Tensor, scores: object, **kwargs: Any) -> torch.Tensor:
        return torch.full((len(input_ids),), abandoned.is_set(), device=input_ids.device)

    own_criteria = generate_options.pop("stopping_criteria", None) or []
    criteria = StoppingCriteriaList([*own_criteria, StopAtTurnEnd(streamer), stop_if_abandoned])
    with ThreadPoolExecutor(max_workers=1) as thread:
        generation = thread.submit(
            model.generate, streamer=streamer, stopping_criteria=criteria, **generate_options
        )
        generation.add_done_callback(lambda _: items.put(None))
        try:
            yield from iter(items.get, None)
        finally:
            abandoned.set()
    generation.result()


def _prompt_tokenizer(tokenizer: Any) -> PromptTokenizer:
    if tokenizer not in _TOKENIZERS:
        _TOKENIZERS[tokenizer] = PromptTokenizer(tokenizer)
    return _TOKENIZERS[tokenizer]


def _vocabulary_of(tokenizer: Any, options: ParserOptions) -> Vocabulary:
    given = options.get("vocabulary")
    return _prompt_tokenizer(tokenizer).vocabulary if given is None else checked(given)
