"""The transition table tells the truth."""

from contextlib import suppress

import pytest
from hypothesis import given
from strategies import any_turns, endings, tool_lists
from support import run

from dsv4_stream import FormatError, State
from dsv4_stream.parsing.lexing.tags import Kind
from dsv4_stream.parsing.machine.table import ACTIONS, TABLE


def test_every_state_has_a_rule_for_every_lexeme():
    assert all(set(ACTIONS[state]) == set(Kind) for state in State)


def reachable_from(start):
    reached, waiting = set(), [start]
    while waiting:
        reached.add(state := waiting.pop())
        waiting += {target for rule in TABLE[state] for target in rule.leads_to} - reached
    return reached


def test_every_state_lies_between_the_start_and_the_end():
    assert reachable_from(State.PREFIX) == set(State)
    assert all(State.EOS in reachable_from(state) for state in State)


def checked(state, rule):
    def action(turn, lexeme):
        target = rule.action(turn, lexeme)
        assert target in (state, *rule.leads_to), (state, rule)
        return target

    return action


@pytest.fixture(scope="module")
def _checked_actions():
    with pytest.MonkeyPatch.context() as patch:
        for state, rules in TABLE.items():
            for rule in reversed(rules):
                for kind in rule.kinds:
                    patch.setitem(ACTIONS[state], kind, checked(state, rule))
        yield


@pytest.mark.usefixtures("_checked_actions")
@given(any_turns, tool_lists, endings)
def test_actions_lead_only_where_their_rules_say(turn, tools, ending):
    mode, text = turn
    run(text, mode, ending, tools=tools)
    with suppress(FormatError):
        run(text, mode, ending, strict=True)
