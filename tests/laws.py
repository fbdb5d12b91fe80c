"""What must hold of the events of any turn. The property tests and the fuzzer share these."""

import json
import re

from support import EOS

from dsv4_stream import (
    ContentDelta,
    Fault,
    Finish,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ReasoningDelta,
    ReasoningEnd,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)

LETTERS = {
    ReasoningDelta: "r",
    ReasoningEnd: "R",
    ContentDelta: "c",
    ToolCallStart: "(",
    ParameterStart: "[",
    ParameterDelta: "v",
    ParameterEnd: "]",
    ToolCallEnd: ")",
    ToolCallAbort: "!",
    Fault: "",
    Finish: ".",
}
ORDER = re.compile(r"r*R?(c|\((\[v*\])*(\[v*)?!)*(\((\[v*\])*(\)|(\[v*)?!))*\.")


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def check_events(events):
    """Events come in the documented order, and calls are whole and safe."""
    assert ORDER.fullmatch("".join(LETTERS[type(event)] for event in events))
    starts = [event.index for event in events if isinstance(event, ToolCallStart)]
    assert starts == list(range(len(starts)))
    members, streamed = [], None
    for event in events:
        match event:
            case ReasoningDelta(text) | ContentDelta(text):
                assert text
            case ToolCallStart():
                members = []
            case ParameterStart(_, _, is_string):
                streamed = "" if is_string else None
            case ParameterDelta(_, text):
                assert text
                streamed += text
            case ParameterEnd(_, name, value):
                assert streamed is None or json.loads(value) == streamed
                members.append(f"{json.dumps(name, ensure_ascii=False)}: {value}")
            case ToolCallEnd(_, name, arguments):
                assert name
                assert arguments == "{" + ", ".join(members) + "}"
                assert len(json.loads(arguments, parse_constant=refuse_constant)) == len(members)


def check_no_other_call(cut, whole):
    """A turn that is cut has no call that the whole one lacks, and has them in its order."""
    early, calls = (
        iter([(e.name, e.arguments) for e in each if isinstance(e, ToolCallEnd)])
        for each in (cut, whole)
    )
    assert all(call in calls for call in early)


def check_nothing_is_lost(text, events):
    """No word that the strategies plant is missing, and every fault is where it says it is."""
    reported = []
    for event in events:
        match event:
            case Fault(kind, offset, dropped):
                reported.append(dropped)
                # These two quote a member of a JSON object, which has no place of its own.
                if kind not in ("wrapped-arguments", "duplicate-param"):
                    assert text[offset : offset + len(dropped)] == dropped
            case ReasoningDelta(shown) | ContentDelta(shown):
                reported.append(shown)
            case ToolCallEnd(_, name, arguments):
                reported.append(name + json.dumps(json.loads(arguments), ensure_ascii=False))
    before_eos = text.split(EOS)[0]
    for word in ("word", "漢", "🙂", "Done"):
        assert "".join(reported).count(word) >= before_eos.count(word)
