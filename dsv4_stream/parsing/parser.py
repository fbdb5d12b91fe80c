"""`StreamParser`: the lexer and the machine behind one small interface."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, Final, Literal, SupportsIndex, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.dialects import EOS, THINK_END, find_dialect
from dsv4_stream.errors import FormatError
from dsv4_stream.events import (
    ContentDelta,
    Event,
    Fault,
    Finish,
    FinishReason,
    ParameterDelta,
    ReasoningDelta,
    ReasoningEnd,
)
from dsv4_stream.parsing.arguments.schemas import Toolbox
from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.limits import Limits
from dsv4_stream.parsing.machine import table
from dsv4_stream.parsing.machine.turn import Turn
from dsv4_stream.parsing.open_turn import find_open_turn
from dsv4_stream.parsing.states import State
from dsv4_stream.parsing.stops import StopFilter
from dsv4_stream.parsing.tokens import TokenTable
from dsv4_stream.segments import Segment
from dsv4_stream.vocabulary import Vocabulary

_DEFAULT_LIMITS: Final = Limits()

# Where plain text goes. For the last three the machine would only wrap it in a delta.
_CAREFULLY: Final = 0  # through every check: the turn is over, or has a limit
_TO_MACHINE: Final = 1
_TO_REASONING: Final = 2
_TO_CONTENT: Final = 3
_TO_VALUE: Final = 4
_FLOWS: Final = dict.fromkeys(State, _TO_MACHINE) | {
    State.THINKING: _TO_REASONING,
    State.CONTENT: _TO_CONTENT,
    State.PARAMETER: _TO_VALUE,
    State.EOS: _CAREFULLY,
}


@final
@mypyc_attr(serializable=True)
class StreamParser:
    """Turns one assistant turn, fed in any pieces, into events.

    `thinking_mode` is `"thinking"` if the prompt ends in `<think>`, else `"chat"`.
    `tools` is the request's tool list, which lets more faults be repaired. With
    `strict`, the first fault raises `FormatError` instead. `stop` strings end the
    turn when the content spells one. `vocabulary` is needed for `feed_ids`.
    Calls beyond `max_calls` are dropped.
    """

    def __init__(
        self,
        thinking_mode: str,
        *,
        dialect: str = "v4",
        tools: Sequence[object] | None = None,
        strict: bool = False,
        stop: str | Iterable[str] | None = (),
        vocabulary: Vocabulary | None = None,
        limits: Limits = _DEFAULT_LIMITS,
        max_calls: int | None = None,
    ) -> None:
        if thinking_mode not in ("thinking", "chat"):
            raise ValueError(f'thinking_mode must be "thinking" or "chat", not {thinking_mode!r}')
        section = State.THINKING if thinking_mode == "thinking" else State.CONTENT
        found = find_dialect(dialect)
        toolbox = None if tools is None or strict else Toolbox(tools, found.namespaces)
        stops = ([stop] if isinstance(stop, str) else list(stop)) if stop else None
        self._turn = Turn(section, found, toolbox, strict, limits.depth)
        self._turn.max_calls = max_calls
        self._lexer = Lexer(self._turn.tape.lexemes, limits.tag, strict)
        self._stop_filter = StopFilter(stops) if stops else None
        self._tokens = None if vocabulary is None else TokenTable(vocabulary)
        self._turn_limit = limits.turn
        self._flow = _CAREFULLY
        self._is_calm = False  # text flows, nothing is held, and the line is under way
        self._undecoded = b""
        self._ids_fed = 0
        self._reasoning_ids = -1  # known once `</think>` has come
        self._was_cut = False
        self._is_finished = False

    @staticmethod
    def after(prompt: str | Iterable[Segment], **options: Any) -> StreamParser:
        """A parser that goes on where `prompt` leaves off. Options are the constructor's.

        Prefilled text is not emitted. Prefilled calls are, by the first `feed`.
        """
        thinking_mode, prefill = find_open_turn(prompt)
        parser = StreamParser(thinking_mode, **options)
        parser._read_prefill(prefill)
        return parser

    @property
    def state(self) -> State:
        return self._turn.state

    @property
    def reasoning_tokens(self) -> int:
        """How many of the ids fed were reasoning, `</think>` included."""
        if self._reasoning_ids >= 0:
            return self._reasoning_ids
        return self._ids_fed if self._is_reasoning() else 0

    @property
    def answer_tokens(self) -> int:
        """How many of the ids fed came after the reasoning, calls and EOS included."""
        return self._ids_fed - self.reasoning_tokens

    def feed(self, text: str) -> list[Event]:
        """The events that `text` settles."""
        flow, lexer = self._flow, self._lexer
        if (
            self._is_calm
            and text
            and "<" not in text
            and "`" not in text
            and "｜" not in text
            and text.isprintable()
        ):
            lexer.offset += len(text)  # nearly every token: the lexer would only hand it back
            lexer.last_text = text
        elif flow == _CAREFULLY:
            return self._feed_through_machine(text)
        else:
            text = lexer.feed(text)
            if lexer.has_listed:
                return self._run(text)
            if not text:
                self._is_calm = False
                return []
            if flow == _TO_MACHINE:
                return self._run(text)
            if flow == _TO_VALUE:
                self._is_calm = not lexer.held
            else:
                line = self._turn.prose.line
                line.see(text)
                self._is_calm = not lexer.held and line.is_under_way()
        if flow == _TO_REASONING:
            return [ReasoningDelta(text)]
        if flow == _TO_CONTENT:
            return [ContentDelta(text)]
        turn = self._turn
        turn.tape.lexemes.append(text)
        turn.tape.cursor += 1
        return [ParameterDelta(turn.call.index, text)]

    def feed_bytes(self, data: bytes | bytearray | memoryview) -> list[Event]:
        """Like `feed`, for UTF-8 split anywhere. Invalid bytes become U+FFFD."""
        return self.feed(self._decode(data))

    def feed_ids(self, ids: Iterable[SupportsIndex]) -> list[Event]:
        """Like `feed`, for token ids. Only control ids are think tags or EOS."""
        tokens = self._tokens
        if tokens is None:
            raise ValueError("feed_ids needs a parser made with vocabulary=Vocabulary...")
        if isinstance(ids, list) and len(ids) == 1 and not self._undecoded:
            text = tokens.ordinary_text(ids[0])
            if text is not None:
                return self._feed_token(text, False)
        # All are looked up first, so that an unknown id leaves the parser as it was.
        found = [tokens.look_up(token_id) for token_id in ids]
        events = self.feed("")
        for token, is_control in found:
            events += self._feed_token(self._decode(token), is_control)
        return events

    def finish(self, reason: Literal["stop", "length"] | None = "stop") -> list[Event]:
        """The remaining events, ending in `Finish`.

        `reason` is `"stop"` if the model ended the turn, `"length"` for any cut,
        and `None` if that is unknown.
        """
        if reason not in ("stop", "length", None):
            raise ValueError(f'reason must be "stop", "length" or None, not {reason!r}')
        events = self.feed(self._decode(b"", True))
        if not self._ignores_input():
            if reason == "stop" or (reason is None and self._lexer.looks_finished()):
                self._lexer.stop()
            else:
                self._cut()
            events += self._run("")
        self._close()
        events.append(
            Finish(self._finish_reason(), self._stop_filter.found if self._stop_filter else None)
        )
        return events

    def fork(self) -> StreamParser:
        """An independent parser in the same state."""
        return deepcopy(self)

    def __copy__(self) -> StreamParser:
        return self.fork()

    def _feed_through_machine(self, text: str) -> list[Event]:
        if self._is_finished:
            raise RuntimeError("this parser has finished; make a new one for the next turn")
        if self._ignores_input():
            return []
        lexer, limit = self._lexer, self._turn_limit
        if limit is None or lexer.offset + len(text) <= limit:
            return self._run(lexer.feed(text))
        events = self._run(lexer.feed(text[: max(0, limit - lexer.offset)]))
        self._cut()
        return events + self._run("")

    def _cut(self) -> None:
        self._was_cut = self._was_cut or self._turn.state not in (State.EOS, State.INVENTED_TURN)
        self._lexer.cut()

    def _run(self, text: str) -> list[Event]:
        """Run the machine over what the lexer has listed, and then over `text`."""
        turn = self._turn
        self._lexer.has_listed = False
        try:
            table.run(turn, text)
        except FormatError:
            # Split otherwise, the text would have ended at a stop string before the fault.
            events = self._filter(turn.output.take())
            if not self._has_stopped():
                self._close()
                raise
        else:
            events = turn.output.take()
            if self._stop_filter is not None:
                events = self._filter(events)
        flow = _FLOWS[turn.state] if self._turn_limit is None else _CAREFULLY
        self._is_calm = False
        self._flow = flow if flow <= _TO_MACHINE else self._find_flow(flow)
        return events

    def _filter(self, events: list[Event]) -> list[Event]:
        turn = self._turn
        if self._stop_filter is not None:
            events = self._stop_filter.apply(events, turn.state is State.EOS)
            if self._stop_filter.found is not None:
                turn.state = State.EOS
        return events

    def _find_flow(self, flow: int) -> int:
        """`flow`, the usual one of this state, unless something needs the machine's eye."""
        turn = self._turn
        if turn.output.dropping is not None:
            return _TO_MACHINE
        if flow == _TO_VALUE:
            if not turn.value.streams or turn.value.held_from >= 0 or turn.draft is not None:
                return _TO_MACHINE
            self._is_calm = not self._lexer.held
            return flow
        is_watched = turn.strict or (flow == _TO_CONTENT and self._stop_filter is not None)
        if is_watched or turn.prose.is_empty or turn.tape.end < turn.prefill_length:
            return _TO_MACHINE
        self._is_calm = not self._lexer.held and turn.prose.line.is_under_way()
        return flow

    def _close(self) -> None:
        self._is_finished = True
        self._flow, self._is_calm = _CAREFULLY, False

    def _is_reasoning(self) -> bool:
        return self._turn.prose.section is State.THINKING

    def _ignores_input(self) -> bool:
        """In strict mode, text after EOS is an error. After a stop string it is not."""
        return self._turn.state is State.EOS and (not self._turn.strict or self._has_stopped())

    def _has_stopped(self) -> bool:
        return self._stop_filter is not None and self._stop_filter.found is not None

    def _finish_reason(self) -> FinishReason:
        if self._has_stopped():
            return "stop"
        if self._was_cut:
            return "length"
        return "tool_calls" if self._turn.blocks.calls_ended else "stop"

    def _decode(self, data: bytes | bytearray | memoryview, final: bool = False) -> str:
        pending = self._undecoded + data
        text, used = codecs.utf_8_decode(pending, "replace", final)
        self._undecoded = pending[used:]
        return text

    def _feed_token(self, text: str, is_control: bool) -> list[Event]:
        if self._turn.state is not State.EOS:
            self._ids_fed += 1
        if is_control and text.endswith(THINK_END) and self._reasoning_ids < 0:
            self._reasoning_ids = self.reasoning_tokens
        if is_control and text.endswith(EOS) and self._is_data_if_spelt():
            events = self.feed(text.removesuffix(EOS))
            self._lexer.stop()
            return events + self._run("")
        self._lexer.reads_control_tags = is_control
        events = self.feed(text)
        self._lexer.reads_control_tags = True
        return events

    def _is_data_if_spelt(self) -> bool:
        """Whether an EOS id has to end the input, since its text might not end the turn."""
        turn = self._turn
        return turn.state is State.PARAMETER if turn.strict else turn.state is not State.EOS

    def _read_prefill(self, prefill: list[Segment]) -> None:
        turn, lexer = self._turn, self._lexer
        turn.prefill_length = sum([len(segment.text) for segment in prefill])
        for segment in prefill:
            lexer.reads_control_tags = segment.is_control
            table.run(turn, lexer.feed(segment.text))
        lexer.reads_control_tags = True
        turn.output.end_run()
        events = turn.output.take()
        turn.output.events = [e for e in events if not isinstance(e, (Fault, ReasoningEnd))]
