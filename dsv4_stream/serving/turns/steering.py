"""Deciding where a completion ends, and what the next one starts from.

The next prompt is the first one, plus the text so far, plus a few tokens that the model did not
choose. The client sees one turn.

    When                                     the answer begins (again) with
    the thinking budget is spent             `</think>`
    the model stops in its reasoning         `</think>`
    reasoning ends, and a call is forced     the opener
    reasoning ends, and there is a grammar   nothing, under that grammar
    a call is lost, or breaks its schema     the text, the calls before it, and its opener
    a last draft is too damaged to run       the text before it, and the opener
    a forced call does not come              the text and the opener
    the answer breaks its format             nothing, if the client has seen none of it

For each completion the caller calls `begin`, then `feed` until there is an `ending`, then `finish`.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Final, Literal, NamedTuple, final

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
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns import retries
from dsv4_stream.serving.turns.checks import Checks, ReplyError
from dsv4_stream.serving.turns.chunks import Chunk
from dsv4_stream.serving.turns.grammar import Grammar, build_grammar, grammar_kind, invoke_opener
from dsv4_stream.serving.turns.logprobs import LogprobSorter
from dsv4_stream.serving.turns.meter import UNLIMITED, Meter
from dsv4_stream.serving.turns.reader import Reader

# A stop at the end of EOS would hide that the model ended the turn.
_MARKER_STARTS: Final = [
    *[each[:end] for each in (THINK_END, DSML, EOS) for end in range(1, len(each))],
    EOS,
]


class Rules(NamedTuple):
    """The first four are the public `TurnOptions`."""

    thinking_budget: int | None = None
    retries: int = 1
    default_max_tokens: int = 65_536
    grammars: Collection[str] = ("schema", "tags")
    # These two end the turn, and take the place of the request's limit. Closers are free.
    reasoning_limit: int = UNLIMITED
    answer_limit: int = UNLIMITED
    can_go_on: bool = True  # a recording cannot


@final
class Steering:
    def __init__(self, plan: Plan, tokenizer: PromptTokenizer | None, rules: Rules) -> None:
        request = plan.request
        vocabulary = None if tokenizer is None else tokenizer.vocabulary
        self.reader = Reader(plan, tokenizer)
        self.meter = Meter(tokenizer, request.sampling.get("cache_salt"), plan.is_reasoning)
        self.logprobs = None if request.logprobs is None else LogprobSorter(vocabulary)
        self.tries = 0  # after the first
        self.most_tries = rules.retries if rules.can_go_on else 0
        self.is_over = False
        # Of this completion. After "again" comes another.
        self.ending: Literal["stop", "length", "unknown", "again"] | None = None
        self.grammar: Grammar | None = None
        self.stop: list[str] = []  # an offer: an engine that stops itself reports cached tokens
        self.wants_no_more = False  # not even its usage

        self._plan = plan
        self._rules = rules
        self._checks = Checks(plan)
        self._takes_ids = vocabulary is not None
        self._has_ids = False
        self._closers: list[int | str] = ["", THINK_END, EOS]
        if vocabulary is not None:
            self._closers += [vocabulary.think_end_id, vocabulary.eos_id]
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
        if self._budget_end <= 0:
            self._held = self._spend_budget()

    @property
    def wanted_grammar(self) -> Grammar | None:
        """That of the next answer, whether or not the engine can enforce it."""
        where = (self._plan, self._retried, self._is_free())
        return build_grammar(*where) if grammar_kind(*where) else None

    def tokens_left(self) -> int:
        return self._max_tokens - self.meter.sampled

    def has_ended(self) -> bool:
        # A method, since mypyc keeps `ending` narrowed across a call that changes it.
        return self.ending is not None

    def begin(self) -> None:
        self.ending = None if self.tokens_left() > 0 else "length"
        self.wants_no_more = self._has_ids = False
        self.meter.begin_completion()
        if self.logprobs is not None:
            self.logprobs.restart(len(self.reader.transcript.text()))
        self.grammar = self.wanted_grammar if self._is_at_answer and self._has_grammar() else None
        self._is_at_answer = False
        if self.grammar is not None and self._plan.request.response_format is not None:
            self.reader.parser.expect_json()
        self.stop = []
        if self.meter.completions == 1 and (self.grammar is None or self.grammar.kind == "schema"):
            stops = [stop for stop in self._plan.request.stop if not _can_cut_a_marker(stop)]
            self.stop = [THINK_END] if self._steers_answer() else stops

    def feed(self, chunks: list[Chunk]) -> list[AnyEvent]:
        events: list[AnyEvent] = []
        for chunk in chunks:
            text, ids, count = chunk.text, chunk.token_ids, self.meter.count(chunk)
            if self.logprobs is not None:
                self.logprobs.add(chunk)
            if ids and self._takes_ids:
                self._has_ids = True
                for token_id in ids:
                    events += self._take(token_id, 1)
            elif self._has_ids:
                events += self._take("", count)  # any text is that of earlier ids, come late
            elif count > 1 and text and (THINK_END in text or self._meets_a_rule(count)):
                for token in self.meter.split(chunk, count):
                    events += self._take(token, 1)
            else:
                events += self._take(text, count)
            if chunk.ending is not None and not self.has_ended():
                # A stop string that the parser let pass was in reasoning or in an argument.
                is_own = chunk.ending == "matched" and bool(self.stop)
                is_cut = chunk.ending == "length"
                self.ending = "again" if is_own else "length" if is_cut else "stop"
        return self._release(events)

    def finish(self, reason: EndReason | None) -> list[AnyEvent]:
        """The events end in `Finish`, unless another completion is wanted. Raises `ReplyError`."""
        if not self.has_ended():
            if self.reader.transcript.ends_in_eos():  # as text, it could be a quote until now
                reason = "stop"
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
        return self._release([])

    def _meets_a_rule(self, count: int) -> bool:
        return self.meter.sampled + count > min(self._budget_end, self._section_end)

    def _take(self, token: int | str, count: int) -> list[AnyEvent]:
        meter = self.meter
        if self.has_ended():  # it was sampled past the end, and is not used
            self.wants_no_more = self.wants_no_more or token != ""
            if self.ending == "again" or not self.wants_no_more:
                meter.sampled += count
            return []
        if meter.sampled + count > self._section_end and token not in self._closers:
            self.ending, self.wants_no_more = "length", True
            return []
        meter.sampled += count
        events = self._review(self.reader.read(token))
        if self.has_ended():
            return events
        if self.reader.parser.done:
            self.ending = "stop"
        elif isinstance(token, int) and self.tokens_left() <= 0:
            self.ending = "length"  # a count of text is not exact enough for this
        elif meter.sampled >= self._budget_end:
            events += self._spend_budget()
        return events

    def _spend_budget(self) -> list[AnyEvent]:
        self._budget_end = UNLIMITED
        if not self.reader.parser.in_reasoning:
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
                    self._begin_answer(self._plan.opener, None)
                    return events[: at + 1]
            elif isinstance(event, Fault) and event.kind is FaultKind.CALL_IN_REASONING:
                self._may_steer_answer = False  # the turn is over, and its calls are judged
            elif isinstance(event, Fault) and self._must_close_reasoning(event):
                self._may_close_reasoning = False
                self.reader.note(ReasoningEnd(event.offset))
                self._end_reasoning()
                self._begin_answer(self._plan.opener, None)
                return [*events[: at + 1], ReasoningEnd(event.offset + len(THINK_END))]
        return events

    def _must_close_reasoning(self, fault: Fault) -> bool:
        return self._may_close_reasoning and fault.kind is FaultKind.UNCLOSED_REASONING

    def _end_reasoning(self) -> None:
        self.meter.end_reasoning()
        self._budget_end = UNLIMITED
        self._section_end = self.meter.sampled + self._rules.answer_limit

    def _begin_answer(self, segments: list[Segment], retried: str | None) -> None:
        self.reader.begin_answer(segments)
        self.ending, self._retried = "again", retried
        self._is_at_answer, self._may_steer_answer = True, False

    def _release(self, events: list[AnyEvent]) -> list[AnyEvent]:
        """Hold what may yet be tried again: a turn's last events, and an unstreamed format."""
        is_unjudged = self.reader.parser.done or (self._holds_answer and bool(self.reader.content))
        if is_unjudged and not self.is_over:
            self._held += events
            return []
        if self._held:
            events, self._held = self._held + events, []
        if self.logprobs is not None:
            self.logprobs.sort(events)
        return events

    def _judge(self) -> None:
        """The model has ended the turn. Let its last events stand, try again, or raise."""
        has_try = self.tries < self.most_tries
        calls = [event for event in self._held if isinstance(event, ToolCallEnd)]
        problems = [self._checks.of_call(call) for call in calls]
        if has_try and retries.may_rewrite_calls(self._plan):
            # For each call that needs a try: how many stand before it, and its name.
            flawed = [(at, calls[at].name) for at, problem in enumerate(problems) if problem]
            if lost := retries.first_lost_call(self._held, self.reader.names):
                offset, name = lost
                flawed.insert(0, (self.reader.calls_before(offset), name))
            if self._plan.opener and not calls:  # the model has backed out of a forced call
                flawed.append((0, self._plan.named or ""))
            draft = retries.damaged_draft(self._plan, self._held)
            if draft and not calls and self._take_back(draft):
                flawed.append((0, ""))
            if flawed:
                self._retry_call(calls, *min(flawed, key=lambda each: each[0]))
                return
        if not calls and (problem := self._problem_of_answer()):
            if has_try and self._take_back("".join(self.reader.content)):
                self._try_again(self._plan.opener, None)
                return
            problems.append(problem)
        if any(problems):
            self.is_over = True
            raise ReplyError(next(filter(None, problems)))

    def _judge_cut(self) -> None:
        """A turn that the model did not end is no error: if it fails a check, it was cut short."""
        calls = [event for event in self._held if isinstance(event, ToolCallEnd)]
        unfit = [call for call in calls if self._checks.of_call(call)]
        if unfit or (not calls and self._problem_of_answer()):
            for call in unfit:
                self._held[self._held.index(call)] = ToolCallAbort(call.index)
            self._held[-1] = Finish("length")

    def _problem_of_answer(self) -> str | None:
        """Of one with no call. Its format is not checked if a limit or a stop string cut it."""
        if self._plan.opener:
            return "the reply lacks the call that tool_choice demands"
        finish, prefill = self._held[-1], self._plan.request.prefill
        if not isinstance(finish, Finish) or finish.reason != "stop" or finish.stop is not None:
            return None
        text = "".join([prefill.content if prefill else "", *self.reader.content])
        return self._checks.of_answer(text)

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
        plan = self._plan
        known = name if any(tool.shown.name == name for tool in plan.tools) else None
        self._held += [ToolCallAbort(call.index) for call in calls]
        answer = retries.write_again(plan, "".join(self.reader.content), calls[:kept], known)
        self._try_again(answer, invoke_opener(plan, known))

    def _try_again(self, answer: list[Segment], retried: str | None) -> None:
        self.tries += 1
        self._held = [each for each in self._held if not isinstance(each, (ToolCallEnd, Finish))]
        self._begin_answer(answer, retried)

    def _is_free(self) -> bool:
        return self.tries == 0 < self.most_tries

    def _has_grammar(self) -> bool:
        return grammar_kind(self._plan, self._retried, self._is_free()) in self._rules.grammars

    def _steers_answer(self) -> bool:
        return self._may_steer_answer and (bool(self._plan.opener) or self._has_grammar())


def _can_cut_a_marker(stop: str) -> bool:
    """An engine cuts its text right after a stop, and no model can go on from half a token."""
    return any(start.endswith(stop) or stop.endswith(start) for start in _MARKER_STARTS)
