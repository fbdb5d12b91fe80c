"""All that the machine knows of a turn, and the ways in which it speaks."""

from __future__ import annotations

from typing import Any, Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import ContentDelta, ReasoningDelta
from dsv4_stream.parsing.ledger import Ledger, TextLedger
from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.prose import Prose
from dsv4_stream.parsing.rules import ParserRules
from dsv4_stream.parsing.spans import Span
from dsv4_stream.parsing.states import State

_EOS: Final = State.EOS  # before Python 3.12, a member of an enum is slow to find
_INVENTED_TURN: Final = State.INVENTED_TURN


@final
@mypyc_attr(serializable=True)
class StartedCall:
    """A call whose start has been announced. Only the end of the turn says whether it stands."""

    def __init__(self, index: int, name: str, start: int) -> None:
        self.index = index
        self.name = name
        self.start = start  # of its opener's `<`
        self.end = start
        self.arguments: dict[str, str] = {}  # each value as JSON text
        self.values: list[tuple[int, int]] = []  # where each is; kept only for spans
        # The parameter that is open, if any.
        self.key = ""
        self.is_string = False
        self.value_start = 0
        self.may_hide_parameter = False  # see `values.swallows_parameter`
        self.value_end = 0  # as far as it was sent, once the machine has stopped following it

    def copy(self) -> StartedCall:
        twin: StartedCall = StartedCall(self.index, self.name, self.start)
        twin.arguments.update(self.arguments)
        twin.values.extend(self.values)
        twin.may_hide_parameter = self.may_hide_parameter
        twin.key, twin.is_string = self.key, self.is_string
        twin.value_start, twin.value_end = self.value_start, self.value_end
        return twin


@final
@mypyc_attr(serializable=True)
class Draft:
    """Just enough of the held text to tell when plain prose has resumed."""

    def __init__(self, prose: Prose, began_as_block: bool) -> None:
        self.prose = prose  # as if all of it had been shown
        self.began_as_block = began_as_block
        self.has_marker = began_as_block
        self.names_tool = False
        self.tags = 0
        self.is_at_line_start = False  # nothing but tags is before the last one on its line
        self.open_values = 0
        self.last_tag = ""
        self.since_tag = ""  # its first characters

    def copy(self) -> Draft:
        twin = Draft(self.prose.copy(), self.began_as_block)
        twin.open_values, twin.last_tag = self.open_values, self.last_tag
        twin.since_tag, twin.tags = self.since_tag, self.tags
        twin.is_at_line_start = self.is_at_line_start
        twin.has_marker, twin.names_tool = self.has_marker, self.names_tool
        return twin

    def may_be_call(self) -> bool:
        """If not, no value in it is waited for."""
        return self.has_marker or self.names_tool


NO_CALL: Final = StartedCall(-1, "", 0)


@final
@mypyc_attr(serializable=True)
class TurnState:
    def __init__(self, rules: ParserRules, lexer: Lexer, prose: Prose) -> None:
        self.rules = rules
        self.lexer = lexer
        self.prose = prose
        self.state = State.PREFIX
        self.events: list[Any] = []  # and spans of text, if it `records_spans`
        self.is_strict = False
        self.streams_json = False
        self.records_spans = False
        self.prefill_length = 0

        # The text since a block or a draft began, and apart from it that of the open value.
        self.held = TextLedger()
        self.held_from = -1
        self.value = TextLedger()
        self.draft: Draft | None = None

        self.call = NO_CALL  # the latest
        self.closed_calls = Ledger()
        self.is_well_formed = True  # if it still is at the end, there is nothing to recover
        self.has_calls = False  # that may run
        self.was_cut = False
        self.lost_call = False

    def copy(self) -> TurnState:
        twin = TurnState(self.rules, self.lexer.copy(), self.prose.copy())
        twin.state, twin.prefill_length = self.state, self.prefill_length
        twin.events.extend(self.events)
        twin.is_strict, twin.streams_json = self.is_strict, self.streams_json
        twin.records_spans, twin.is_well_formed = self.records_spans, self.is_well_formed
        twin.has_calls, twin.was_cut, twin.lost_call = self.has_calls, self.was_cut, self.lost_call
        if self.held_from >= 0:
            twin.held, twin.held_from, twin.value = (
                self.held.copy(),
                self.held_from,
                self.value.copy(),
            )
            twin.draft = None if self.draft is None else self.draft.copy()
            is_open = self.state is State.INVOKE or self.state is State.PARAMETER
            twin.call = self.call.copy() if is_open else self.call
            twin.closed_calls = self.closed_calls.copy()
        return twin

    def section(self) -> State:
        return State.THINKING if self.prose.is_reasoning else State.CONTENT

    def is_over(self) -> bool:
        return self.state is _EOS or self.state is _INVENTED_TURN

    def is_reasoning(self) -> bool:
        return self.prose.is_reasoning and not (self.state is State.AFTER_DRAFT or self.is_over())

    def live_calls(self) -> list[StartedCall]:
        calls: list[StartedCall] = self.closed_calls.items()
        is_open = self.call.index >= len(calls)
        return [*calls, self.call] if is_open else calls

    def hold(self, source: str) -> None:
        """Keep back the lexeme just read."""
        if self.held_from < 0:
            self.held_from = self.lexer.offset() - len(source)
        self.held.add(source)

    def pass_on(self, text: str) -> State:
        """Show the plain text just read."""
        self.prose.see(text)
        self.show(self.lexer.offset() - len(text), text)
        return self.section()

    def show(self, offset: int, text: str) -> None:
        """Hand on text of the current section, but for what the prompt held."""
        if offset < self.prefill_length:
            offset, text = self.prefill_length, text[self.prefill_length - offset :]
        if not text:
            return
        is_reasoning = self.prose.is_reasoning
        if self.records_spans:
            end = offset + len(text)
            self.events.append(Span("reasoning" if is_reasoning else "content", offset, end, None))
        self.events.append(ReasoningDelta(text) if is_reasoning else ContentDelta(text))
