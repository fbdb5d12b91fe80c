"""The calls that the host parsed: gathering their pieces, and checking each.

A call with no markup in it is the host's. One that may hold some is written as the model would
have written it, and the parser says what that means.
"""

import json
import os
import re
from typing import Any, Final, NamedTuple

from dsv4_stream.events import Fault, FaultKind, ToolCallEnd
from dsv4_stream.format.dialects import V4
from dsv4_stream.format.json_text import join_members, load_json, split_members, to_json
from dsv4_stream.format.markup import MARKER, PROSE_TAG, REAL_MARKER, Role, classify, has_marker
from dsv4_stream.format.tags import (
    CALLS,
    DSML,
    INVOKE,
    INVOKE_TAIL,
    JSON_TAIL,
    PARAMETER,
    STRING_TAIL,
)
from dsv4_stream.parsing.arguments.schemas import WRAPPING_NAMES, Toolbox
from dsv4_stream.parsing.options import Limits
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.recovery.arguments import wrapped_members
from dsv4_stream.repair.objects import fields_of
from dsv4_stream.repair.texts import Offer

_SPARE_TAGS: Final = (FaultKind.STRAY_MARKUP, FaultKind.REPETITION_LOOP)
_WORD: Final = f"(?:{PARAMETER}|{INVOKE}|{CALLS})"
_GAP: Final = f"(?: (?={_WORD}))?"  # V4.1 has one after the marker
_FADED_MARKER: Final = re.compile(rf"(?<=</)[｜＼]{{1,2}}(?= ?{_WORD}>)")
_OWN_MARKER: Final = re.compile(REAL_MARKER + _GAP)
_ANY_MARKER: Final = re.compile(
    f"(?:(?:(?<=<)|(?<=</)){MARKER}|{REAL_MARKER}|{_FADED_MARKER.pattern}){_GAP}"
)
_LAST_TOKEN: Final = re.compile(r"[\w.+\\-]*\s*")
_VALUE_END: Final = f"{V4.tags.parameter_end}\n"
CALL_END: Final = f"{V4.tags.invoke_end}\n{V4.tags.wrapper_end}"


class ChatCall(NamedTuple):
    """`fields` are as in a message's `tool_calls`. `arguments` is None if they are no object."""

    fields: dict[str, Any]
    name: str
    text: str
    arguments: dict[str, Any] | None

    def with_arguments(self, text: str) -> "ChatCall":
        function = {**self.fields["function"], "arguments": text}
        function.pop("parsed_arguments", None)  # the SDK's `parse` has made it of the old text
        return read_call({**self.fields, "function": function})


def new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def read_call(fields: dict[str, Any]) -> ChatCall:
    function = fields_of(fields.get("function") or fields.get("custom"))
    name, text = function.get("name"), function.get("arguments", "")
    name = name if isinstance(name, str) else ""
    if "function" not in fields or not isinstance(text, str):  # custom, or the host's own shape
        return ChatCall(
            fields, name, "", {"input": function["input"]} if "input" in function else None
        )
    return ChatCall(fields, name, text, _decoded(text))


class HostCalls:
    """Those of one choice. `faults` and `written` tell of the ones that were changed or dropped."""

    def __init__(self, offer: Offer) -> None:
        self.received: list[dict[str, Any]] = []
        self.faults: list[Fault] = []
        self.written = ""
        self.toolbox = Toolbox(offer.tools, False)
        self._tools = offer.tools
        self._by_index: dict[int | None, dict[str, Any]] = {}

    def add(self, piece: object, is_whole: bool) -> None:
        """Take a call, or a piece of a streamed one."""
        fields = fields_of(piece)
        index = fields.get("index")
        index = index if isinstance(index, int) else None
        call = None if is_whole else self._by_index.get(index)
        # Some hosts give every call the same index, and some make up an id for every piece.
        has_new_id = call is not None and fields.get("id") not in (None, "", call["id"])
        if call is None or (has_new_id and fields_of(fields.get("function")).get("name")):
            call = self._by_index[index] = {"id": None}
            self.received.append(call)
        _add_piece(call, fields)

    def checked(self, is_cut: bool) -> list[ChatCall | None]:
        """Each call as it may run, or None where one is lost."""
        for call in self.received:
            _join_pieces(call)
        last = len(self.received) - 1
        return [
            self._check(read_call(call), is_cut and place == last)
            for place, call in enumerate(self.received)
        ]

    def _check(self, call: ChatCall, is_cut: bool) -> ChatCall | None:
        function = call.fields.get("function")
        if not (isinstance(function, dict) and isinstance(function.get("arguments", ""), str)):
            return call
        arguments = call.arguments
        if (is_cut and not call.text) or (arguments is None and _is_unfinished(call.text)):
            return self.drop(call, FaultKind.TRUNCATED)
        if any(map(has_markup, [call.name, *(arguments or ())])):
            return self.drop(call, FaultKind.RUNAWAY_NAME)
        if arguments and arguments.keys() <= WRAPPING_NAMES:
            given = dict(split_members(call.text))
            members = wrapped_members(self.toolbox, call.name, given, Limits().depth)
            if members is not None:
                fault = Fault(FaultKind.WRAPPED_ARGUMENTS, 0, call.text)
                return self._check(self.replace(call, join_members(dict(members)), [fault]), False)
        values = [call.text] if arguments is None else list(arguments.values())
        return self._check_markup(call) if any(map(has_markup, values)) else call

    def _check_markup(self, call: ChatCall) -> ChatCall | None:
        """The call itself if it only quotes markup, else its repair, or None."""
        # A look-alike may be the model's own text, so it can stop a call but is never repaired.
        own = _respelt(call, _OWN_MARKER)
        read, faults = self._read(_block(own), call)
        if read is not None and _decoded(read) == own.arguments and self._only_quotes(call):
            return call
        if read is not None and faults:
            # A host makes a string of any value that it cannot read, so let the schema say.
            read, _ = self._read(_block(own, trusts_strings=False), call)
            if read is not None and _decoded(read) != own.arguments:
                return self._check(self.replace(call, read, faults), False)
        # With no fault, the value spells whole tags: it may as well be quoting them.
        kinds = [fault.kind for fault in faults if fault.effect != "repaired"]
        return self.drop(call, kinds[0] if kinds else FaultKind.UNREADABLE_CALL)

    def _only_quotes(self, call: ChatCall) -> bool:
        """Whether all markup in its values, however it is spelt, can be nothing but text."""
        schema = self.toolbox.find(call.name)
        marked = {key: value for key, value in (call.arguments or {}).items() if has_markup(value)}
        if schema and any("string" not in (schema.types(key) or {"string"}) for key in marked):
            return False
        if any(map(_ends_in_a_call, marked.values())):
            return False
        respelt = _respelt(call, _ANY_MARKER)
        # The host may have seen no closer, and run the last value on to the turn's last tag.
        run_on = _unclosed(respelt).removesuffix(_VALUE_END)
        if marked and run_on.rstrip().endswith(">") and self._read(run_on, call)[0] is not None:
            return False
        read, _ = self._read(_block(respelt), call)
        return read is not None and _decoded(read) == respelt.arguments

    def read_on(self, call: ChatCall, rest: str) -> str | None:
        """The arguments if the turn ended with `rest`, and that adds only declared ones."""
        schema = self.toolbox.find(call.name)
        read, _ = self._read(_unclosed(call) + rest.lstrip(), call)
        if schema is None or read is None or _decoded(read) == call.arguments:
            return None
        return read if all(map(schema.lists, _decoded(read) or ())) else None

    def _read(self, text: str, call: ChatCall) -> tuple[str | None, list[Fault]]:
        """The arguments that the parser finds, if it finds this one call and no other."""
        parser = StreamParser("chat", tools=self._tools)
        events = parser.feed(text) + parser.finish("stop")
        ends = [event for event in events if isinstance(event, ToolCallEnd)]
        faults = [event for event in events if isinstance(event, Fault)]
        is_sound = [end.name for end in ends] == [call.name] and not any(
            fault.effect != "repaired" and fault.kind not in _SPARE_TAGS for fault in faults
        )
        return ends[0].arguments if is_sound else None, faults

    def replace(self, call: ChatCall, arguments: str, faults: list[Fault]) -> ChatCall:
        self.faults += faults
        self.written += _block(call)
        return call.with_arguments(arguments)

    def drop(self, call: ChatCall, kind: FaultKind) -> ChatCall | None:
        written = _block(call)
        self.faults.append(Fault(kind, 0, written, "dropped"))
        self.written += written
        return None


class _Pieces:
    """A text that a host streams. Adding to a string would copy it each time."""

    def __init__(self, first: str) -> None:
        self.texts = [first]


def _add_piece(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        if value is None or key == "index":
            continue
        given = whole.get(key)
        if key in ("function", "custom") and not isinstance(value, (str, list)):
            whole[key] = inner = given if isinstance(given, dict) else {}
            _add_piece(inner, fields_of(value))
        elif isinstance(given, _Pieces):
            given.texts.append(value if isinstance(value, str) else "")
        elif not given:
            is_streamed = value and isinstance(value, str) and key in ("arguments", "input")
            whole[key] = _Pieces(value) if is_streamed else value
        elif key == "name" and value != given:
            whole[key] = f"{given}{value}"


def _join_pieces(whole: dict[str, Any]) -> None:
    for key, value in whole.items():
        if isinstance(value, _Pieces):
            whole[key] = "".join(value.texts)
        elif key in ("function", "custom") and isinstance(value, dict):
            _join_pieces(value)


def _block(call: ChatCall, trusts_strings: bool = True) -> str:
    return _unclosed(call, trusts_strings) + CALL_END


def _unclosed(call: ChatCall, trusts_strings: bool = True) -> str:
    """The call as the model would have written it, up to the closer of its invoke."""
    lines = ["", "", V4.tags.wrapper, V4.tags.invoke(call.name)]
    if call.arguments is None:
        lines.append(call.text)
    for key, spelling in split_members(call.text) if call.arguments and call.text else ():
        value, tail = (call.arguments or {})[key], STRING_TAIL
        if not isinstance(value, str):  # JSON delimits its strings, so a marker in one is quoted
            value, tail = spelling.strip().replace("｜", r"\uff5c"), JSON_TAIL
        elif not trusts_strings and has_marker(value):
            tail = INVOKE_TAIL
        lines.append(V4.tags.parameter(key, value, tail))
    return "\n".join(lines) + "\n"


def _respelt(call: ChatCall, marker: re.Pattern[str]) -> ChatCall:
    """With that marker in its strings as `_block` spells it. Any other passes for a quotation."""
    if not call.arguments:
        return call
    spellings = dict(split_members(call.text))
    for key, value in call.arguments.items():
        if isinstance(value, str):
            spellings[key] = to_json(marker.sub(DSML, value))
    return call.with_arguments(join_members(spellings))


def has_markup(value: object) -> bool:
    if not isinstance(value, str):
        return False
    if has_marker(value):
        return any(has_marker(found[0]) for found in PROSE_TAG.finditer(value))
    return not value.isascii() and _FADED_MARKER.search(value) is not None


def _ends_in_a_call(value: str) -> bool:
    """Whether its last line opens a block or a call: the model has left the value for that."""
    line = value.rstrip().rpartition("\n")[2]
    if "\n" not in value.strip() or PROSE_TAG.fullmatch(line) is None:
        return False
    tag = classify(line)
    return tag.has_marker and not tag.is_closer and tag.role in (Role.WRAPPER, Role.INVOKE)


def _is_unfinished(text: str) -> bool:
    """Whether it is the start of a JSON object, and nothing else is wrong with it."""
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        is_at_end = error.msg != "Extra data" and _LAST_TOKEN.fullmatch(text, error.pos) is not None
        return text.lstrip().startswith("{") and (is_at_end or error.msg.startswith("Unterminated"))
    except (ValueError, RecursionError):
        pass
    return False


def _decoded(text: str) -> dict[str, Any] | None:
    """The object that the text spells. Hosts send no text for a call with no arguments."""
    try:
        value = load_json(text.strip() or "{}")
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
