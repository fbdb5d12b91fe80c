"""Events and a thinking budget for transformers' `generate()`, for every row of a batch."""

from __future__ import annotations

import json
import queue
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from transformers import LogitsProcessor, StoppingCriteria, StoppingCriteriaList
from transformers.generation.streamers import BaseStreamer

from dsv4_stream import AnyEvent, StreamParser, Vocabulary
from dsv4_stream.format.vocabulary import vocabulary_from_json

__all__ = ["EventStreamer", "StopAtTurnEnd", "ThinkingBudget", "generate_events"]

# A vocabulary takes far longer to build than a streamer should.
_VOCABULARIES: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()


class EventStreamer(BaseStreamer):  # type: ignore[misc]
    """A `streamer` for `generate()` that calls `on_event(row, event)`.

    Each row has its own parser, which goes on from that row's prompt, and whose
    last event is `Finish`. `parser_options` are those of `StreamParser.after`,
    such as `tools` and `stop`. Use a new streamer for each `generate()`.
    """

    def __init__(
        self, tokenizer: Any, on_event: Callable[[int, AnyEvent], object], **parser_options: Any
    ) -> None:
        self._on_event = on_event
        if parser_options.get("vocabulary") is None:
            parser_options["vocabulary"] = _vocabulary_of(tokenizer)
        self._parser_options = parser_options
        self._eos_id: int = parser_options["vocabulary"].eos_id
        self._pad_id: int | None = tokenizer.pad_token_id
        # One for each row once the prompt has come; None when that row has ended.
        self._parsers: list[StreamParser | None] = []
        self._is_used_up = False

    def put(self, value: torch.Tensor) -> None:
        """Take the prompts first; then one id for each row, or several with an assistant."""
        if self._is_used_up:
            raise RuntimeError("this streamer has ended; make a new one for each generate()")
        rows = (value[:, None] if value.dim() == 1 else value).tolist()
        if not self._parsers:
            self._parsers = [StreamParser.after(ids, **self._parser_options) for ids in rows]
            return
        for row, ids in enumerate(rows):
            for token_id in ids:
                self._read(row, token_id)

    def end(self) -> None:
        """Finish the rows that the model did not."""
        self._is_used_up = True
        for row, parser in enumerate(self._parsers):
            if parser is not None:
                self._finish(row, parser, "length")

    def have_ended(self, next_ids: list[int]) -> list[bool]:
        """For each row, whether its turn is over, or will be once its id in `next_ids` is put."""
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
            return
        self._emit(row, parser.feed_ids([token_id]))
        if parser.done:
            self._finish(row, parser, "stop")

    def _finish(self, row: int, parser: StreamParser, reason: Literal["stop", "length"]) -> None:
        self._parsers[row] = None
        self._emit(row, parser.finish(reason))

    def _emit(self, row: int, events: list[AnyEvent]) -> None:
        for event in events:
            self._on_event(row, event)


class StopAtTurnEnd(StoppingCriteria):  # type: ignore[misc]
    """Ends each row whose turn `streamer` has seen end: see `StreamParser.done`.

    `generate()` asks before it streams a step, so it samples a token or two
    past a stop string. They give no events.
    """

    def __init__(self, streamer: EventStreamer) -> None:
        self._streamer = streamer

    def __call__(self, input_ids: torch.Tensor, scores: object, **kwargs: Any) -> torch.Tensor:
        # Only the streamer feeds the parsers, since only its ids are sure to be final.
        ended = self._streamer.have_ended(input_ids[:, -1].tolist())
        return torch.tensor(ended, device=input_ids.device)


class ThinkingBudget(LogitsProcessor):  # type: ignore[misc]
    """Forces `</think>` in each row that is still reasoning after `budget` sampled tokens.

    `prompt_length` is the width of the padded prompts. The processor keeps no
    state, so it holds when `generate()` takes tokens back or reorders its rows.
    """

    def __init__(self, tokenizer: Any, budget: int, prompt_length: int) -> None:
        if budget < 0:
            raise ValueError(f"budget must be 0 or more, not {budget}")
        self._vocabulary = _vocabulary_of(tokenizer)
        self._think_end_id = self._vocabulary.think_end_id
        self._prompt_length = prompt_length
        # In chat mode, a model that opens `<think>` itself needs one token to do so.
        self._widths_to_check = {prompt_length + budget, prompt_length + max(budget, 1)}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.shape[1] not in self._widths_to_check:
            return scores
        scores = scores.clone()
        for row, ids in enumerate(input_ids.tolist()):
            if self._is_reasoning(ids):
                scores[row] = -torch.inf
                scores[row, self._think_end_id] = 0
        return scores

    def _is_reasoning(self, ids: list[int]) -> bool:
        parser = StreamParser.after(ids[: self._prompt_length], vocabulary=self._vocabulary)
        parser.feed_ids(ids[self._prompt_length :])
        # A block that seems to end the turn may yet be followed by more reasoning.
        parser.feed(".\n.")
        return parser.in_reasoning


def generate_events(
    model: Any,
    tokenizer: Any,
    *,
    parser_options: Mapping[str, Any] | None = None,
    **generate_options: Any,
) -> Generator[tuple[int, AnyEvent], None, None]:
    """Run `model.generate(**generate_options)` in a thread, and yield `(row, event)`.

    An error in `generate()` is raised here, after the events that came before it.
    Closing the iterator stops the generation.
    """
    items: queue.SimpleQueue[tuple[int, AnyEvent] | None] = queue.SimpleQueue()
    streamer = EventStreamer(
        tokenizer, lambda row, event: items.put((row, event)), **(parser_options or {})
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


def _vocabulary_of(tokenizer: Any) -> Vocabulary:
    if tokenizer not in _VOCABULARIES:
        described = json.loads(tokenizer.backend_tokenizer.to_str())
        _VOCABULARIES[tokenizer] = vocabulary_from_json(described)
    return _VOCABULARIES[tokenizer]
