"""A request's turn on any engine, with no I/O: the public face of `steering.py`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Generic, ParamSpec, Protocol, SupportsIndex, TypedDict, TypeVar, cast

from typing_extensions import Self, Unpack

from dsv4_stream._support.arrays import as_list
from dsv4_stream.errors import RequestError
from dsv4_stream.events import AnyEvent, EndReason
from dsv4_stream.format.dialects import Dialect, DialectName, find_dialect
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.replies.usage import Usage
from dsv4_stream.serving.requests.bodies import RawBody
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.requests.request import Request
from dsv4_stream.serving.turns.chunks import Chunk
from dsv4_stream.serving.turns.grammar import Grammar, GrammarKind
from dsv4_stream.serving.turns.meter import count_prompt
from dsv4_stream.serving.turns.steering import Rules, Steering

_ANY_SEED = -1  # as in vLLM and llama-server
_LEAST_TOP_P = 1e-6  # engines refuse 0; this too leaves only the likeliest token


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
    """

    thinking_budget: int | None
    retries: int
    default_max_tokens: int
    grammars: Collection[GrammarKind]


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
        return Turn(self, tokenizer, Rules(**options))


class Turn(Generic[_Request]):
    """One reply, sampled in one completion or in several. Make one with `request.turn`.

    Iterate over it for each `Completion` to sample, and finish each before you take the next.
    The events of all of them are those of one turn, for one `writer()`.

    Attributes:
        request: The request that it answers.
    """

    def __init__(self, plan: Plan, tokenizer: PromptTokenizer | None, rules: Rules) -> None:
        if min(rules.retries, rules.thinking_budget or 0, rules.default_max_tokens) < 0:
            raise ValueError("retries, thinking_budget and default_max_tokens cannot be negative")
        if plan.opener and plan.request.thinking and not plan.is_reasoning:
            plan = type(plan)(plan.request, plan.dialect, reasons_first=True)
        self.request = cast(_Request, plan)
        self.tokenizer = tokenizer
        self.steering = Steering(plan, tokenizer, rules)  # internal
        self._writers: list[Any] = []
        reader, meter = self.steering.reader, self.steering.meter
        if tokenizer is None:
            self.history_ids = []
            meter.prompt_tokens = count_prompt(plan.segments, None)
        else:
            self.history_ids = reader.transcript.encode(reader.history)  # internal
            prefill = reader.transcript.ids_of(reader.transcript.parts())
            meter.prompt_tokens = len(self.history_ids) + len(prefill)

    def __iter__(self) -> Iterator[Completion]:
        while not self.steering.is_over:
            completion = Completion(self)
            yield completion
            if not completion.is_finished:
                raise RuntimeError("call finish() on a completion before you take the next")

    @property
    def usage(self) -> Usage:
        """The counts so far: the request's prompt once, and every token fed, used or not."""
        return self.steering.meter.usage()

    def writer(
        self: Turn[_Writes[_Options, _Writer]], *args: _Options.args, **options: _Options.kwargs
    ) -> _Writer:
        """Make the request's writer, with the same options. Its `usage` is filled in.

        With `whole_calls=False`, a streamed turn has no second tries: a call would come twice.
        """
        if options.get("whole_calls") is False and cast(Plan, self.request).stream:
            self.steering.most_tries = 0
        writer = self.request.writer(*args, **options)
        self._writers.append(writer)
        self.update_writers()
        return writer

    def update_writers(self) -> None:
        """Internal."""
        for writer in self._writers:
            writer.usage = self.usage


class Completion:
    """One run of the engine: what to send it, and where to feed what it samples.

    Attributes:
        max_tokens: What is left of the turn's limit, and at least 1. Lower it to your context.
        sampling: The request's sampling options, with DeepSeek's `temperature` and `top_p` where
            it sets none. A `top_k` or `min_p` that is absent should be off.
        grammar: What the engine should enforce from this completion's first token on, or None.
        images: The URL for each image token of the prompt, in their order, for the engine to
            expand. Inline data is a `data:` URL. Only `v4.1` has any.
    """

    def __init__(self, turn: Turn[Any]) -> None:
        self._turn = turn
        self._steering = steering = turn.steering
        steering.begin()
        self._parts = list(steering.reader.transcript.parts())
        self.max_tokens: int = max(steering.tokens_left(), 1)
        self.sampling: dict[str, Any] = _sampling(turn.request, steering)
        self.grammar: Grammar | None = steering.grammar
        self.images: list[str] = list(turn.request.images)
        self.is_finished = False

    @property
    def ids(self) -> list[int]:
        """The whole prompt. Raises `ValueError` if the turn has no tokenizer."""
        if self._turn.tokenizer is None:
            raise ValueError("ids need a turn made with a tokenizer; without one, use segments")
        return self._turn.history_ids + self._steering.reader.transcript.ids_of(self._parts)

    @property
    def segments(self) -> list[Segment]:
        """The whole prompt, for an engine that takes text.

        If the turn has no tokenizer, their joined text is safe to send: each marker in users'
        text has a word joiner in it, which is taken out of the events again.
        """
        return [*self._steering.reader.history, *[part.segment for part in self._parts]]

    @property
    def done(self) -> bool:
        """Stop sampling, and call `finish`."""
        return self.is_finished or self._steering.has_ended()

    def feed_ids(self, ids: Iterable[SupportsIndex]) -> list[AnyEvent]:
        """Read sampled ids. Those that come once `done` is true are not used.

        Returns:
            The events that the client may see.

        Raises:
            ValueError: If the turn has no tokenizer, or that lacks an id.
            RuntimeError: After `finish`.
        """
        if self._turn.tokenizer is None:
            raise ValueError("feed_ids needs a turn made with a tokenizer")
        return self._feed(Chunk(token_ids=[int(each) for each in as_list(ids)]))

    def feed(self, text: str) -> list[AnyEvent]:
        """Like `feed_ids`, for text. With no tokenizer, each piece counts as one token."""
        return self._feed(Chunk(text))

    def finish(
        self, reason: EndReason | None = None, *, cached_tokens: int | None = None
    ) -> list[AnyEvent]:
        """End this completion.

        Args:
            reason: `"stop"` if the model ended it, or `"length"` if it was cut. None is needed
                once `done` is true or `max_tokens` were fed. Otherwise, with none, no open call
                is completed.
            cached_tokens: How much of the prompt the engine had cached, for the usage.

        Returns:
            The remaining events. Those of the turn's last completion end in `Finish`.

        Raises:
            ReplyError: If the reply breaks a schema or lacks a forced call, and no try is left.
            RuntimeError: If it has finished already.
        """
        if reason not in ("stop", "length", None):
            raise ValueError(f'reason must be "stop", "length" or None, not {reason!r}')
        events = self._feed(Chunk(cached_tokens=cached_tokens)) if cached_tokens else []
        self._check_open()
        self.is_finished = True
        events += self._steering.finish(reason)
        self._turn.update_writers()
        return events

    def _feed(self, chunk: Chunk) -> list[AnyEvent]:
        self._check_open()
        return self._steering.feed([chunk])

    def _check_open(self) -> None:
        if self.is_finished:
            raise RuntimeError("this completion has finished; take the turn's next one")


def _sampling(plan: Plan, steering: Steering) -> dict[str, Any]:
    """The defaults are DeepSeek's. Left unset, each engine would use values of its own."""
    is_agent = plan.tools and plan.request.thinking and plan.dialect.name != "v4.1"
    sampling = {"temperature": 1.0, "top_p": 0.95 if is_agent else 1.0, **plan.sampling}
    sampling["top_p"] = max(sampling["top_p"], _LEAST_TOP_P)
    if sampling.get("top_k", 1) <= 0:
        del sampling["top_k"]  # engines disagree on how to say "off"
    if (seed := sampling.pop("seed", _ANY_SEED)) != _ANY_SEED:
        sampling["seed"] = seed + steering.tries  # or a try could repeat the one before
    if "min_tokens" in sampling:
        sampling["min_tokens"] = max(sampling["min_tokens"] - steering.meter.sampled, 0)
    return sampling
