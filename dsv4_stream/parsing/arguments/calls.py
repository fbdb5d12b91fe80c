"""The arguments of one call: their types, repeats and unwrapping."""

from __future__ import annotations

import json
import re
from typing import Final, final

from dsv4_stream._mypyc import mypyc_attr
from dsv4_stream.events import FaultKind, ParameterEnd, ParameterStart
from dsv4_stream.json_text import quote
from dsv4_stream.parsing.arguments import literals
from dsv4_stream.parsing.arguments.schemas import Tool, Toolbox
from dsv4_stream.parsing.lexing.tags import Tag
from dsv4_stream.parsing.output import Output

_WRAPPING_NAMES: Final = ("arguments", "input")
_STRING: Final = frozenset(["string"])
_OPTIONAL_STRING: Final = frozenset(["string", "null"])
# A `>` in a name ends the tag early, and the rest of the opener then looks like the value.
_REST_OF_AN_OPENER: Final = re.compile(r'[^"\n]*" string="(?:true|false)">')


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
        self.index = index  # negative if no start was announced
        self.arguments: dict[str, str] = {}  # each value as JSON text
        self.broken: FaultKind | None = None
        self.is_empty = True
        self.has_body = False
        self.is_surplus = False  # beyond `max_calls`
        self._output = output
        self._tools = tools
        self._max_depth = max_depth
        self._withheld = False  # the arguments so far have had no events
        self._respelt: dict[str, str] = {}  # values that were repeated, in a spelling to compare

    def tool(self) -> Tool | None:
        return None if self._tools is None else self._tools.find(self.opener.name)

    def is_vouched(self) -> bool:
        """Whether the tool is declared and its required parameters are present."""
        tool = self.tool()
        return tool is not None and tool.is_satisfied_by(self.arguments)

    def awaits(self, name: str) -> bool:
        tool = self.tool()
        return tool is not None and tool.declares(name) and name not in self.arguments

    def mark_broken(self, kind: FaultKind, offset: int, text: str) -> None:
        self._output.forbid(kind, offset, text)
        self.is_empty = False
        if self.broken is None:
            self.broken = kind

    def begin_parameter(self, opener: Tag) -> bool:
        """Announce a parameter, unless it must wait. Return whether its value streams."""
        name = opener.name
        is_first, self.is_empty = self.is_empty, False
        if self.broken is not None or name in self.arguments:
            return False
        if is_first and self._may_be_wrapping(name):
            self._withheld = True
            return False
        if self._withheld:
            self._announce_withheld()
        streams = opener.string == "true" or (not opener.string and self._types(name) == _STRING)
        self._output.emit(ParameterStart(self.index, name, streams))
        return streams

    def end_parameter(self, opener: Tag, text: str) -> None:
        if not opener.string and _REST_OF_AN_OPENER.match(text):
            self.mark_broken(FaultKind.RUNAWAY_NAME, opener.offset, opener.text)
        if self.broken is not None:
            return
        name = opener.name
        value = quote(text) if opener.string == "true" else self._convert(opener, text)
        if name in self.arguments:
            self._repeat(name, value, opener.offset, opener.text + text)
            return
        self.arguments[name] = value
        if not self._withheld:
            self._output.emit(ParameterEnd(self.index, name, value))

    def take_body(self, offset: int, text: str) -> bool:
        """Take the arguments from a JSON object. Return whether it was one."""
        members = literals.read_object(text, self._max_depth)
        if members is None:
            self.mark_broken(FaultKind.JSON_BODY, offset, text)
        elif self.broken is None:
            self._output.fault(FaultKind.JSON_BODY, offset, text)
            self._withhold(members, offset)
        return members is not None

    def settle(self) -> None:
        """The invoke is over: unwrap and announce whatever had to wait."""
        if self._withheld and self.broken is None:
            self._unwrap()
            if self.broken is None:
                self._announce_withheld()

    def _types(self, name: str) -> set[str]:
        tool = self.tool()
        return set() if tool is None else tool.types(name)

    def _convert(self, opener: Tag, text: str) -> str:
        if self._output.strict:
            return text
        if not opener.string:
            types = self._types(opener.name)
            if types == _STRING or (types == _OPTIONAL_STRING and text.strip() != "null"):
                return quote(text)
        value = literals.read_json(text, self._max_depth)
        if value is not None and value == text:
            return text
        if opener.string:
            self._output.fault(FaultKind.BAD_JSON_VALUE, opener.end, text)
        if value is None and self._types(opener.name) not in (_STRING, _OPTIONAL_STRING):
            value = literals.read_python(text, self._max_depth)
        if value is None and not opener.string and text != text.strip():
            self._output.fault(FaultKind.BAD_JSON_VALUE, opener.end, text)
        return value or quote(text.strip())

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
        tool = self.tool() if name in _WRAPPING_NAMES else None
        return tool is not None and not tool.declares(name)

    def _unwrap(self) -> None:
        tool = self.tool()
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
        if all(tool.declares(key) for key, _ in members):
            offset = self.opener.end
            self._output.fault(FaultKind.WRAPPED_ARGUMENTS, offset, f"{quote(name)}: {value}")
            self._withhold(members, offset)
