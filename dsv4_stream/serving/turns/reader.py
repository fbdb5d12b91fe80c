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
    ToolCallStart,
)
from dsv4_stream.format.dialects import ASSISTANT, THINK_END
from dsv4_stream.format.records import Record
from dsv4_stream.format.segments import Segment
from dsv4_stream.parsing.open_turn import find_open_turn
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns.joiners import Joiners, joined
from dsv4_stream.serving.turns.retries import renumbered
from dsv4_stream.serving.turns.transcript import Stretch, Transcript, length_of

_THINK_END: Final = Segment(THINK_END, True)
_BEFORE_AN_ANSWER: Final = [Segment(ASSISTANT, True), _THINK_END]


@final
class TurnReader:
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
        self.transcript.put_in(prefill)
        self.parser = StreamParser.after(prompt, **self._options)
        self.reasoning: list[str] = []
        self.content: list[str] = []
        self.names: list[str] = []  # of the calls that have started, by index
        self._first_index = 0  # of this parser's calls
        self._faults: list[FaultKind] = []  # of this parser
        self._tries: list[tuple[list[FaultKind], list[Stretch], EndReason]] = []  # with faults
        opener = [] if plan.is_reasoning else self._safe(plan.opener)
        self._answer_start = length_of(prefill) - length_of(opener)
        self._has_reasoned = False
        self._is_fixed = False  # the transcript, up to the answer

    def read_ids(self, ids: list[int]) -> list[AnyEvent]:
        events = self.parser.feed_ids(ids)
        self.transcript.add_ids(ids)
        return self._tidied(events)

    def read_text(self, text: str) -> list[AnyEvent]:
        self.transcript.add_text(text)
        return self._tidied(self.parser.feed(text))

    def end_reasoning(self) -> list[AnyEvent]:
        self.transcript.put_in([_THINK_END])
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
        elif isinstance(event, Fault):
            self._faults.append(event.kind)
        elif isinstance(event, ReasoningEnd):
            self._has_reasoned, self._answer_start = True, event.offset

    def begin_answer(self, kept: list[Segment], opener: list[Segment]) -> None:
        """Put these in place of all that follows the reasoning, and close that if need be."""
        self._report("stop")
        transcript = self.transcript
        if not self._is_fixed:
            self._fix_reasoning()
        transcript.rewrite(self._safe(kept))
        transcript.put_in(self._safe(opener))
        answer = transcript.unfixed()
        if self._vocabulary is None:
            prompt: list[Segment] | list[int] = _BEFORE_AN_ANSWER + transcript.segments_of(answer)
        else:
            prompt = transcript.encode(_BEFORE_AN_ANSWER) + transcript.ids_of(answer)
        self.parser = StreamParser.resumed(self._answer_start, prompt, self._options)
        self._first_index = len(self.names)

    def reports(self, finish: EndReason) -> list[tuple[list[FaultKind], Record]]:
        """The kinds of fault in each try that had any, and its text."""
        self._report(finish)
        plan, reports = self._plan, []
        for kinds, stretches, ending in self._tries:
            text = "".join([segment.text for segment in self.transcript.segments_of(stretches)])
            reports.append(
                (kinds, Record(text, ending, self._mode, plan.dialect.name, plan.schemas))
            )
        return reports

    def _fix_reasoning(self) -> None:
        transcript, self._is_fixed = self.transcript, True
        answer: list[Stretch] = []
        if self._answer_start == self.parser.offset():  # then the reasoning need not be decoded
            transcript.drop_eos_id()
        else:
            answer = transcript.cut(self._answer_start)
        if self._has_reasoned and not transcript.ends_in(THINK_END):
            transcript.put_in([_THINK_END])
            self._answer_start += len(THINK_END)
        transcript.fix(self._answer_start)
        transcript.stretches().extend(answer)

    def _report(self, finish: EndReason) -> None:
        if self._faults:
            self._tries.append((self._faults, list(self.transcript.stretches()), finish))
            self._faults = []

    def _safe(self, segments: list[Segment]) -> list[Segment]:
        """With no vocabulary the prompt goes as text, in which markers must be broken."""
        return self._joiners.put_in(segments) if self._vocabulary is None else segments

    def _tidied(self, events: list[AnyEvent]) -> list[AnyEvent]:
        if self._joiners.are_in_prompt:
            events = self._joiners.take_out(events)
        if self._first_index:
            events = [renumbered(event, self._first_index) for event in events]
        return events
