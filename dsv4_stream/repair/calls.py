"""The calls that the host parsed: checking each, and joining them with those that it leaked.

No markup is read here. A call that may hold some is written as the model would have written it,
and the parser says what that means.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dsv4_stream.events import Fault, FaultKind, ToolCallEnd
from dsv4_stream.format.dialects import DSML, V4
from dsv4_stream.format.json_text import join_members, load_json, split_members, to_json
from dsv4_stream.format.markup import MARKER, PROSE_TAG, REAL_MARKER
from dsv4_stream.parsing.arguments.schemas import WRAPPING_NAMES, Toolbox
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.repair.objects import fields_of, get
from dsv4_stream.repair.texts import Text

Call = dict[str, Any]  # as in a message's `tool_calls`
_SPARE_TAGS = (FaultKind.STRAY_MARKUP, FaultKind.REPETITION_LOOP)
_GAP = "(?: (?=parameter|invoke))?"  # V4.1 has one after the marker
_OWN_MARKER = re.compile(REAL_MARKER + _GAP)
_ANY_MARKER = re.compile(f"(?:(?:(?<=<)|(?<=</)){MARKER}|{REAL_MARKER}){_GAP}")
_VALUE_END = f"{V4.tags.parameter_end}\n"
_CALL_END = f"{V4.tags.invoke_end}\n{V4.tags.wrapper_end}"


class HostCalls:
    """Those of one choice. `faults` and `written` tell of the ones that were changed or dropped."""

    def __init__(self, tools: Sequence[object]) -> None:
        self.received: list[Call] = []
        self.faults: list[Fault] = []
        self.written = ""
        self._tools = tools
        self._toolbox = Toolbox(tools, False)
        self._by_index: dict[object, Call] = {}

    def add(self, piece: object, is_whole: bool) -> None:
        """Take a call, or a piece of a streamed one."""
        fields = fields_of(piece)
        index = fields.get("index")
        call = None if is_whole else self._by_index.get(index)
        # Some hosts give every call the same index, and some make up an id for every piece.
        has_new_id = call is not None and fields.get("id") not in (None, "", call["id"])
        if call is None or (has_new_id and get(fields.get("function"), "name")):
            call = self._by_index[index] = {"id": None}
            self.received.append(call)
        _add_piece(call, fields)

    def settle(self, reasoning: Text, content: Text, is_cut: bool) -> list[Call]:
        """The turn's calls, each once: the host's, and those that leaked into its texts."""
        leaked = reasoning.calls + content.calls
        checked = [self._check(call, is_cut) for call in self.received]
        calls = self._take_strays([call for call in checked if call is not None], content, is_cut)
        twins: dict[int, Call] = {}
        for is_twin in (_is_same, _is_part):  # so that a part never takes the twin of a whole
            for place, each in enumerate(leaked):
                twin = next((call for call in calls if is_twin(call, each)), None)
                if twin is not None and place not in twins:
                    twins[place] = twin
                    calls = [call for call in calls if call is not twin]
        calls = self._drop_partial(calls, content.faults + reasoning.draft_faults)
        found = [_join(twins.get(place), each) for place, each in enumerate(leaked)]
        return [
            {**call, "id": call["id"] or f"call_{os.urandom(12).hex()}"} for call in calls + found
        ]

    def _check(self, call: Call, is_cut: bool) -> Call | None:
        """The call itself if it is clean or only quotes markup, else its repair, or None."""
        if "function" not in call or not isinstance(_text(call), str):
            return call  # of another type, or in a shape of the host's own
        name, arguments = _name(call), _arguments(call)
        if is_cut and (arguments is None or (not _text(call) and call is self.received[-1])):
            return self._drop(call, FaultKind.TRUNCATED)
        if not name or _has_markup(name) or (arguments and any(map(_has_markup, arguments))):
            return self._drop(call, FaultKind.RUNAWAY_NAME)
        if arguments is not None:
            is_wrapped = len(arguments) == 1 and arguments.keys() <= WRAPPING_NAMES
            if not (is_wrapped or any(map(_has_markup, arguments.values()))):
                return call
        # A look-alike may be the model's own text, so it can stop a call but is never repaired.
        own = _respelt(call, _OWN_MARKER)
        read, faults = self._read(_block(own), call)
        if read is not None and _decoded(read) == _arguments(own) and self._only_quotes(call):
            return call
        if read is not None and faults:
            # A host makes a string of any value that it cannot read, so let the schema say.
            read, _ = self._read(_block(own, trusts_strings=False), call)
            if read is not None and _decoded(read) != _arguments(own):
                return self._check(self._replace(call, read, faults), False)
        # With no fault, the value spells whole tags: it may as well be quoting them.
        kinds = [fault.kind for fault in faults if fault.effect != "repaired"]
        return self._drop(call, kinds[0] if kinds else FaultKind.UNREADABLE_CALL)

    def _only_quotes(self, call: Call) -> bool:
        """Whether all markup in its values, however it is spelt, can be nothing but text."""
        schema = self._toolbox.find(_name(call))
        marked = [key for key, value in _arguments(call).items() if _has_markup(value)]
        if schema and any("string" not in (schema.types(key) or {"string"}) for key in marked):
            return False
        respelt = _respelt(call, _ANY_MARKER)
        # The host may have seen no closer, and run the last value on to the turn's last tag.
        run_on = _unclosed(respelt).removesuffix(_VALUE_END)
        if marked and run_on.rstrip().endswith(">") and self._read(run_on, call)[0] is not None:
            return False
        read, _ = self._read(_block(respelt), call)
        return bool(_decoded(read) == _arguments(respelt))

    def _take_strays(self, calls: list[Call], content: Text, is_cut: bool) -> list[Call]:
        """Parameters that leaked without their invoke may be those that a call lacks.

        If it is plain whose they are, and that they are whole, they move from the faults to it.
        """
        strays = [fault for fault in content.faults if _may_be_parameters(fault)]
        if is_cut or len(strays) != 1:
            return calls
        (stray,) = strays
        fitting = {
            place: read
            for place, call in enumerate(calls)
            if _arguments(call) == {} and (read := self._read_on(call, stray.text))
        }
        if len(fitting) == 1:
            ((place, read),) = fitting.items()
            content.faults.remove(stray)
            fault = Fault(FaultKind.STRAY_MARKUP, stray.offset, stray.text)
            calls[place] = self._replace(calls[place], read, [fault])
        return calls

    def _drop_partial(self, calls: list[Call], faults: list[Fault]) -> list[Call]:
        """Without the calls whose parameters may be in markup that did not run."""
        lost = [fault for fault in faults if fault.effect != "repaired"]
        doubted = [call for call in calls if any(self._was_emptied(call, each) for each in lost)]
        stray = next(filter(_may_be_parameters, lost), None)
        if stray is not None and not doubted:
            doubted = [call for call in calls if self._read_on(call, stray.text + _CALL_END)]
        for call in doubted:
            self._drop(call, FaultKind.UNREADABLE_CALL)
        return [call for call in calls if call not in doubted]

    def _was_emptied(self, call: Call, lost: Fault) -> bool:
        """Whether it has no arguments, and `lost` may be where they went."""
        schema = self._toolbox.find(_name(call))
        if schema is None or not schema.names() or _arguments(call) != {}:
            return False
        is_needed = bool(schema.required()) and _has_markup(lost.text)
        return is_needed or _may_be_parameters(lost) or f'"{_name(call)}"' in lost.text

    def _read_on(self, call: Call, rest: str) -> str | None:
        """The arguments if the turn ended with `rest`, and that adds only declared ones."""
        schema = self._toolbox.find(_name(call))
        read, _ = self._read(_unclosed(call) + rest.lstrip(), call)
        if schema is None or read is None or _decoded(read) == _arguments(call):
            return None
        return read if all(map(schema.lists, _decoded(read))) else None

    def _read(self, text: str, call: Call) -> tuple[str | None, list[Fault]]:
        """The arguments that the parser finds, if it finds this one call and no other."""
        parser = StreamParser("chat", tools=self._tools)
        events = parser.feed(text) + parser.finish("stop")
        ends = [event for event in events if isinstance(event, ToolCallEnd)]
        faults = [event for event in events if isinstance(event, Fault)]
        is_sound = [end.name for end in ends] == [_name(call)] and not any(
            fault.effect != "repaired" and fault.kind not in _SPARE_TAGS for fault in faults
        )
        return ends[0].arguments if is_sound else None, faults

    def _replace(self, call: Call, arguments: str, faults: list[Fault]) -> Call:
        self.faults += faults
        self.written += _block(call)
        return _with_arguments(call, arguments)

    def _drop(self, call: Call, kind: FaultKind) -> Call | None:
        written = _block(call)
        self.faults.append(Fault(kind, 0, written, "dropped"))
        self.written += written
        return None


def _add_piece(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        if value is None or key == "index":
            continue
        if key in ("function", "custom"):
            _add_piece(whole.setdefault(key, {}), fields_of(value))
        elif not whole.get(key):
            whole[key] = value
        elif value and (key in ("arguments", "input") or (key == "name" and value != whole[key])):
            whole[key] = whole.pop(key) + value  # popped, so that Python can extend it in place


def _block(call: Call, trusts_strings: bool = True) -> str:
    return _unclosed(call, trusts_strings) + _CALL_END


def _unclosed(call: Call, trusts_strings: bool = True) -> str:
    """The call as the model would have written it, up to the closer of its invoke."""
    text = f"\n\n{V4.tags.wrapper}\n{V4.tags.invoke(_name(call))}\n"
    arguments = _arguments(call)
    if arguments is None:
        return f"{text}{_text(call)}\n"
    for key, spelling in split_members(_text(call)) if arguments else ():
        value, flag = arguments[key], ' string="true"'
        if not isinstance(value, str):  # JSON delimits its strings, so a marker in one is quoted
            value, flag = spelling.strip().replace("｜", r"\uff5c"), ' string="false"'
        elif not trusts_strings and "DSML" in value:
            flag = ""
        text += f'{V4.tags.parameter_head}{key}"{flag}>{value}{_VALUE_END}'
    return text


def _respelt(call: Call, marker: re.Pattern[str]) -> Call:
    """With that marker in its strings as `_block` spells it. Any other passes for a quotation."""
    if not (arguments := _arguments(call)):
        return call
    spellings = dict(split_members(_text(call)))
    for key, value in arguments.items():
        if isinstance(value, str):
            spellings[key] = to_json(marker.sub(DSML, value))
    return _with_arguments(call, join_members(spellings))


def _has_markup(value: object) -> bool:
    return isinstance(value, str) and "DSML" in value and PROSE_TAG.search(value) is not None


def _may_be_parameters(fault: Fault) -> bool:
    """Whether the parser gave up on markup that is not a named call, a wrapper or just closers."""
    if fault.effect == "repaired" or "invoke" in fault.text.partition("=")[0]:
        return False
    is_unread = fault.effect == "shown" or fault.kind is FaultKind.TRUNCATED
    return "=" in fault.text or (is_unread and "calls" not in fault.text)


def _is_same(call: Call, leaked: ToolCallEnd) -> bool:
    return _name(call) == leaked.name and _arguments(call) == _decoded(leaked.arguments)


def _is_part(call: Call, leaked: ToolCallEnd) -> bool:
    """Whether both may be one call, of which the host or the leak has only a part."""
    if _name(call) != leaked.name or _arguments(call) is None:
        return False
    own, other = _loosely(_arguments(call)).items(), _loosely(_decoded(leaked.arguments)).items()
    return own <= other or other <= own


def _loosely(arguments: dict[str, Any]) -> dict[str, Any]:
    """The values, but for what hosts do to them: they trim strings, and mistake types."""
    values = dict(arguments)
    for key, value in arguments.items():
        if isinstance(value, str):
            values[key] = value.strip()
            with suppress(ValueError):
                values[key] = load_json(value, allow_nan=False)
    return values


def _join(twin: Call | None, leaked: ToolCallEnd) -> Call:
    """The host's call if it has all that leaked, else the leak, under any id that the host gave."""
    if twin is None:
        twin = {"id": None, "type": "function", "function": {"name": leaked.name}}
    elif _is_same(twin, leaked) or len(_arguments(twin)) > len(_decoded(leaked.arguments)):
        return twin
    return _with_arguments(twin, leaked.arguments)


def _name(call: Call) -> str:
    return str(call.get("function", {}).get("name", ""))


def _text(call: Call) -> Any:
    return call.get("function", {}).get("arguments", "")


def _arguments(call: Call) -> Any:
    return _decoded(_text(call))


def _decoded(arguments: object) -> Any:
    """The object that the text spells, or None. Hosts send no text for a call with no arguments."""
    try:
        value = load_json(arguments.strip() or "{}") if isinstance(arguments, str) else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _with_arguments(call: Call, arguments: str) -> Call:
    return {**call, "function": {**call["function"], "arguments": arguments}}
