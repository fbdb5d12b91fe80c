"""`StreamParser`: the ways in, and what a generation loop asks between two tokens."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Final, SupportsIndex, final

from dsv4_stream._support.arrays import as_list
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import AnyEvent, EndReason, Fault
from dsv4_stream.format.dialects import (
    EOS,
    THINK_END,
    THINKING_MODES,
    DialectName,
    ThinkingMode,
    find_dialect,
)
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.vocabulary import Vocabulary, checked
from dsv4_stream.parsing import masking
from dsv4_stream.parsing.arguments.schemas import Toolbox
from dsv4_stream.parsing.feeder import Feeder
from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.lexing.tags import SPELLINGS
from dsv4_stream.parsing.machine import signals
from dsv4_stream.parsing.machine.turn_state import TurnState
from dsv4_stream.parsing.open_turn import read_prefill
from dsv4_stream.parsing.options import Limits, ParserOptions
from dsv4_stream.parsing.prose import Line, Prose
from dsv4_stream.parsing.rules import ParserRules
from dsv4_stream.parsing.spans import Span, SpanRecorder
from dsv4_stream.parsing.states import State
from dsv4_stream.parsing.stops import StopFilter, Stops
from dsv4_stream.parsing.tokens import Tokens

if TYPE_CHECKING:
    from typing_extensions import Unpack

_DEFAULT_LIMITS: Final = Limits()
_EOS: Final = State.EOS


@final
@mypyc_attr(serializable=True)
class StreamParser(Feeder):
    """Turns one assistant turn, fed in any pieces, into events.

    A parser is for one thread at a time. Unless it is strict, no output of a model makes it raise.

    Args:
        thinking_mode: `"thinking"` if the prompt ends in `<think>`, else `"chat"`.
        dialect: The model's generation. The tags of another are read too, as a fault.
        tools: The request's tool list, in the shape of any protocol. Repairs are checked against
            it. With `[]` nothing is a call; `None` means that the tools are unknown.
        strict: Accept only what DeepSeek's reference accepts, and raise `FormatError` at the first
            fault. It ignores `tools`.
        stop: Strings that end the turn when the content spells one.
        vocabulary: The model's tokens, for `feed_ids`.
        limits: Bounds on a tag, on JSON nesting and on the turn.
        max_calls: Calls beyond this number are dropped.
        allowed_tools: The names that may be called. A call to any other is dropped.
        record_spans: Keep what `spans` and `span_of` need.
        stream_json: Give values that are not strings as deltas too, for display.

    Raises:
        ValueError: For an unknown mode or dialect, or an empty stop string.
        TypeError: If `tools` is no list.
    """

    def __init__(
        self,
        thinking_mode: ThinkingMode,
        *,
        dialect: DialectName = "v4",
        tools: Sequence[object] | None = None,
        strict: bool = False,
        stop: str | Iterable[str] | None = (),
        vocabulary: Vocabulary | None = None,
        limits: Limits = _DEFAULT_LIMITS,
        max_calls: int | None = None,
        allowed_tools: Iterable[str] | None = None,
        record_spans: bool = False,
        stream_json: bool = False,
    ) -> None:
        if thinking_mode not in THINKING_MODES:
            raise ValueError(f'thinking_mode must be "thinking" or "chat", not {thinking_mode!r}')
        spelling = SPELLINGS.get(dialect) or SPELLINGS[find_dialect(dialect).name]
        toolbox = None if tools is None or strict else Toolbox(tools, spelling.has_namespaces)
        allowed = None if allowed_tools is None else frozenset(_listed(allowed_tools))
        rules = ParserRules(spelling, toolbox, allowed, max_calls, limits.tag, limits.depth)
        prose = Prose(thinking_mode == "thinking", Line())
        turn = TurnState(rules, Lexer(spelling, rules.max_tag), prose)
        turn.is_strict, turn.streams_json, turn.records_spans = strict, stream_json, record_spans
        stops = _listed(stop) if stop else None
        self._begin(turn, StopFilter(Stops(stops)) if stops else None, limits.turn)
        self._recorder = SpanRecorder() if record_spans else None
        self._tokens = None if vocabulary is None else Tokens(checked(vocabulary).table)
        self._undecoded = b""

    @staticmethod
    def after(
        prompt: str | Iterable[Segment] | Iterable[SupportsIndex], **options: Unpack[ParserOptions]
    ) -> StreamParser:
        """Make a parser that goes on where a prompt leaves off, in the mode that it sets.

        Text that the prompt prefills is not emitted. Prefilled calls are, from the first `feed` on.

        Args:
            prompt: Text, segments or token ids.
            **options: Those of `StreamParser`.

        Raises:
            ValueError: If the prompt is ids, and there is no `vocabulary`.
        """
        return StreamParser.resumed(0, prompt, options)

    @staticmethod
    def resumed(offset: int, prompt: str | Iterable[Any], options: ParserOptions) -> StreamParser:
        """Internal. `after`, for an answer whose reasoning of `offset` characters is left out."""
        thinking_mode, prefill, undecoded = read_prefill(prompt, options.get("vocabulary"))
        parser: StreamParser = StreamParser(thinking_mode, **options)
        if offset:
            parser._lexer.received, parser._turn.state = offset, State.CONTENT
        parser._has_masked = masking.is_masked(prefill)
        parser._read_prefill(prefill)
        parser._undecoded = undecoded
        return parser

    @staticmethod
    def hosted(
        thinking_mode: ThinkingMode, only_calls: bool = False, **options: Unpack[ParserOptions]
    ) -> StreamParser:
        """Internal. Make a parser for text whose end a host decides.

        EOS is text, unless it comes last: then the model has stopped. With `only_calls`, the text
        is one field of a reply that the host has parsed. Nothing in it changes but DSML, and the
        host's "stop" completes no call that lacks its closer.
        """
        parser: StreamParser = StreamParser(thinking_mode, **options)
        turn = parser._turn
        turn.rules.is_hosted, turn.rules.only_calls = True, only_calls
        turn.lexer.is_hosted, turn.lexer.only_calls = True, only_calls
        if only_calls:
            turn.state = turn.section()
        return parser

    @property
    def state(self) -> State:
        """Where the parser is in the turn."""
        return self._turn.state

    @property
    def done(self) -> bool:
        """The turn is over: at EOS, a stop string, a limit, or an invented next turn."""
        return self._turn.is_over() or self._is_finished

    @property
    def in_reasoning(self) -> bool:
        """The reasoning is still open, whatever is held back."""
        return self._turn.is_reasoning() and not self._is_finished

    @property
    def in_markup(self) -> bool:
        """The next token continues a tag of a call, or stands between two."""
        return signals.in_markup(self._turn)

    @property
    def reasoning_tokens(self) -> int:
        """How many of the ids fed were reasoning, `</think>` included."""
        return self._ids_fed if self._turn.is_reasoning() else self._reasoning_ids

    @property
    def answer_tokens(self) -> int:
        """How many of the ids fed came after the reasoning, calls and EOS included."""
        return self._ids_fed - self.reasoning_tokens

    def feed_bytes(self, data: bytes | bytearray | memoryview) -> list[AnyEvent]:
        """Like `feed`, for UTF-8 split anywhere. Invalid bytes become U+FFFD."""
        return self.feed(self._decode(data))

    def feed_ids(self, ids: Iterable[SupportsIndex]) -> list[AnyEvent]:
        """Like `feed`, for a list, tuple or array of token ids.

        Only their own ids are think tags, EOS or the DSML marker. Spelt with ordinary tokens,
        these are text. Whatever follows the end of the turn is ignored, padding too.

        Raises:
            ValueError: If the parser has no `vocabulary`, or an id is not in it. Then none of
                `ids` has been read.
        """
        tokens = self._tokens
        if tokens is None:
            raise ValueError("feed_ids needs a parser made with vocabulary=Vocabulary...")
        listed: list[Any] = ids if isinstance(ids, list) else as_list(ids)
        if len(listed) == 1:
            return self._feed_id(tokens, listed[0])
        counts_each = self._stop_filter or self._recorder or self._limit is not None
        if not (counts_each or self._undecoded or self._turn.state is _EOS):
            text = tokens.joined_text(listed, self._lexer)
            if text:
                self._ids_fed += len(listed)
                return self.feed(text)
        known = tokens.count_known(listed)
        if known < len(listed):
            trial = self.fork()  # so that an unknown id leaves this parser as it was
            trial.feed_ids(listed[:known])
            if not trial.done:
                tokens.bytes_of(listed[known])
        events = self._feed_id(tokens, listed[0]) if known else self.feed("")
        for index in range(1, known):
            events += self._feed_id(tokens, listed[index])
        return events

    def end_reasoning(self) -> list[AnyEvent]:
        """End the reasoning for the model. Call this in place of feeding a `</think>` you force.

        A call that the model was drafting stays reasoning. Had you fed the tag, and the model then
        stopped, that call would have run.

        Returns:
            The rest of the reasoning, and `ReasoningEnd`.

        Raises:
            RuntimeError: If `in_reasoning` is false.
        """
        if not self.in_reasoning:
            raise RuntimeError("the reasoning is not open; ask in_reasoning first")
        events = self.feed(self._decode(b"", True))
        if self._tokens is not None:
            self._count_id(len(THINK_END))
            self._reasoning_ids = self._ids_fed
        return events + self._end_reasoning()

    def finish(self, reason: EndReason | None = None) -> list[AnyEvent]:
        """End the turn. After EOS or a stop string, `reason` is ignored.

        Args:
            reason: `"stop"` if the model ended the turn, and `"length"` if it was cut off, for
                whatever cause. With none, no open call is completed, and a turn that has one ends
                as `"length"`.

        Returns:
            The remaining events, ending in `Finish`.

        Raises:
            FormatError: In strict mode, if the turn is not whole.
            RuntimeError: If the parser has finished already.
        """
        if reason not in ("stop", "length", None):
            raise ValueError(f'reason must be "stop", "length" or None, not {reason!r}')
        rest = self._decode(b"", True) if self._undecoded else ""
        events = self._feed_machine(rest) if rest or self._is_finished else []
        if not self.ignores_input():
            events += self._run("", reason or "unknown")
        events.append(self._finish())
        return events

    def spans(self) -> list[Span]:
        """Say what each id fed belongs to. Until the turn ends, that of held text may change.

        Returns:
            Spans that cover the ids in order, with no gap.

        Raises:
            ValueError: Without `record_spans`.
        """
        return self._recording().spans(
            signals.open_spans(self._turn), self._found_stop() is not None
        )

    def span_of(self, fault: Fault) -> Span:
        """Find the ids that a fault concerns, so that a reward can fall on them.

        Returns:
            The ids of its text. For something missing, the one id that came in its place.

        Raises:
            ValueError: Without `record_spans`.
        """
        return self._recording().span_of(fault)

    def fork(self) -> StreamParser:
        """Make an independent parser in the same state. Its cost does not grow with the turn."""
        twin: StreamParser = StreamParser.__new__(StreamParser)
        stop_filter = None if self._stop_filter is None else self._stop_filter.copy()
        twin._begin(self._turn.copy(), stop_filter, self._limit)
        twin._recorder = None if self._recorder is None else self._recorder.copy()
        twin._shortcut, twin._has_masked = self._shortcut, self._has_masked
        twin._longest_tag, twin._is_finished = self._longest_tag, self._is_finished
        twin._ids_fed, twin._reasoning_ids = self._ids_fed, self._reasoning_ids
        twin._tokens, twin._undecoded = self._tokens, self._undecoded
        return twin

    def __copy__(self) -> StreamParser:
        return self.fork()

    def __deepcopy__(self, memo: object) -> StreamParser:
        return self.fork()

    def machine(self) -> tuple[TurnState, bytes, int | None]:
        """Internal, for the guard: the machine's state, half a character, and the turn's limit."""
        return self._turn, self._undecoded, self._limit

    def offset(self) -> int:
        """Internal. How many characters it has been fed."""
        return self._lexer.received

    def count_known(self, ids: list[Any]) -> int:
        """Internal. How many ids there are before the first that is not in its vocabulary."""
        return 0 if self._tokens is None else self._tokens.count_known(ids)

    def in_character(self) -> bool:
        """Internal. The last id was part of one."""
        return self._undecoded != b""

    def in_drafted_value(self) -> bool:
        """Internal. The next token continues an argument of a call that may only be a draft."""
        return self._turn.draft is not None and self._turn.draft.open_values > 0

    def _recording(self) -> SpanRecorder:
        if self._recorder is None:
            raise ValueError("spans need a parser made with record_spans=True")
        return self._recorder

    def _decode(self, data: bytes | bytearray | memoryview, final: bool = False) -> str:
        pending = self._undecoded + data
        text, used = codecs.utf_8_decode(pending, "replace", final)
        self._undecoded = pending[used:]
        return text

    def _count_id(self, length: int) -> None:
        self._ids_fed += 1
        if self._recorder is not None:
            start = self._lexer.received
            self._recorder.tokens.add((start, start + length + (1 if self._undecoded else 0)))

    def _feed_id(self, tokens: Tokens, token_id: object) -> list[AnyEvent]:
        turn = self._turn
        if turn.state is _EOS:
            return self.feed("")
        text = None if self._undecoded else tokens.plain_text(token_id, self._lexer)
        if text is not None:
            self._count_id(len(text))
            return self.feed(text)
        if turn.is_over() and not tokens.count_known([token_id]):
            return []
        text = self._decode(tokens.bytes_of(token_id))
        self._count_id(len(text))
        if not tokens.is_control(token_id):
            masked = masking.mask(text, self._lexer.text)
            self._has_masked = self._has_masked or masked != text
            return self._feed_machine(masked)
        return self._feed_eos(text) if text.endswith(EOS) else self.feed(text)

    def _feed_eos(self, text: str) -> list[AnyEvent]:
        """Its id ends the turn anywhere, though its spelling may be data."""
        if self._turn.is_strict and self._turn.state is not State.PARAMETER:
            return self.feed(text)
        events = self.feed(text.removesuffix(EOS))
        return events if self.ignores_input() else events + self._run("", "stop")


def _listed(strings: str | Iterable[str]) -> list[str]:
    return [strings] if isinstance(strings, str) else list(strings)
