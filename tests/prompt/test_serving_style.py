"""Typed messages in the serving style, which refuses no history."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv4_stream.format.dialects import DIALECTS, IMAGE
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import EarlierCall, Message, Tool
from dsv4_stream.prompt.render import lay_out
from dsv4_stream.prompt.style import Style
from dsv4_stream.prompt.tools import spell_tools
from dsv4_stream.serving.requests.history import arrange

USER, ANSWER = Message("user", "Hi"), Message("assistant", "Yes", "Hm")
TEXTS = st.sampled_from(["", "a", 'a"<\n', "a::b::c", "<think>", IMAGE])
ARGUMENTS = [None, "", "{}", '{"a": ', "[1]", '{"\\ud83d": "\\ud83d", "b": [1]}', "[" * 9999, [1]]
IDS = st.sampled_from(["", "a", "b"])
CALLS = st.lists(st.builds(EarlierCall, TEXTS, st.sampled_from(ARGUMENTS), IDS), max_size=3)
ROLES = st.sampled_from(["system", "developer", "user", "tool", "latest_reminder"])
HISTORIES = st.lists(
    st.builds(Message, st.just("assistant"), TEXTS, TEXTS, CALLS)
    | st.builds(Message, ROLES, TEXTS, call_id=IDS),
    max_size=7,
)


def write(messages, dialect="v4", mode="thinking"):
    style = Style(DIALECTS[dialect], mode, keep_json_spelling=True, serving=True)
    return lay_out(messages, style, [], True).fragments


@pytest.mark.parametrize("dialect", DIALECTS)
@given(history=HISTORIES, mode=st.sampled_from(["thinking", "chat"]))
def test_any_history_ends_in_the_one_open_answer(dialect, history, mode):
    segments = to_segments(write(arrange(history, DIALECTS[dialect]), dialect, mode), True)
    controls = [text for text, is_control in segments if is_control]
    assert segments[-1] == ("<think>" if mode == "thinking" else "</think>", True)
    assert IMAGE not in controls
    for index, control in enumerate(controls[:-1]):
        assert control != "<think>" or controls[index + 1] == "</think>"
    prompt = "".join(text for text, _ in segments)
    assert prompt.encode(errors="replace").decode() == prompt


def test_a_reminder_comes_before_the_header():
    reminder = Message("latest_reminder", "Now")
    turn = "<｜User｜>Hi<｜latest_reminder｜>Now<｜Assistant｜>"
    prompt = "".join(write([USER, reminder, ANSWER, USER, reminder])[1:])
    assert prompt == f"{turn}</think>Yes<｜end▁of▁sentence｜>{turn}<think>"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_cut_arguments_are_one_parameter(dialect):
    cut = Message("assistant", calls=[EarlierCall("f", '{"a": ')])
    assert ' name="arguments" string="true">{"a": </' in "".join(write([USER, cut], dialect))


@pytest.mark.parametrize("answered", ["b", "ba", "bax"])
def test_v32_results_make_one_block_in_the_order_of_the_calls(answered):
    asking = Message("assistant", calls=[EarlierCall("f", None, each) for each in "ab"])
    results = [Message("tool", each, call_id=each) for each in answered]
    lines = "".join(f"\n<result>{each}</result>" for each in "axb" if each in answered)
    prompt = "".join(write([USER, asking, *results], "v3.2"))
    assert prompt.endswith(f"｜>\n\n<function_results>{lines}\n</function_results>\n\n<think>")


def test_every_schema_has_all_three_keys():
    assert spell_tools([Tool("f"), Tool("a::g", "é", {"type": "object"})]).splitlines() == [
        '{"name": "f", "description": "", "parameters": {}}',
        '{"name": "a::g", "description": "é", "parameters": {"type": "object"}}',
    ]
