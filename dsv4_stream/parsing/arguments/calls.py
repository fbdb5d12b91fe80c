"""The arguments of one call: their types, repeats and unwrapping."""

from __future__ import annotations

import json
from typing import Final, final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.events import FaultKind, ParameterEnd, ParameterStart, ToolCallAbort, ToolCallStart
from dsv4_stream.format.json_text import quote, quote_value
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.arguments.schemas import Schema, Toolbox
from dsv4_stream.parsing.lexing import debris
from dsv4_stream.parsing.lexing.tags import Tag
from dsv4_stream.parsing.output import Output

_WRAPPING_NAMES: Final = ("arguments", "input")
_STRING: Final = frozenset(["string"])
_OPTIONAL_STRING: Final = frozenset(["string", "null"])


@final
@mypyc_attr(serializable=True)
class Call:
    """Sees names, the text of values and the schema; emits the parameter events."""

    def __init__(
        self,
        opener: Tag,
        start: int,
        index: int,
        output: Output,
        tools: Toolbox | None,
        max_depth: int,
    ) -> None:
        self.opener = opener
        self.start = start  # on the tape
        self.end = start  # on the tape, while its end waits for the next tag
        self.index = index  # negative if no start was announced
        self.arguments: dict[str, str] = {}  # each value as JSON text
        self.broken: FaultKind | None = None
        self.is_empty = True
        self.has_body = False
        self.faults_before = -1  # the turn's faults of markup; any other count means a repair
        self._output = output
        self._tools = tools
        self._max_depth = max_depth
        self._withheld = False  # the arguments so far have had no events
        self._respelt: dict[str, str] = {}  # values that were repeated, in a spelling to compare

    def copy(self, output: Output) -> Call:
        twin: Call = Call(self.opener, self.start, self.index, output, self._tools, self._max_depth)
        twin.end, twin.broken, twin.faults_before = self.end, self.broken, self.faults_before
        twin.is_empty, twin.has_body, twin._withheld = self.is_empty, self.has_body, self._withheld
        twin.arguments.update(self.arguments)
        twin._respelt.update(self._respelt)
        return twin

    def is_vouched(self) -> bool:
        """Whether the tool is declared and its required parameters are present."""
        schema = self._schema()
        return schema is not None and schema.is_satisfied_by(self.arguments)

    def count_as_repaired(self) -> None:
        self.faults_before = -1

    def vouch(self) -> None:
        """A call that needed a repair stands only if the tools declare all of it."""
        if not (self.is_vouched() and all(self.allows(name) for name in self.arguments)):
            kind = FaultKind.UNREADABLE_CALL if self.is_empty else FaultKind.UNVOUCHED_CALL
            self.mark_broken(kind, self.opener.offset, self.opener.text)

    def allows(self, name: str) -> bool:
        schema = self._schema()
        return schema is None or schema.allows(name)

    def awaits(self, name: str) -> bool:
        schema = self._schema()
        return schema is not None and schema.lists(name) and name not in self.arguments

    def requires(self, name: str) -> bool:
        schema = self._schema()
        return schema is not None and schema.requires(name)

    def listed_names(self) -> list[str]:
        schema = self._schema()
        return [] if schema is None else schema.names()

    def types(self, name: str) -> set[str]:
        schema = self._schema()
        return set() if schema is None else schema.types(name)

    def restart(self, index: int) -> None:
        """Abort what was announced. The arguments come again, whole, under `index`."""
        self._output.emit(ToolCallAbort(self.index))
        self._output.emit(ToolCallStart(index, self.opener.name))
        self.index = self._output.call_index = index
        self._withheld = True

    def mark_broken(self, kind: FaultKind, offset: int, text: str) -> None:
        self._output.forbid(kind, offset, text)
        self.is_empty = False
        if self.broken is None:
            self.broken = kind

    def begin_parameter(self, opener: Tag) -> ParameterStart | None:
        """Announce a parameter, unless it must wait."""
        name = opener.name
        is_first, self.is_empty = self.is_empty, False
        if self.broken is not None or name in self.arguments:
            return None
        if is_first and self._may_be_wrapping(name):
            self._withheld = True
            return None
        if self._withheld:
            self._announce_withheld()
        flag = self._flag(opener)
        is_string = flag == "true" or (not flag and self.types(name) == _STRING)
        start = ParameterStart(self.index, name, is_string)
        self._output.emit(start)
        return start

    def end_parameter(self, opener: Tag, text: str, nested: str) -> None:
        """`nested` is the value as JSON, if it was written as parameters."""
        if self._is_broken():
            return
        name = opener.name
        value = nested or (
            quote_value(text) if opener.string == "true" else self._convert(opener, text)
        )
        if self.broken is not None:
            return
        if name in self.arguments:
            self._repeat(name, value, opener.offset, opener.text + text)
            return
        self.arguments[name] = value
        if not self._withheld:
            self._output.emit(ParameterEnd(self.index, name, value))

    def take_body(self, offset: int, text: str) -> bool:
        """Take the arguments from a JSON body. Return whether it was an object."""
        members = literals.read_object(text, self._max_depth)
        if members is not None and self.broken is None:
            self._output.fault(FaultKind.JSON_BODY, offset, text)
        self._take(members, offset, text)
        return members is not None

    def take_arguments(self, offset: int, text: str) -> None:
        self._take(literals.read_object(text, self._max_depth), offset, text)

    def settle(self) -> None:
        """The invoke is over: unwrap and announce whatever had to wait."""
        if self._withheld and not self._is_broken():
            self._unwrap()
            if self.broken is None:
                self._announce_withheld()

    def _is_broken(self) -> bool:
        """For a first look. After one at the attribute, mypyc takes it that it cannot change."""
        return self.broken is not None

    def _schema(self) -> Schema | None:
        return None if self._tools is None else self._tools.find(self.opener.name)

    def _flag(self, opener: Tag) -> str:
        """The `string` attribute, if it can be trusted more than the schema."""
        flag = opener.string.lower() if self._tools is None else opener.string
        return flag if flag in ("true", "false") else ""

    def _take(self, members: list[tuple[str, str]] | None, offset: int, text: str) -> None:
        if members is None:
            self.mark_broken(FaultKind.JSON_BODY, offset, text)
        elif self.broken is None:
            self.is_empty = False
            if self._output.takes_marks:
                self._output.mark("value", offset, offset + len(text))
            self._withhold(members, offset)

    def _convert(self, opener: Tag, text: str) -> str:
        flag = self._flag(opener)
        if self._output.strict:
            return text
        if flag == "true" or (not flag and self._is_string(opener, text)):
            return quote(text)
        value = literals.read_json(text, self._max_depth)
        if value is not None and value == text:
            return text
        if flag:
            self._output.fault(FaultKind.BAD_JSON_VALUE, opener.end, text)
        if value is None and self.types(opener.name) not in (_STRING, _OPTIONAL_STRING):
            value = literals.read_python(text, self._max_depth)
        if value is None and not flag and text != text.strip():
            self._output.fault(FaultKind.BAD_JSON_VALUE, opener.end, text)
        return value or quote(text.strip())

    def _is_string(self, opener: Tag, text: str) -> bool:
        """Type a value whose `string` attribute is missing or damaged."""
        if not opener.string and debris.begins_with_rest_of_opener(text):
            self.mark_broken(FaultKind.RUNAWAY_NAME, opener.offset, opener.text)
        if not text and opener.string.lower() not in ("", "true", "false"):
            # The model may have put the value into the attribute.
            self.mark_broken(FaultKind.MISSING_STRING_ATTR, opener.offset, opener.text)
        types = self.types(opener.name)
        if types == _STRING or (types == _OPTIONAL_STRING and text.strip() != "null"):
            return True
        if not opener.string or self._tools is None or (types and "string" not in types):
            return False
        # The model did say which it meant, and both would fit.
        if literals.is_json(text, self._max_depth):
            self.mark_broken(FaultKind.MISSING_STRING_ATTR, opener.offset, opener.text)
        return True

    def _repeat(self, name: str, value: str, offset: int, source: str) -> None:
        self._output.forbid(FaultKind.DUPLICATE_PARAM, offset, source)
        if name not in self._respelt:
            self._respelt[name] = literals.respell(self.arguments[name])
        if self._respelt[name] == literals.respell(value):
            self._output.fault(FaultKind.DUPLICATE_PARAM, offset, source)
        else:
            self.mark_broken(FaultKind.DUPLICATE_PARAM, offset, source)

    def _withhold(self, members: list[tuple[str, str]], offset: int) -> None:
        self._withheld = True
        self.arguments, self._respelt = {}, {}
        for name, value in members:
            if name in self.arguments:
                self._repeat(name, value, offset, f"{quote(name)}: {value}")
            else:
                self.arguments[name] = value

    def _announce_withheld(self) -> None:
        self._withheld = False
        for name, value in self.arguments.items():
            self._output.emit(ParameterStart(self.index, name, False))
            self._output.emit(ParameterEnd(self.index, name, value))

    def _may_be_wrapping(self, name: str) -> bool:
        tool = self._schema() if name in _WRAPPING_NAMES else None
        return tool is not None and not tool.lists(name)

    def _unwrap(self) -> None:
        tool = self._schema()
        if tool is None or len(self.arguments) != 1:
            return
        name = next(iter(self.arguments))
        if not self._may_be_wrapping(name):
            return
        value = self.arguments[name]
        inner: str = json.loads(value) if value.lstrip().startswith('"') else value
        members = literals.read_object(inner, self._max_depth)
        if members is None or not literals.is_unicode(inner):
            return
        if all(tool.lists(key) for key, _ in members):
            offset = self.opener.end
            self._output.fault(FaultKind.WRAPPED_ARGUMENTS, offset, f"{quote(name)}: {value}")
            self._withhold(members, offset)
