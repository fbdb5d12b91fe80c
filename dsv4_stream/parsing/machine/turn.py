"""All that the actions may see or change."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.parsing.arguments.calls import Call
from dsv4_stream.parsing.arguments.schemas import Toolbox
from dsv4_stream.parsing.lexing.tags import Tag
from dsv4_stream.parsing.machine.lines import Line
from dsv4_stream.parsing.machine.parts import (
    Blocks,
    Draft,
    JsonBody,
    Prose,
    Scouted,
    Survey,
    Value,
    Wreck,
)
from dsv4_stream.parsing.machine.tape import Tape
from dsv4_stream.parsing.output import Output
from dsv4_stream.parsing.states import State

IN_A_CALL: Final = frozenset(
    [State.INVOKE, State.PARAMETER, State.AFTER_CLOSER, State.AFTER_INVOKE, State.JSON_BODY]
)
_NO_SURVEY: Final = Survey(-1)


@final
@mypyc_attr(serializable=True)
class Options:
    """What stays the same throughout a turn."""

    def __init__(
        self,
        dialect: Dialect,
        tools: Toolbox | None,
        strict: bool,
        max_depth: int,
        max_calls: int | None,
        streams_json: bool,
    ) -> None:
        # How the dialect spells its tags.
        self.wrapper = dialect.wrapper
        self.invoke = dialect.invoke
        self.parameter = dialect.parameter
        self.has_namespaces = dialect.namespaces
        self.tools = tools
        self.strict = strict
        self.max_depth = max_depth
        self.max_calls = max_calls
        self.streams_json = streams_json


@final
@mypyc_attr(serializable=True)
class Turn:
    # Each is set on entering the states that use it.
    call: Call
    value: Value
    body: JsonBody
    wreck: Wreck

    def __init__(self, options: Options, tape: Tape, output: Output, prose: Prose) -> None:
        self.options = options
        self.tools = options.tools
        self.strict = options.strict
        self.prefill_length = 0
        self.state = State.PREFIX
        self.tape = tape
        self.output = output
        self.prose = prose
        self.blocks = Blocks()
        self.scouted = Scouted()
        self.survey = _NO_SURVEY
        self.draft: Draft | None = None

    def copy(self) -> Turn:
        twin = Turn(self.options, self.tape.copy(), self.output.copy(), self.prose.copy())
        twin.prefill_length, twin.state, twin.survey = self.prefill_length, self.state, self.survey
        twin.blocks, twin.scouted = self.blocks.copy(), self.scouted.copy()
        twin.draft = None if self.draft is None else self.draft.copy()
        state = self.state
        if state is State.WRECK:
            twin.wreck, state = self.wreck, self.wreck.place
        if state in IN_A_CALL:
            twin.call = self.call.copy(twin.output)
        if state is State.PARAMETER or state is State.AFTER_CLOSER:
            twin.value = self.value.copy()
        elif state is State.JSON_BODY or state is State.FOREIGN_CALL:
            twin.body = self.body.copy()
        return twin

    def is_over(self) -> bool:
        return self.state is State.EOS or self.state is State.INVENTED_TURN

    def is_reasoning(self) -> bool:
        has_ended = self.state is State.AFTER_DRAFT or self.is_over()
        return self.prose.section is State.THINKING and not has_ended

    def heeds(self, tag: Tag) -> bool:
        """Whether a tag counts in prose. A look-alike needs a tool list to check it against."""
        return self.tools is not None or tag.is_real()

    def may_call(self, name: str) -> bool:
        return self.tools is None or self.tools.find(name) is not None

    def suspects(self, lexeme: str | Tag) -> bool:
        """Begin a wreck at the lexeme being read, unless that was tried or cannot help."""
        if isinstance(lexeme, Tag):
            offset = lexeme.offset
        elif self.draft is None:
            offset = self.tape.end - len(lexeme.lstrip())
        else:
            return False  # text is what refutes a draft
        if self.strict or offset < self.scouted.for_wreck or self.tape.follows_words():
            return False
        self.scouted.for_wreck = offset + 1
        self.wreck = Wreck(self.state, self.tape.after_last_tag(), offset, lexeme)
        self.tape.reread()
        return True

    def line_of(self, tag: Tag) -> Line:
        """Move on to the line that a tag in prose stands on. Doing so twice changes nothing."""
        line = self.prose.line
        line.see(tag.lead)
        return line

    def drafts_in_reasoning(self) -> bool:
        return self.draft is not None and self.prose.section is State.THINKING

    def fault(self, kind: FaultKind, tag: Tag) -> None:
        self.output.fault(kind, tag.offset, tag.text)

    def drop(self, kind: FaultKind, tag: Tag) -> None:
        self.output.drop(kind, tag.start, tag.source())
