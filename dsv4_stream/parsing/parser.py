"""`StreamParser`: the ways in, and what a generation loop asks between two tokens."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal, SupportsIndex, final

from dsv4_stream._support.arrays import as_list
from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import AnyEvent
from dsv4_stream.format.dialects import EOS, THINKING_MODES, DialectName, ThinkingMode, find_dialect
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.vocabulary import Vocabulary
from dsv4_stream.parsing.arguments.schemas import Toolbox
from dsv4_stream.parsing.feeder import Feeder
from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.limits import Limits
from dsv4_stream.parsing.machine import signals
from dsv4_stream.parsing.machine.parts import Prose
from dsv4_stream.parsing.machine.tape import Tape
from dsv4_stream.parsing.machine.turn import Options, Turn
from dsv4_stream.parsing.open_turn import find_open_turn
from dsv4_stream.parsing.output import Output
from dsv4_stream.parsing.spans import Span, SpanRecorder
from dsv4_stream.parsing.states import State
from dsv4_stream.parsing.stops import StopFilter, Stops
from dsv4_stream.parsing.tokens import Tokens

_DEFAULT_LIMITS: Final = Limits()
_EOS: Final = State.EOS


@final
@mypyc_attr(serializable=True)
class StreamParser(Feeder):
    """Turns one assistant turn, fed in any pieces, into events.

    `thinking_mode` is `"thinking"` if the prompt ends in `<think>`, else `"chat"`.
    `tools` is the request's tool list, which lets more faults be repaired. With
    `strict`, the first fault raises `FormatError` instead. `stop` strings end the
    turn when the content spells one. `vocabulary` is needed for `feed_ids`, and
    `record_spans` for `spans`. Calls beyond `max_calls` are dropped. With
    `stream_json`, values that are not strings also come as deltas, for display.

    Between two tokens: `done` says to stop sampling, `in_reasoning` that the
    reasoning is still open, and `in_markup` that the next token is a call's syntax.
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
        record_spans: bool = False,
        stream_json: bool = False,
    ) -> None:
        if thinking_mode not in THINKING_MODES:
            raise ValueError(f'thinking_mode must be "thinking" or "chat", not {thinking_mode!r}')
        found = find_dialect(dialect)
        toolbox = None if tools is None or strict else Toolbox(tools, found.namespaces)
        options = Options(found, toolbox, strict, limits.depth, max_calls, stream_json)
        section = State.THINKING if thinking_mode == "thinking" else State.CONTENT
        turn = Turn(options, Tape(), Output(strict, record_spans), Prose(section))
        stops = ([stop] if isinstance(stop, str) else list(stop)) if stop else None
        stop_filter = StopFilter(Stops(stops)) if stops else None
        self._begin(turn, Lexer(turn.tape.lexemes, limits.tag, strict), stop_filter, limits.turn)
        self._recorder = SpanRecorder() if record_spans else None
        self._tokens = None if vocabulary is None else Tokens(vocabulary.table)
        self._undecoded = b""

    @staticmethod
    def after(
        prompt: str | Iterable[Segment] | Iterable[SupportsIndex], **options: Any
    ) -> StreamParser:
        """A parser that goes on where `prompt` leaves off: text, segments or token ids.

        Options are the constructor's; ids need `vocabulary`. Prefilled text is not
        emitted. Prefilled calls are, by the first `feed`.
        """
        thinking_mode, prefill, undecoded = find_open_turn(prompt, options.get("vocabulary"))
        parser: StreamParser = StreamParser(thinking_mode, **options)
        parser._read_prefill(prefill)
        parser._undecoded = undecoded
        return parser

    @property
    def state(self) -> State:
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
        return signals.in_markup(self._turn, self._lexer.held())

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
        """Like `feed`, for a list, tuple or array of ids. Only control ids are think tags or EOS.

        Whatever follows the end of the turn is ignored, padding too.
        """
        tokens = self._tokens
        if tokens is None:
            raise ValueError("feed_ids needs a parser made with vocabulary=Vocabulary...")
        listed: list[Any] = ids if isinstance(ids, list) else as_list(ids)
        if len(listed) == 1:
            return self._feed_id(tokens, listed[0])
        counts_each = self._stop_filter is not None or self._recorder is not None
        if self._is_calm and not (counts_each or self._undecoded):
            text = tokens.text_without_markup(listed)
            if text:
                self._ids_fed += len(listed)
                return self.feed(text)
        known = tokens.count_known(listed)
        if known < len(listed):
            trial = self.fork()  # so that an unknown id leaves this parser as it was
            trial.feed_ids(listed[:known])
            if not trial.done:
                tokens.bytes_of(listed[known])
        events = self.feed("")
        for index in range(known):
            events += self._feed_id(tokens, listed[index])
        return events

    def finish(self, reason: Literal["stop", "length"] | None = "stop") -> list[AnyEvent]:
        """The remaining events, ending in `Finish`.

        `reason` is `"stop"` if the model ended the turn, `"length"` for any cut,
        and `None` if that is unknown.
        """
        if reason not in ("stop", "length", None):
            raise ValueError(f'reason must be "stop", "length" or None, not {reason!r}')
        events = self.feed(self._decode(b"", True) if self._undecoded else "")
        events += self._end_input(reason)
        events.append(self._finish())
        return events

    def spans(self) -> list[Span]:
        """What each id fed belongs to. That of text which is still held back may yet change."""
        if self._recorder is None:
            raise ValueError("spans needs a parser made with record_spans=True")
        settled = self._lexer.offset - len(self._lexer.held())
        open_marks = signals.open_marks(self._turn, settled, self._lexer.offset)
        return self._recorder.spans(open_marks, self._found_stop() is not None)

    def fork(self) -> StreamParser:
        """An independent parser in the same state. Its cost does not grow with the turn."""
        twin: StreamParser = StreamParser.__new__(StreamParser)
        twin._turn = turn = self._turn.copy()
        twin._lexer = self._lexer.copy(turn.tape.lexemes)
        twin._stop_filter = None if self._stop_filter is None else self._stop_filter.copy()
        twin._recorder = None if self._recorder is None else self._recorder.copy()
        twin._limit, twin._flow, twin._is_calm = self._limit, self._flow, self._is_calm
        twin._was_cut, twin._is_finished = self._was_cut, self._is_finished
        twin._ids_fed, twin._reasoning_ids = self._ids_fed, self._reasoning_ids
        twin._tokens, twin._undecoded = self._tokens, self._undecoded
        return twin

    def __copy__(self) -> StreamParser:
        return self.fork()

    def __deepcopy__(self, memo: object) -> StreamParser:
        return self.fork()

    def _decode(self, data: bytes | bytearray | memoryview, final: bool = False) -> str:
        pending = self._undecoded + data
        text, used = codecs.utf_8_decode(pending, "replace", final)
        self._undecoded = pending[used:]
        return text

    def _feed_id(self, tokens: Tokens, token_id: object) -> list[AnyEvent]:
        turn, lexer = self._turn, self._lexer
        if turn.state is _EOS:
            return self.feed("")
        text = None if self._undecoded else tokens.ordinary_text(token_id)
        is_control = ends_input = False
        if text is None:
            if turn.is_over() and not tokens.count_known([token_id]):
                return []
            text, is_control = self._decode(tokens.bytes_of(token_id)), tokens.is_control(token_id)
            # Spelt out, EOS would be data in a value. A strict parser needs it spelt elsewhere.
            if is_control and (not turn.strict or turn.state is State.PARAMETER):
                text, ends_input = text.removesuffix(EOS), text.endswith(EOS)
        self._ids_fed += 1
        if self._recorder is not None:
            end = lexer.offset + len(text) + (1 if self._undecoded else 0)
            self._recorder.tokens.recent.append((lexer.offset, end))
        lexer.reads_control_tags = is_control
        events = self.feed(text)
        lexer.reads_control_tags = True
        return events + self._end_input("stop") if ends_input else events
