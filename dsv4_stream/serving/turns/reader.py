"""Tokens to the events of one turn, whose answer can be thrown away and begun again."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    EndReason,
    Fault,
    FaultKind,
    ReasoningDelta,
    ReasoningEnd,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.format.dialects import ASSISTANT, THINK, THINK_END
from dsv4_stream.format.records import Record
from dsv4_stream.format.segments import Segment
from dsv4_stream.parsing.open_turn import find_open_turn
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns.joiners import Joiners, joined
from dsv4_stream.serving.turns.retries import renumbered
from dsv4_stream.serving.turns.transcript import Part, Transcript

_THINK_END: Final = Segment(THINK_END, True)
_ASSISTANT: Final = Segment(ASSISTANT, True)
_THINK: Final = Segment(THINK, True)


@final
class Reader:
    """A parser, the text that it has read, and what its events have said so far."""

    def __init__(self, plan: Plan, tokenizer: PromptTokenizer | None) -> None:
        self._plan = plan
        self._vocabulary = None if tokenizer is None else tokenizer.vocabulary
        self._options = plan.parser_options()
        self._options["vocabulary"] = self._vocabulary
        self._joiners = Joiners()
        prompt = self._safe(plan.segments)
        if self._joiners.are_in_prompt:  # the model may copy a stop string with its joiner
            self._options["stop"] = [*plan.request.stop, *map(joined, plan.request.stop)]
        self._mode, prefill, _ = find_open_turn(prompt, None)
        self.history = prompt[: len(prompt) - len(prefill)]  # all before the open turn
        self.transcript = Transcript(tokenizer, plan.sampling.get("cache_salt"))
        self.transcript.add(prefill)
        self.parser = StreamParser.after(prompt, **self._options)
        self.reasoning: list[str] = []
        self.content: list[str] = []
        self.names: list[str] = []  # of the calls that have started, by index
        self.first_index = 0  # of this parser's calls
        self._faults: list[FaultKind] = []  # of this parser
        self._reports: list[tuple[list[FaultKind], Record]] = []
        self._has_reasoned = False
        opener = [] if plan.is_reasoning else self._safe(plan.opener)
        self._answer_start = _length(prefill) - _length(opener)

    def read(self, token: int | str) -> list[AnyEvent]:
        """Read an id, or any text."""
        if isinstance(token, str):
            events = self.parser.feed(token)
        else:
            events = self.parser.feed_ids([token])
        self.transcript.add_sampled(token)
        return self._tidied(events)

    def end_reasoning(self) -> list[AnyEvent]:
        self.transcript.add([_THINK_END])
        return self._tidied(self.parser.end_reasoning())

    def finish(self, reason: EndReason | None) -> list[AnyEvent]:
        return self._tidied(self.parser.finish(reason))

    def note(self, event: AnyEvent) -> None:
        """Take an event as part of the turn."""
        if isinstance(event, ReasoningDelta):
            self.reasoning.append(event.text)
        elif isinstance(event, ContentDelta):
            self.content.append(event.text)
        elif isinstance(event, ToolCallStart):
            self.names.append(event.name)
        elif isinstance(event, ReasoningEnd):
            self._has_reasoned, self._answer_start = True, event.offset
        elif isinstance(event, Fault):
            self._faults.append(event.kind)

    def begin_answer(self, segments: list[Segment]) -> None:
        """Put `segments` in place of all that follows the reasoning, and close that if need be."""
        self._report("stop")
        self.transcript.cut(self._answer_start)
        parts = self.transcript.parts()
        if self._has_reasoned and not (parts and parts[-1].segment == _THINK_END):
            self.transcript.add([_THINK_END])
        self._answer_start = len(self.transcript.text())
        self.transcript.add(self._safe(segments))
        self.parser = self._reread(len(self.transcript.text()))
        self.first_index = len(self.names)

    def calls_before(self, offset: int) -> int:
        """How many calls are whole before this place."""
        events = self._reread(offset).finish("length")
        return sum([isinstance(event, ToolCallEnd) for event in events])

    def reports(self, finish: EndReason) -> list[tuple[list[FaultKind], Record]]:
        """The kinds of fault in each try that had any, and its text."""
        self._report(finish)
        return self._reports

    def _report(self, finish: EndReason) -> None:
        if self._faults:
            plan = self._plan
            text = self.transcript.text()
            record = Record(text, finish, self._mode, plan.dialect.name, plan.schemas)
            self._reports.append((self._faults, record))
            self._faults = []

    def _reread(self, end: int) -> StreamParser:
        """A new parser that has read the transcript up to `end`."""
        transcript = self.transcript
        start = self._answer_start if self._has_reasoned else 0
        head = [_ASSISTANT, _THINK if start or self._mode == "thinking" else _THINK_END]
        # Blanks in place of the reasoning keep the offsets, and hold no draft to take for a call.
        blanks = start - len(THINK_END)
        rest = [Part(_THINK_END)] * (start > 0) + transcript.between(start, end)
        if self._vocabulary is None:
            segments = [*head, Segment(" " * blanks, False), *[part.segment for part in rest]]
            return StreamParser.after(segments, **self._options)
        space = transcript.encode([Segment(" ", False)])
        ids = transcript.encode(head) + space * blanks + transcript.ids_of(rest)
        return StreamParser.after(ids, **self._options)

    def _safe(self, segments: list[Segment]) -> list[Segment]:
        """With no vocabulary the prompt goes as text, in which markers must be broken."""
        return self._joiners.put_in(segments) if self._vocabulary is None else segments

    def _tidied(self, events: list[AnyEvent]) -> list[AnyEvent]:
        if self._joiners.are_in_prompt:
            events = self._joiners.take_out(events)
        if self.first_index:
            events = [renumbered(event, self.first_index) for event in events]
        return events


def _length(segments: list[Segment]) -> int:
    return sum([len(segment.text) for segment in segments])
