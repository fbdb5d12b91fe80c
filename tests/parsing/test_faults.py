"""How a repair or a drop shows in the events."""

import pytest
from parsing_support import LS, RM, parse
from support import block, dsml, invoke, merged, parameter

from dsv4_stream import (
    Fault,
    FaultKind,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)


def test_an_aborted_call_keeps_its_index_and_its_source():
    broken = invoke("shell", "please\n")
    events = parse(block(broken, LS))
    assert events[1:3] == [
        Fault(FaultKind.UNREADABLE_CALL, 20, "\n" + broken[:-1], "dropped", 0),
        ToolCallAbort(0),
    ]
    assert faults(events)[1:] == [("after-lost-call", "dropped", 1)]


def test_faults_differ_in_any_field():
    fault = Fault(FaultKind.TRUNCATED, 0, "a", "dropped", 0)
    assert fault == Fault(FaultKind.TRUNCATED, 0, "a", "dropped", 0)
    assert fault != Fault(FaultKind.TRUNCATED, 0, "a", "shown", 0)
    assert fault != Fault(FaultKind.TRUNCATED, 0, "a", "dropped", 1)


def faults(events):
    return [(e.kind.value, e.effect, e.index) for e in events if isinstance(e, Fault)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (block(LS, RM.replace("parameter>", ">")), {}, [("misspelt-closer", "repaired", 1)]),
        (block(LS, invoke("shell", "please\n")), {}, [("unreadable-call", "dropped", 1)]),
        (block(LS, RM), {"max_calls": 1}, [("surplus-call", "dropped", None)]),
        (
            block(LS.replace("\n</", "</§>\n" + parameter("timeout", 3, "false") + "</")),
            {},
            [("misspelt-closer", "repaired", 0)],
        ),
        (
            block(LS, RM.replace("invoke n", "function n")),
            {"max_calls": 1},
            [("surplus-call", "dropped", None)],
        ),
        (block(LS) + "Done.", {}, [("text-after-block", "dropped", None)]),
        (invoke("shell"), {}, [("unvouched-call", "shown", None)]),
        (
            invoke("shell", parameter("a", 1), parameter("a", 2)),
            {},
            [("duplicate-param", "shown", None)],
        ),
        (invoke("shell") + "is an example.", {}, [("stray-markup", "shown", None)]),
    ],
)
def test_a_fault_says_what_became_of_it(text, options, expected):
    events = parse(text, **options)
    assert faults(events) == expected
    for fault in (event for event in events if isinstance(event, Fault)):
        assert ("no call in it was run" in fault.message) == (fault.effect != "repaired")


def test_a_call_whose_deltas_held_debris_comes_again():
    events = merged(parse(block(LS.replace(dsml("</§parameter>"), "</_parameter>"))))
    assert [event for event in events if not isinstance(event, Fault)][2:-1] == [
        ParameterDelta(0, "ls</_parameter>\n"),
        ToolCallAbort(0),
        ToolCallStart(1, "shell"),
        ParameterStart(1, "command", True),
        ParameterDelta(1, "ls"),
        ParameterEnd(1, "command", '"ls"'),
        ToolCallEnd(1, "shell", '{"command": "ls"}'),
    ]
