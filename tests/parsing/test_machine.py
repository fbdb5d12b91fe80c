"""The transition table tells the truth."""

from contextlib import suppress

import pytest
from hypothesis import given
from strategies import any_turns, endings, tool_lists
from support import run

from dsv4_stream import FormatError, State
from dsv4_stream.parsing.lexing.tags import TagKind
from dsv4_stream.parsing.machine.table import TABLE


def test_every_state_has_a_rule_for_every_lexeme():
    assert all(set(TABLE[state].actions) == set(TagKind) for state in State)


def test_every_state_can_be_reached():
    reached, waiting = set(), [State.PREFIX]
    while waiting:
        reached.add(state := waiting.pop())
        waiting += {target for rule in TABLE[state].rules for target in rule.leads_to} - reached
    assert reached == set(State)


def checked(state, rule):
    def action(turn, lexeme):
        target = rule.action(turn, lexeme)
        assert target in (state, *rule.leads_to), (state, rule)
        return target

    return action


@pytest.fixture(scope="module")
def _checked_actions():
    with pytest.MonkeyPatch.context() as patch:
        for state, row in TABLE.items():
            for rule in reversed(row.rules):
                for kind in rule.kinds:
                    patch.setitem(row.actions, kind, checked(state, rule))
        yield


@pytest.mark.usefixtures("_checked_actions")
@given(any_turns, tool_lists, endings)
def test_actions_lead_only_where_their_rules_say(turn, tools, ending):
    mode, text = turn
    run(text, mode, ending, tools=tools)
    with suppress(FormatError):
        run(text, mode, ending, strict=True)
