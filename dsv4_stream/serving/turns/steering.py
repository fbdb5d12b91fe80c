"""Deciding where a completion ends, and what the next one starts from.

The next prompt is the first one, plus the text so far, plus a few tokens that the model did not
choose. The client sees one turn.

    When                                     the answer begins (again) with
    the thinking budget is spent             `</think>`
    the reasoning falls into a loop          `</think>`
    the model stops in its reasoning         `</think>`
    reasoning ends, and a call is forced     the opener
    reasoning ends, and there is a grammar   nothing, under that grammar
    a call is lost, or breaks its schema     the text, the calls before it, and its opener
    a forced call does not come              the text and the opener
    the answer breaks its format             nothing, if the client has seen none of it

For each completion the caller calls `begin`, feeds until it `has_ended`, and calls `finish`.
"""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any, Final, Literal, NamedTuple, final

from dsv4_stream.errors import ReplyError
from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    EndReason,
    Fault,
    FaultKind,
    Finish,
    ReasoningEnd,
    ToolCallAbort,
    ToolCallEnd,
)
from dsv4_stream.format.dialects import DSML, EOS, THINK_END
from dsv4_stream.format.segments import Segment
from dsv4_stream.loops import LoopWatch
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns import retries
from dsv4_stream.serving.turns.checks import Checks
from dsv4_stream.serving.turns.grammar import Grammar, build_grammar, grammar_kind, invoke_opener
from dsv4_stream.serving.turns.meter import UNLIMITED, Meter
from dsv4_stream.serving.turns.reader import TurnReader

# A stop at the end of EOS would hide that the model ended the turn.
_MARKER_STARTS: Final = [
    *[each[:end] for each in (THINK_END, DSML, EOS) for end in range(1, len(each))],
    EOS,
]
_LONGEST_CHARACTERS: Final = 8  # tokens past a budget, for the model to end a character
# A user may ask for repetition in an argument, but the model may also have left a draft open.
_MOST_LOOPS_SPARED: Final = 5


class TurnRules(NamedTuple):
    """The first five are the public `TurnOptions`."""

    thinking_budget: int | None = None
    retries: int = 1
    default_max_tokens: int = 65_536
    grammars: Collection[str] = ("schema", "tags")
    end_loops: bool = True
    # These two end the turn, and take the place of the request's limit. Closers are free.
    reasoning_limit: int = UNLIMITED
    answer_limit: int = UNLIMITED
    can_go_on: bool = True  # a recording cannot


@final
class Steering:
    def __init__(self, plan: Plan, tokenizer: PromptTokenizer | None, rules: TurnRules) -> None:
        request = plan.request
        vocabulary = None if tokenizer is None else tokenizer.vocabulary
        self.plan = plan
        self.tokenizer = tokenizer
        self.reader = TurnReader(plan, tokenizer)
        self.meter = Meter(tokenizer, request.sampling.get("cache_salt"), plan.is_reasoning)
        self.checks = Checks(plan)
        self.tries = 0  # after the first
        self.most_tries = rules.retries if rules.can_go_on else 0
        self.is_over = False
        self.writers: list[Any] = []  # whose usage is kept current
        # Of this completion. After "again" comes another.
        self.ending: Literal["stop", "length", "unknown", "again"] | None = None
        self.grammar: Grammar | None = None
        self.stop: list[str] = []  # an offer: an engine that stops itself reports cached tokens
        self.fed = 0
        self.overran = False

        self._rules = rules
        self._completions = self._loops_spared = 0
        self._texts = [] if vocabulary is None else vocabulary.table.texts
        self._think_end_id = -1 if vocabulary is None else vocabulary.think_end_id
        self._eos_id = -1 if vocabulary is None else vocabulary.eos_id
        self._has_stops = bool(request.stop)
        self._may_have_grammar = grammar_kind(plan, None, is_free=False) is not None
        self._held: list[AnyEvent] = []  # what the client may not see yet
        self._holds_answer = request.response_format is not None and not request.stream
        self._may_close_reasoning = rules.can_go_on
        self._may_steer_answer = plan.is_reasoning
        self._is_at_answer = not plan.is_reasoning  # only there can a grammar start
        self._retried: str | None = None  # the opener of the call that is tried again

        # Where `meter.sampled` meets a rule.
        asked, budget = request.max_tokens, request.thinking_budget
        is_of_all = asked is not None and rules.answer_limit == UNLIMITED
        self._max_tokens = (asked or 0) if is_of_all else rules.default_max_tokens
        self._section_end = rules.reasoning_limit if plan.is_reasoning else rules.answer_limit
        budget = rules.thinking_budget if budget is None else budget
        has_budget = plan.is_reasoning and rules.can_go_on
        self._budget_end = budget if has_budget and budget is not None else UNLIMITED
        self._watch = LoopWatch() if has_budget and rules.end_loops else None
        if self._budget_end <= 0:
            self._held = self._spend_budget()

    def room(self) -> int:
        """How many more tokens meet no limit."""
        return min(self._max_tokens, min(self._budget_end, self._section_end)) - self.meter.sampled

    def tokens_left(self) -> int:
        return self._max_tokens - self.meter.sampled

    def has_ended(self) -> bool:
        # A method, since mypyc keeps `ending` narrowed across a call that changes it.
        return self.ending is not None

    def begin(self) -> None:
        self.ending = None if self.tokens_left() > 0 else "length"
        self.fed, self.overran, self.grammar = 0, False, None
        self._completions += 1
        if self._is_at_answer and self._has_grammar():
            self.grammar = build_grammar(self.plan, self._retried, self._is_free())
        self._is_at_answer = False
        if self.grammar is not None and self.plan.request.response_format is not None:
            self.reader.parser.expect_json()
        self.stop = []
        if self._completions == 1 and (self.grammar is None or self.grammar.kind == "schema"):
            stops = [stop for stop in self.plan.request.stop if not _can_cut_a_marker(stop)]
            self.stop = [THINK_END] if self._steers_answer() else stops

    def correct_prompt(self, tokens: int, cached: int) -> None:
        if self._completions == 1:  # the prompt of a later one is not the client's
            self.meter.prompt_tokens = tokens or self.meter.prompt_tokens
            self.meter.cached_tokens = cached

    def feed_ids(self, given: list[Any]) -> list[AnyEvent]:
        """Several ids go to the parser at once, unless the completion may end among them."""
        if self.tokenizer is None:
            raise ValueError("feed_ids needs a turn made with a tokenizer")
        may_end = len(given) > 1 and (self._has_stops or len(given) > self.room())
        for each in given:
            if not isinstance(each, int):
                return self.feed_ids(list(map(operator.index, given)))
            may_end = may_end or self._is_closer(each)
        if len(given) == 1 or not may_end:
            return self._release(self._take_ids(given, may_end))
        events: list[AnyEvent] = []
        for each in given:
            events += self._take_ids([each], self._is_closer(each))
        return self._release(events)

    def feed_text(self, text: str, count: int) -> list[AnyEvent]:
        left = min(self._budget_end, self._section_end) - self.meter.sampled
        if count <= 1 or not text or (count <= left and THINK_END not in text):
            return self._release(self._take_text(text, count))
        events: list[AnyEvent] = []
        for token in self.meter.split(text, count):
            events += self._take_text(token, 1)
        return self._release(events)

    def finish(self, reason: EndReason | None, at_stop_string: bool) -> list[AnyEvent]:
        """The events end in `Finish`, unless another completion is wanted. Raises `ReplyError`."""
        try:
            self._finish(reason, at_stop_string)
        finally:
            for writer in self.writers:
                writer.usage = self.meter.usage()
        return self._release([])

    def _finish(self, reason: EndReason | None, at_stop_string: bool) -> None:
        if not self.has_ended():
            if self.reader.transcript.ends_in(EOS):  # as text, it could be a quote until now
                self.ending = "stop"
            elif at_stop_string and self.stop:  # the parser let it pass: it was not in the content
                self.ending = "again"
            else:
                self.ending = reason or ("unknown" if self.tokens_left() > 0 else "length")
        if self.ending == "stop":
            self._held += self._review(self.reader.finish("stop"))
        if self.ending == "stop":  # still, so the reasoning needed no closing
            self._judge()
        if self.ending == "again" and self.tokens_left() <= 0:
            self.ending = "length"
        if self.ending == "length" or self.ending == "unknown":
            self._may_steer_answer = self._may_close_reasoning = False
            last = self.reader.finish("length" if self.ending == "length" else None)
            self._held += self._review(last)
            self._judge_cut()
        self.is_over = self.ending != "again"

    def _is_closer(self, token_id: int) -> bool:
        return token_id == self._think_end_id or token_id == self._eos_id

    def _take_ids(self, ids: list[int], may_close: bool) -> list[AnyEvent]:
        if not self._admits(len(ids), len(ids) > 0, may_close):
            return []
        events = self.reader.read_ids(ids)
        if self._watch is not None:
            for each in ids:
                self._look_for_loop(self._texts[each] or self._spelling(each), events)
        events = self._follow(events, len(ids))
        if may_close and not self.reader.parser.in_reasoning:  # a draft delays `ReasoningEnd`
            self.meter.end_reasoning()
        # A count of text is not exact enough for this.
        if self.tokens_left() <= 0 and not self.has_ended():
            self.ending = "length"
        return events

    def _take_text(self, text: str, count: int) -> list[AnyEvent]:
        if not self._admits(count, len(text) > 0, len(text) == 0 or text in (THINK_END, EOS)):
            return []
        events = self.reader.read_text(text)
        self._look_for_loop(text, events)
        return self._follow(events, count)

    def _admits(self, count: int, is_more: bool, is_closer: bool) -> bool:
        """Whether these tokens are used."""
        meter = self.meter
        self.fed += count
        if self.has_ended():
            self.overran = self.overran or is_more
            if self.ending == "again" or not self.overran:  # they are paid for all the same
                meter.sampled += min(count, max(self.tokens_left(), 0)) if is_more else count
            return False
        if meter.sampled + count > self._section_end and not is_closer:
            self.ending, self.overran = "length", True
            return False
        return True

    def _follow(self, events: list[AnyEvent], count: int) -> list[AnyEvent]:
        self.meter.sampled += count
        events = self._review(events)
        if self.has_ended():
            return events
        if self.reader.parser.done:
            self.ending = "stop"
        elif self.meter.sampled >= self._budget_end:
            events += self._spend_budget()
        return events

    def _spelling(self, token_id: int) -> str:
        """Of a control token, or of part of a character: any text that tells tokens apart."""
        assert self.tokenizer is not None
        return self.tokenizer.vocabulary.table.bytes_of(token_id).decode("latin-1")

    def _look_for_loop(self, text: str, events: list[AnyEvent]) -> None:
        """It watches tokens and not events, since the parser holds a loop of tags back."""
        if self._watch is None or not self._watch.feed(text):
            return
        parser = self.reader.parser
        if parser.in_drafted_value() and self._loops_spared < _MOST_LOOPS_SPARED:
            self._watch, self._loops_spared = LoopWatch(), self._loops_spared + 1
        elif parser.in_reasoning:
            events.append(Fault(FaultKind.REASONING_LOOP, parser.offset(), ""))
            self._watch, self._budget_end = None, self.meter.sampled

    def _spend_budget(self) -> list[AnyEvent]:
        parser = self.reader.parser
        if parser.in_character() and self.meter.sampled < self._budget_end + _LONGEST_CHARACTERS:
            return []
        self._budget_end = UNLIMITED
        if not parser.in_reasoning:
            return []
        self.ending = "again"
        return self._review(self.reader.end_reasoning())

    def _review(self, events: list[AnyEvent]) -> list[AnyEvent]:
        """The events, up to any at which the answer begins again."""
        for at, event in enumerate(events):
            self.reader.note(event)
            if isinstance(event, ReasoningEnd):
                self._end_reasoning()
                if self._steers_answer():
                    self._begin_answer([], self.plan.opener, None)
                    return events[: at + 1]
            elif isinstance(event, Fault) and event.kind is FaultKind.CALL_IN_REASONING:
                self._may_steer_answer = False  # the turn is over, and its calls are judged
            elif isinstance(event, Fault) and self._must_close_reasoning(event):
                self._may_close_reasoning = False
                self.reader.note(ReasoningEnd(event.offset))
                self._end_reasoning()
                self._begin_answer([], self.plan.opener, None)
                return [*events[: at + 1], ReasoningEnd(event.offset + len(THINK_END))]
        return events

    def _must_close_reasoning(self, fault: Fault) -> bool:
        return self._may_close_reasoning and fault.kind is FaultKind.UNCLOSED_REASONING

    def _end_reasoning(self) -> None:
        self.meter.end_reasoning()
        self._budget_end, self._watch = UNLIMITED, None
        self._section_end = self.meter.sampled + self._rules.answer_limit

    def _begin_answer(
        self, kept: list[Segment], opener: list[Segment], retried: str | None
    ) -> None:
        self.reader.begin_answer(kept, opener)
        self.ending, self._retried = "again", retried
        self._is_at_answer, self._may_steer_answer = True, False

    def _release(self, events: list[AnyEvent]) -> list[AnyEvent]:
        """Hold what may yet be tried again: a turn's last events, and an unstreamed format."""
        is_unjudged = (self.has_ended() and self.reader.parser.done) or (
            self._holds_answer and bool(self.reader.content)
        )
        if is_unjudged and not self.is_over:
            self._held += events
            return []
        if self._held:
            events, self._held = self._held + events, []
        return events

    def _judge(self) -> None:
        """The model has ended the turn. Let its last events stand, try again, or raise."""
        has_try, finish = self.tries < self.most_tries, self._held[-1]
        is_lost = isinstance(finish, Finish) and finish.lost_call
        calls = [event for event in self._held if isinstance(event, ToolCallEnd)]
        problems = [self.checks.of_call(call) for call in calls]
        if calls and not any(problems) and self.tokens_left() <= 0:
            return  # a try could only take them away
        if has_try and retries.may_rewrite_calls(self.plan):
            unfit = [at for at, problem in enumerate(problems) if problem]
            if unfit:
                return self._retry_call(calls, unfit[0], calls[unfit[0]].name)
            if is_lost or (self.plan.opener and not calls):  # or it backed out of a forced call
                name = retries.name_of_lost_call(self._held, self.reader.names)
                if draft := retries.shown_draft(self._held):
                    self._take_back(draft)
                return self._retry_call(calls, len(calls), self.plan.named or name)
        if is_lost and not (calls or self.plan.opener):
            self.is_over = True
            raise ReplyError("the model's tool call was too damaged to repair", "lost_call")
        if not calls and (problem := self._problem_of_answer()):
            if has_try and self._take_back("".join(self.reader.content)):
                self._try_again([], self.plan.opener, None)
                return
            problems.append(problem)
        if any(problems):
            self.is_over = True
            raise ReplyError(next(filter(None, problems)))

    def _judge_cut(self) -> None:
        """A turn that the model did not end is no error: if it fails a check, it was cut short."""
        calls = [event for event in self._held if isinstance(event, ToolCallEnd)]
        unfit = [call for call in calls if self.checks.of_call(call)]
        if unfit or (not calls and self._problem_of_answer()):
            for call in unfit:
                self._held[self._held.index(call)] = ToolCallAbort(call.index)
            self._held[-1] = Finish("length")

    def _problem_of_answer(self) -> str | None:
        """Of one with no call. Its format is not checked if a limit or a stop string cut it."""
        if self.plan.opener:
            return "the reply lacks the call that tool_choice demands"
        finish, prefill = self._held[-1], self.plan.request.prefill
        if not isinstance(finish, Finish) or finish.reason != "stop" or finish.stop is not None:
            return None
        text = "".join([prefill.content if prefill else "", *self.reader.content])
        return self.checks.of_answer(text)

    def _take_back(self, text: str) -> bool:
        """Cut the content where `text` begins, unless the client has seen some of that."""
        unseen = [event.text for event in self._held if isinstance(event, ContentDelta)]
        start = "".join(unseen).rfind(text)
        if start < 0:
            return False
        kept = ["".join(unseen)[:start]] if start else []
        content = self.reader.content
        content[len(content) - len(unseen) :] = kept
        self._held = [each for each in self._held if not isinstance(each, ContentDelta)]
        self._held += [ContentDelta(each) for each in kept]
        return True

    def _retry_call(self, calls: list[ToolCallEnd], kept: int, name: str) -> None:
        """The calls that are kept come again from the new parser, so all are aborted here."""
        plan = self.plan
        known = name if any(tool.shown.name == name for tool in plan.tools) else None
        self._held += [ToolCallAbort(call.index) for call in calls]
        answer = retries.write_again(plan, "".join(self.reader.content), calls[:kept])
        self._try_again(answer, retries.write_opener(plan, known), invoke_opener(plan, known))

    def _try_again(self, kept: list[Segment], opener: list[Segment], retried: str | None) -> None:
        self.tries += 1
        self._held = [each for each in self._held if not isinstance(each, (ToolCallEnd, Finish))]
        self._begin_answer(kept, opener, retried)

    def _is_free(self) -> bool:
        return self.tries == 0 < self.most_tries

    def _has_grammar(self) -> bool:
        if not self._may_have_grammar:
            return False
        return grammar_kind(self.plan, self._retried, self._is_free()) in self._rules.grammars

    def _steers_answer(self) -> bool:
        return self._may_steer_answer and (bool(self.plan.opener) or self._has_grammar())


def _can_cut_a_marker(stop: str) -> bool:
    """An engine cuts its text right after a stop, and no model can go on from half a token."""
    return any(start.endswith(stop) or stop.endswith(start) for start in _MARKER_STARTS)
