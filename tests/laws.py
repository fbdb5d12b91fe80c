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
ORDER = re.compile(r"r*R?[c(\[v\]!]*\)*\.")
ONE_CALL = re.compile(r"\((\[v*\])*(\)|(\[v*)?!)")


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def spelt(events):
    return "".join(LETTERS[type(event)] for event in events)


def check_events(events):
    """Events come in the documented order, and calls are whole and safe."""
    assert ORDER.fullmatch(spelt(events))
    assert all(e.text for e in events if isinstance(e, (ReasoningDelta, ContentDelta)))
    starts = [event.index for event in events if isinstance(event, ToolCallStart)]
    assert starts == list(range(len(starts)))
    ends = [event.index for event in events if isinstance(event, ToolCallEnd)]
    assert ends == sorted(ends)
    of_calls = [event for event in events if LETTERS[type(event)] in set("([v])!")]
    building = [event.index for event in of_calls if LETTERS[type(event)] in "([v]"]
    assert building == sorted(building)
    for index in starts:
        check_call([event for event in of_calls if event.index == index])
    if ends:
        first = events.index(next(e for e in of_calls if e.index == ends[0]))
        assert "c" not in spelt(events[first:])


def check_call(events):
    assert ONE_CALL.fullmatch(spelt(events))
    members, streamed = [], None
    for event in events:
        match event:
            case ParameterStart(_, _, is_string):
                streamed = "" if is_string else None
            case ParameterDelta(_, text):
                assert text
                streamed += text
            case ParameterEnd(_, name, value):
                assert streamed is None or json.loads(value) == streamed
                members.append(f"{json.dumps(name, ensure_ascii=False)}: {value}")
            case ToolCallEnd(_, name, arguments):
                assert name == events[0].name != ""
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
            case Fault(_, offset, dropped):
                reported.append(dropped)
                assert text[offset : offset + len(dropped)] == dropped
            case ReasoningDelta(shown) | ContentDelta(shown):
                reported.append(shown)
            case ToolCallEnd(_, name, arguments):
                reported.append(name + json.dumps(json.loads(arguments), ensure_ascii=False))
    before_eos = text.split(EOS)[0]
    for word in ("word", "漢", "🙂", "Done"):
        assert "".join(reported).count(word) >= before_eos.count(word)
