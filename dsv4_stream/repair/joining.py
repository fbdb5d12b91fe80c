"""One list of calls, from the host's and those that leaked: each once, in the model's order."""

import re
from collections import Counter, deque
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from dsv4_stream.events import Fault, FaultKind, ToolCallEnd
from dsv4_stream.format.json_text import custom_input, load_json
from dsv4_stream.format.markup import PROSE_TAG, Markup, Role, classify
from dsv4_stream.repair.calls import (
    CALL_END,
    ChatCall,
    HostCalls,
    has_markup,
    new_call_id,
    read_call,
)
from dsv4_stream.repair.texts import Text

Calls = list[ChatCall | None]  # None stands where one is lost

_FARTHEST_TWIN: Final = 16  # of the host's calls, from the last twin on
_VALUE_START: Final = re.compile(r"\s*([^<\n]+)")


def join_calls(
    host: HostCalls, reasoning: Text, content: Text, is_cut: bool
) -> tuple[list[ChatCall], bool]:
    """The calls that may run, and whether the one after them is lost."""
    own = host.checked(is_cut)
    text = content if content.calls or not reasoning.calls else reasoning
    if not (text.faults or reasoning.draft_faults):
        return _up_to_a_loss(host, own + [None] * reasoning.lost_call)
    if not is_cut:
        _take_strays(host, own, content)
    leaked = [_as_chat_call(host, call) for call in text.calls]
    is_first = _opens_its_block(text)
    joined, later, alone = _up_to_last_twin(own, leaked, is_first)
    unread = [f for f in text.faults + reasoning.draft_faults if f.effect != "repaired"]
    is_lost = reasoning.lost_call or (text.lost_call and not _has_parsed(later, text.faults))
    tail = alone + [None] * is_lost
    later = _drop_partial(host, later, unread)
    return _up_to_a_loss(host, joined + (tail + later if is_first else later + tail))


def _up_to_a_loss(host: HostCalls, calls: Calls) -> tuple[list[ChatCall], bool]:
    end = calls.index(None) if None in calls else len(calls)
    for call in filter(None, calls[end:]):
        host.drop(call, FaultKind.AFTER_LOST_CALL)
    return list(filter(None, calls[:end])), end < len(calls)


def _tags(text: str) -> list[Markup]:
    return [classify(found[0]) for found in PROSE_TAG.finditer(text)]


def _opens_its_block(text: Text) -> bool:
    """Then the leak comes first. With no wrapper, it is the rest of the host's own block."""
    if any(fault.kind is FaultKind.MISSING_WRAPPER for fault in text.faults):
        return False
    tags = _tags("".join(text.received))
    return any(tag.role is Role.WRAPPER and not tag.is_closer for tag in tags)


def _as_chat_call(host: HostCalls, call: ToolCallEnd) -> ChatCall:
    fields: dict[str, Any] = {"id": new_call_id()}
    if host.toolbox.is_custom(call.name):
        custom = {"name": call.name, "input": custom_input(call.arguments)}
        return read_call({**fields, "type": "custom", "custom": custom})
    function = {"name": call.name, "arguments": call.arguments}
    return read_call({**fields, "type": "function", "function": function})


def _up_to_last_twin(
    own: Calls, leaked: list[ChatCall], is_first: bool
) -> tuple[Calls, Calls, Calls]:
    """Both lists as one, as far as they share calls; and what is left of each."""
    joined: Calls = []
    alone: Calls = []
    waiting = deque(own)
    for index, call in enumerate(leaked):
        near = list(islice(waiting, _FARTHEST_TWIN))
        place = _find_twin(call, near, leaked[index + 1 : index + _FARTHEST_TWIN])
        if place is None or (alone and not is_first):
            alone.append(call)
            continue
        before = [waiting.popleft() for _ in range(place)]
        joined += alone + before if is_first else before + alone
        joined.append(_fuller(waiting.popleft() or call, call))
        alone = []
    return joined, list(waiting), alone


def _find_twin(call: ChatCall, own: Calls, later: list[ChatCall]) -> int | None:
    """The host's reading of a leaked call. It may have only a part, or the leak may."""
    alike = {at: each for at, each in enumerate(own) if each and each.name == call.name}
    for place, twin in alike.items():
        if twin.arguments == call.arguments:
            return place
    values = _loosely(call).items()
    for place, twin in alike.items():
        others = _loosely(twin).items()
        is_near = twin.arguments is not None and (others <= values or values <= others)
        if is_near and (twin.name, twin.arguments) not in [(c.name, c.arguments) for c in later]:
            return place
    return None


def _loosely(call: ChatCall) -> dict[str, Any]:
    """The values, but for what hosts do to them: they trim strings, and mistake types."""
    values = dict(call.arguments or {})
    for key, value in values.items():
        if isinstance(value, str):
            values[key] = value.strip()
            with suppress(ValueError):
                values[key] = load_json(value, allow_nan=False)
    return values


def _fuller(twin: ChatCall, leaked: ChatCall) -> ChatCall:
    """The host's call if it has all that leaked, else the leak under the host's id."""
    has_more = len(twin.arguments or ()) > len(leaked.arguments or ())
    if has_more or twin.arguments == leaked.arguments:
        return twin
    if "function" in twin.fields and "function" in leaked.fields:
        return twin.with_arguments(leaked.text)
    return leaked._replace(fields={**leaked.fields, "id": twin.fields["id"]})


def _has_parsed(own: Calls, faults: list[Fault]) -> bool:
    """Whether all that the leak has lost may be what is left of the host's `own` calls."""
    lost = "".join(fault.text for fault in faults if fault.effect != "repaired")
    for found in PROSE_TAG.finditer(lost):
        tag, start = classify(found[0]), _VALUE_START.match(lost, found.end())
        if tag.role is Role.PARAMETER and tag.name and start:
            values = [(call.arguments or {}).get(tag.name) for call in own if call]
            if not any(_may_start(value, start[1].rstrip()) for value in values):
                return False
    invokes = [tag for tag in _tags(lost) if tag.role is Role.INVOKE]
    names = Counter(tag.name for tag in invokes if tag.name)
    closers = sum(tag.is_closer for tag in invokes)
    given = Counter(call.name for call in own if call)
    return len(own) >= max(closers, len(invokes) - closers, 1) and not names - given


def _may_start(value: object, start: str) -> bool:
    """Only a string keeps its spelling. A damaged closer may have run into `start`."""
    return not isinstance(value, str) or value.strip()[: len(start)] == start[: len(value.strip())]


def _take_strays(host: HostCalls, own: Calls, content: Text) -> None:
    """Parameters that leaked without their invoke may be those that a call lacks.

    If it is plain whose they are, and that they are whole, they move from the faults to it.
    """
    strays = [fault for fault in content.faults if _may_be_parameters(fault)]
    if len(strays) != 1:
        return
    stray = strays[0]
    fitting = [
        (place, call, read)
        for place, call in enumerate(own)
        if call and call.arguments == {} and (read := host.read_on(call, stray.text))
    ]
    if len(fitting) == 1:
        place, call, read = fitting[0]
        content.faults.remove(stray)
        own[place] = host.replace(
            call, read, [Fault(FaultKind.STRAY_MARKUP, stray.offset, stray.text)]
        )


def _drop_partial(host: HostCalls, own: Calls, unread: list[Fault]) -> Calls:
    """Without the calls whose parameters may be in markup that did not run."""
    stray, text = next(filter(_may_be_parameters, unread), None), "".join(f.text for f in unread)
    is_marked, names = has_markup(text), {tag.name for tag in _tags(text)}

    def was_emptied(call: ChatCall) -> bool:
        schema = host.toolbox.find(call.name)
        if schema is None or not schema.names() or call.arguments != {}:
            return False
        return (bool(schema.required()) and is_marked) or stray is not None or call.name in names

    doubted = [call is not None and was_emptied(call) for call in own]
    if stray is not None and not any(doubted):
        doubted = [bool(call and host.read_on(call, stray.text + CALL_END)) for call in own]
    return [
        host.drop(call, FaultKind.UNREADABLE_CALL) if call and is_doubted else call
        for call, is_doubted in zip(own, doubted, strict=True)
    ]


def _may_be_parameters(fault: Fault) -> bool:
    """Whether the parser gave up on markup that is not a named call, a wrapper or just closers."""
    if fault.effect == "repaired":
        return False
    tags = _tags(fault.text)
    named = next((tag for tag in tags if tag.name is not None), None)
    if named is not None:
        return named.role is not Role.INVOKE
    is_unread = fault.effect == "shown" or fault.kind is FaultKind.TRUNCATED
    return is_unread and not any(tag.role in (Role.WRAPPER, Role.INVOKE) for tag in tags)
