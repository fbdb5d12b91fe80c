"""A request's turn on any engine: its completions, its writers and its record."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, ParamSpec, Protocol, TypedDict, TypeVar, cast

from typing_extensions import Self, Unpack

from dsv4_stream.errors import RequestError
from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import Dialect, DialectName, find_dialect
from dsv4_stream.format.records import Record
from dsv4_stream.prompt.ids import PromptTokenizer, RenderedPrompt
from dsv4_stream.serving.replies.usage import Usage
from dsv4_stream.serving.requests.bodies import RawBody
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.requests.request import Request
from dsv4_stream.serving.turns.completion import Completion
from dsv4_stream.serving.turns.grammar import GrammarKind
from dsv4_stream.serving.turns.meter import count_prompt
from dsv4_stream.serving.turns.steering import Steering, TurnRules

_Request = TypeVar("_Request", covariant=True)
_Options = ParamSpec("_Options")
_Writer = TypeVar("_Writer", covariant=True)


class _Writes(Protocol[_Options, _Writer]):
    """A request, so that a turn's `writer` has the types of that protocol's."""

    def writer(self, *args: _Options.args, **options: _Options.kwargs) -> _Writer: ...


class TurnOptions(TypedDict, total=False):
    """The keyword arguments of `request.turn`.

    Attributes:
        thinking_budget: The most tokens of reasoning, if the request sets no budget. Default: none.
        retries: Second tries at a lost call or a broken schema, in the whole turn. Default: 1.
        default_max_tokens: The limit if the request sets none. Default: 65,536.
        grammars: The kinds of `Grammar` that your engine enforces. Default: both. With `()`,
            a format costs no second completion.
        end_loops: End a loop in the reasoning as a spent budget is ended. Default: True.
    """

    thinking_budget: int | None
    retries: int
    default_max_tokens: int
    grammars: Collection[GrammarKind]
    end_loops: bool


class Answerable(Plan):
    """A checked request. A protocol's subclass adds `_read` and `writer`."""

    _read: Callable[[RawBody, Dialect], Request]

    @classmethod
    def parse(cls, body: RawBody, dialect: DialectName = "v4") -> Self:
        """Check a request, and write its prompt.

        Args:
            body: The request's body, as an object or as JSON.
            dialect: The model's generation.

        Raises:
            RequestError: If it is invalid, or asks for what cannot be done. Answer with a 400.
        """
        found = find_dialect(dialect)
        request = cls._read(body, found)
        # These take several completions, or the engine's own figures: the gateway has them.
        if request.choices > 1:
            raise RequestError("n", "only one choice is supported; send more requests")
        if request.logprobs is not None:
            raise RequestError(request.place("logprobs"), "log probabilities are not supported")
        return cls(request, found)

    def turn(self, tokenizer: PromptTokenizer | None, **options: Unpack[TurnOptions]) -> Turn[Self]:
        """Begin the reply: a `Turn`, with thinking budgets, forced calls and second tries.

        Args:
            tokenizer: The model's, or None if your engine takes and gives only text.
            **options: See `TurnOptions`.

        Raises:
            RequestError: If a schema that the reply must match is invalid.
        """
        return Turn(self, tokenizer, TurnRules(**options))


class Turn(Generic[_Request]):
    """One reply, sampled in one completion or in several. Make one with `request.turn`.

    Iterate over it for each `Completion` to sample, and finish each before you take the next.
    The events of all of them are those of one turn, for one `writer()`.

    Attributes:
        request: The request that it answers.
    """

    def __init__(self, plan: Plan, tokenizer: PromptTokenizer | None, rules: TurnRules) -> None:
        if min(rules.retries, rules.thinking_budget or 0, rules.default_max_tokens) < 0:
            raise ValueError("retries, thinking_budget and default_max_tokens cannot be negative")
        if plan.opener and plan.request.thinking and not plan.is_reasoning:
            plan = type(plan)(plan.request, plan.dialect, reasons_first=True)
        self.request = cast(_Request, plan)
        self.tokenizer = tokenizer
        self._steering = Steering(plan, tokenizer, rules)
        reader, meter = self._steering.reader, self._steering.meter
        if tokenizer is None:
            self._history_ids = []
            meter.prompt_tokens = count_prompt(plan.segments, None)
        else:
            self._history_ids = reader.transcript.encode(reader.history)
            prefill = reader.transcript.ids_of(reader.transcript.stretches())
            meter.prompt_tokens = len(self._history_ids) + len(prefill)

    def __iter__(self) -> Iterator[Completion]:
        while not self._steering.is_over:
            completion = Completion(self._steering, self._history_ids)
            yield completion
            if not completion.is_finished:
                raise RuntimeError("call finish() on a completion before you take the next")

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Turn cannot be pickled or copied; keep it in one process")

    @property
    def usage(self) -> Usage:
        """The counts so far: the request's prompt once, and every token that a try has sampled."""
        return self._steering.meter.usage()

    @property
    def retried(self) -> int:
        """How many second tries it has taken."""
        return self._steering.tries

    @property
    def checks_schemas(self) -> bool:
        """Whether `finish` waits for a check. If so, an event loop should call it in a thread."""
        return self._steering.checks.has_schemas

    def rollout(self) -> RenderedPrompt:
        """Give the prompt and the turn as it stands, for training. It works after an error too.

        Returns:
            The very ids that were fed, less any try that was thrown away. Only those are
            `sampled`: not the prompt, nor what the turn put in. The prompt's `message_indices`
            are -1, and the turn's are the number of the request's messages.

        Raises:
            ValueError: If the turn has no tokenizer.
        """
        if self.tokenizer is None:
            raise ValueError("a rollout needs a turn made with a tokenizer")
        transcript, index = (
            self._steering.reader.transcript,
            len(self._steering.plan.request.messages),
        )
        ids, sampled = list(self._history_ids), [False] * len(self._history_ids)
        for stretch in transcript.stretches():
            ids += transcript.ids_of([stretch])
            sampled += [stretch.is_sampled] * (len(ids) - len(sampled))
        indices = [-1] * len(self._history_ids) + [index] * (len(ids) - len(self._history_ids))
        return RenderedPrompt(ids, indices, sampled, index)

    def reports(self) -> list[tuple[list[FaultKind], Record]]:
        """Internal. The kinds of fault in each try that had any, and its text."""
        has_stopped = self._steering.ending == "stop"
        return self._steering.reader.reports("stop" if has_stopped else "length")

    def reasoning_of_calls(self) -> str | None:
        """Internal. The reasoning, if the turn has begun a call."""
        reader = self._steering.reader
        return "".join(reader.reasoning) if reader.names else None

    def writer(
        self: Turn[_Writes[_Options, _Writer]], *args: _Options.args, **options: _Options.kwargs
    ) -> _Writer:
        """Make the request's writer, with the same options. Its `usage` is filled in.

        With `whole_calls=False`, a streamed turn has no second tries: a call would come twice.
        """
        if options.get("whole_calls") is False and cast(Plan, self.request).stream:
            self._steering.most_tries = 0
        writer: Any = self.request.writer(*args, **options)
        writer.usage = self.usage
        self._steering.writers.append(writer)
        return cast(_Writer, writer)
