"""One turn, made of one completion or of several.

A completion can be ended, and followed by one whose prompt is the first one's, plus the
text so far, plus a few tokens that the model did not choose. The client sees one turn.

    To get                    end at                          and add
    a thinking budget         its last token                  `</think>`
    a forced call             `</think>`                      the opener
    an enforced format        `</think>`                      the engine's grammar
    a second try at a call    where that call began           the opener

The caller asks for `next_leg`, `feed`s that completion's chunks until `has_ended`, and calls
`end_leg`, again and again until that gives `Finish`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Final, Literal, NamedTuple, final

from dsv4_stream.events import (
    AnyEvent,
    Fault,
    FaultKind,
    ReasoningEnd,
    ToolCallAbort,
    ToolCallStart,
)
from dsv4_stream.format.dialects import DSML, EOS, THINK_END
from dsv4_stream.format.json_text import mend_surrogates
from dsv4_stream.format.segments import Segment
from dsv4_stream.parsing.open_turn import find_open_turn
from dsv4_stream.serving.chunks import Chunk, sampled_segments
from dsv4_stream.serving.grammar import Grammar, answer_grammar, calls_grammar
from dsv4_stream.serving.logprobs import LogprobSorter
from dsv4_stream.serving.meter import UNLIMITED, Meter
from dsv4_stream.serving.plan import Plan
from dsv4_stream.serving.retries import Retries

_CLOSERS: Final = ("", THINK_END, EOS)
# A stop at the end of EOS would hide that the model ended the turn.
_MARKER_STARTS: Final = [
    *[each[:end] for each in (THINK_END, DSML, EOS) for end in range(1, len(each))],
    EOS,
]
# A block's closer and EOS. A completion that gets to its own end reports its cached tokens.
_TOKENS_AFTER_LAST_CALL: Final = 12


class Rules(NamedTuple):
    max_tokens: int  # of all completions together
    thinking_budget: int = UNLIMITED  # the answer begins after it
    # These two end the turn. What closes a section is free.
    reasoning_limit: int = UNLIMITED
    answer_limit: int = UNLIMITED
    retries: int = 0
    grammars: Collection[str] = ()  # the kinds that the engine enforces


class Leg(NamedTuple):
    """One completion of a turn."""

    segments: list[Segment]  # what follows the plan's prompt
    max_tokens: int
    stop: Sequence[str]  # an offer: a completion that stops by itself reports its cached tokens
    grammar: Grammar | None


@final
class Steering:
    def __init__(self, plan: Plan, rules: Rules, meter: Meter) -> None:
        self.meter = meter
        self.logprobs = None if plan.request.logprobs is None else LogprobSorter()
        self.faults: list[FaultKind] = []
        self.retries = Retries(plan, rules.retries)
        self.wants_no_more = False  # of this completion, not even its usage
        self._plan = plan
        self._rules = rules
        self._parser = plan.parser()
        self._prefill = "".join(
            [segment.text for segment in find_open_turn(plan.segments, None)[1]]
        )
        self._settled = ""  # the turn before this completion, less the prefill
        self._texts: list[str] = []
        self._ending: Literal["stop", "length", "again"] | None = None
        self._is_first_leg = True
        self._stop: Sequence[str] = ()
        self._spare_tokens = 0
        # Where `meter.sampled` meets a rule.
        self._budget_end = rules.thinking_budget if plan.is_reasoning else UNLIMITED
        self._section_end = rules.reasoning_limit if plan.is_reasoning else rules.answer_limit
        self._answer_grammar = self._enforced(answer_grammar(plan))
        self._grammar = None if plan.is_reasoning else self._answer_grammar
        self._steers_answer = plan.is_reasoning and bool(plan.opener or self._answer_grammar)
        self._unsent = self._spend_budget()  # one of 0 is spent before any completion

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def next_leg(self) -> Leg:
        self._settled += "".join(self._texts)
        self._texts, self._ending, self._spare_tokens = [], None, 0
        self.wants_no_more = False
        self.meter.begin_completion()
        if self.logprobs is not None:
            self.logprobs.restart(len(self._prefill) + len(self._settled))
        grammar, self._grammar = self._grammar, None  # it cannot be taken up half way
        if grammar is not None and self._plan.request.response_format is not None:
            self._parser.expect_json()
        self._stop = ()
        if self._is_first_leg and (grammar is None or grammar.kind == "schema"):
            stops = [stop for stop in self._plan.request.stop if not _can_cut_a_marker(stop)]
            self._stop = [THINK_END] if self._steers_answer else stops
        self._is_first_leg = False
        return Leg(sampled_segments(self._settled), self._tokens_left(), self._stop, grammar)

    def feed(self, chunks: list[Chunk]) -> list[AnyEvent]:
        meter, logprobs = self.meter, self.logprobs
        events, self._unsent = self._unsent, []
        for chunk in chunks:
            text, count = chunk.text, meter.count(chunk)
            if logprobs is not None:
                logprobs.add(chunk)
            if count > 1 and text and (THINK_END in text or self._meets_a_rule(count)):
                for token in meter.split(chunk, count):
                    events += self._take(token, 1)
            else:
                events += self._take(text, count)
            if chunk.ending is not None and self._ending is None:
                # A stop string that the parser let pass was in reasoning or in an argument.
                is_own = chunk.ending == "matched" and bool(self._stop)
                self._ending = (
                    "again" if is_own else "length" if chunk.ending == "length" else "stop"
                )
        if logprobs is not None:
            logprobs.sort(events)
        return events

    def resume_after(self, text: str) -> list[AnyEvent]:
        """The engine gave up at invalid UTF-8, having written `text` in this completion."""
        sent = "".join(self._texts)
        events = self.feed([Chunk(text[len(sent) :] if text.startswith(sent) else "\ufffd")])
        self._ending = self._ending or "again"
        return events

    def cut(self) -> None:
        """There is no room for this completion."""
        self._ending = "length"

    def end_leg(self) -> list[AnyEvent]:
        """They end in `Finish` unless another completion is wanted."""
        events = self._review(self._parser.finish("stop")) if self._ending == "stop" else []
        if self._ending == "length" or (self._ending == "again" and self._tokens_left() <= 0):
            self._ending, self._steers_answer = "length", False
            events += self._review(self._parser.finish("length"))
        if self.logprobs is not None:
            self.logprobs.sort(events)
        return events

    def _tokens_left(self) -> int:
        return self._rules.max_tokens - self.meter.sampled

    def _meets_a_rule(self, count: int) -> bool:
        return self.meter.sampled + count > min(self._budget_end, self._section_end)

    def _take(self, text: str, count: int) -> list[AnyEvent]:
        meter = self.meter
        if self._ending is not None:
            self._overshoot(text, count)
            return []
        if meter.sampled + count > self._section_end and text not in _CLOSERS:
            self._ending, self.wants_no_more = "length", True
            return []
        meter.sampled += count
        events = self._write(text)
        if meter.sampled >= self._budget_end:
            return events + self._spend_budget()
        return events

    def _overshoot(self, text: str, count: int) -> None:
        """Tokens that come after the completion's end. They were sampled, though not used."""
        if text:
            self._spare_tokens -= count
            self.wants_no_more = self.wants_no_more or self._spare_tokens < 0
        if self._ending == "again" or not self.wants_no_more:
            self.meter.sampled += count

    def _write(self, text: str) -> list[AnyEvent]:
        self._texts.append(text)
        events = self._review(self._parser.feed(text))
        if self._parser.done and self._ending is None:
            self._ending = "stop"
        return events

    def _spend_budget(self) -> list[AnyEvent]:
        if self.meter.sampled < self._budget_end or self._ending is not None:
            return []
        self._budget_end, self._ending = UNLIMITED, "again"
        # The word after the tag shows any draft to be reasoning: the model did not stop there.
        events = self._parser.feed(THINK_END + ".")
        end = next((at for at, each in enumerate(events) if isinstance(each, ReasoningEnd)), None)
        self._texts.append(THINK_END)
        is_steered = self._steers_answer
        events = self._review(events if end is None else events[: end + 1])
        return events if is_steered else events + self._go_on_from(self._turn_so_far(), "")

    def _review(self, events: list[AnyEvent]) -> list[AnyEvent]:
        """The events up to any that changes the turn's course, and then those of the change."""
        if self.retries.is_pending:
            events = self.retries.skip_repeats(events)
        for at, event in enumerate(events):
            if isinstance(event, ToolCallStart):
                self.retries.last_call = event
            elif isinstance(event, ReasoningEnd):
                self.meter.end_reasoning()
                self._budget_end = UNLIMITED
                self._section_end = self.meter.sampled + self._rules.answer_limit
                if self._steers_answer:
                    return events[: at + 1] + self._open_answer(event.offset)
            elif isinstance(event, Fault):
                self.faults.append(event.kind)
                if self.retries.is_deserved(event, events[at:]) and self._can_go_on():
                    return events[: at + 1] + self._retry(event)
                if self._steers_answer and event.kind is FaultKind.UNCLOSED_REASONING:
                    return events[:at] + self._review([ReasoningEnd(event.offset)])
        return events

    def _open_answer(self, offset: int) -> list[AnyEvent]:
        self._steers_answer, self._grammar = False, self._answer_grammar
        reasoning = self._turn_so_far()[:offset].removesuffix(THINK_END)
        opener = mend_surrogates("".join([segment.text for segment in self._plan.opener]))
        return self._go_on_from(reasoning + THINK_END, opener)

    def _can_go_on(self) -> bool:
        return self._ending != "length" and self._tokens_left() > 0

    def _retry(self, fault: Fault) -> list[AnyEvent]:
        opener = self.retries.begin(fault)
        self._spare_tokens = _TOKENS_AFTER_LAST_CALL
        self._grammar = self._enforced(calls_grammar(self._plan, opener))
        aborted: list[AnyEvent] = []
        if fault.index is not None:
            aborted.append(ToolCallAbort(self.retries.last_call.index))
        return aborted + self._go_on_from(self._turn_so_far()[: fault.offset], "\n" + opener)

    def _go_on_from(self, kept: str, added: str) -> list[AnyEvent]:
        """Make the turn `kept + added`, either of which may reach back into the prefill."""
        self._ending = "again"
        self._settled, self._texts = kept[len(self._prefill) :], []
        self._parser = self._plan.parser()
        if self._settled:
            # The client has had these events. Blank reasoning holds no draft to give again.
            reasoning, end, rest = self._settled.partition(THINK_END)
            is_blanked = self._plan.is_reasoning and bool(end)
            self._parser.feed(" " * len(reasoning) + end + rest if is_blanked else self._settled)
        return self._write(added[max(0, len(self._prefill) - len(kept)) :])

    def _turn_so_far(self) -> str:
        return self._prefill + self._settled + "".join(self._texts)

    def _enforced(self, grammar: Grammar | None) -> Grammar | None:
        return grammar if grammar is not None and grammar.kind in self._rules.grammars else None


def _can_cut_a_marker(stop: str) -> bool:
    """An engine cuts its text right after a stop, and no model can go on from half a token."""
    return any(start.endswith(stop) or stop.endswith(start) for start in _MARKER_STARTS)
