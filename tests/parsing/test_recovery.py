"""The rules of recovery on input that needs more than `cases/` can say."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from parsing_support import COMMAND, LS, OPEN, RM, commands, parse
from support import EOS, TOOLS, block, dsml, invoke, outcome, parameter, run, tool

from dsv4_stream import Fault, Limits, StreamParser, ToolCallStart, collect

QUOTED_TURN = "Hm.</think>" + block(RM)
FOREIGN = '<tool_call>{"name": "shell", "arguments": {"command": "ls"}}</tool_call>'
OPEN_RM = RM.replace(dsml("</§parameter>"), "")
TIMEOUT = parameter("timeout", 3, "false")


def test_a_slip_in_every_one_of_many_calls():
    assert commands(parse(block(LS.replace("parameter>", ">") * 50))) == ["ls"] * 50


def test_a_misspelt_closer_in_a_call_in_the_reasoning():
    events = parse("Go." + block(LS.replace("parameter>", ">")) + "\n</think>", "thinking")
    assert (outcome(events)["reasoning_content"], commands(events)) == ("Go.", ["ls"])


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [("```", "```py", False), ("</p>`;", "</b>`;", False), ("a = `x", "a = `y", True)],
)
def test_a_swallowed_parameter_between_backticks(old, new, is_kept):
    edit = tool("edit", ["old", "new"], old="string", new="string")
    text = block(invoke("edit", parameter("old", old).partition("</｜")[0], parameter("new", new)))
    calls = outcome(parse(text, tools=[edit]))["tool_calls"]
    assert [call["arguments"] for call in calls] == [{"old": old, "new": new}] * is_kept


TAGS = ["§", "</think>", "<§tool_calls>", '<§invoke name="f">', COMMAND, "<§parameter>"]
TAGS += ["</§parameter>", "</§invoke>", "</§tool_calls>"]
MENTIONS = [
    *[f"See `{tag}`.{end}" for tag in TAGS for end in " \n"],
    *[f"```\n{text}\n```\n" for text in (block(RM), QUOTED_TURN, parameter("a", 1))],
]


@given(st.lists(st.sampled_from(MENTIONS), max_size=5).map("".join))
@example("See `</§parameter>`. See `§`. See `</§tool_calls>`. ")
def test_a_page_about_the_format_is_data(page):
    text = block(invoke("shell", parameter("command", page)), LS)
    assert commands(run(text, "chat", "stop", tools=TOOLS)) == [dsml(page), "ls"]


@pytest.mark.parametrize(
    "page",
    [
        f"END = '</§parameter>'\nEXAMPLE = '''\n{RM}'''\nOPEN = '{COMMAND}'\n",
        f"END = '</§parameter>'\n```\n{RM.replace('parameter>', '>')}```\n",
        f"```\n{RM.replace('parameter name', 'param name')}```\n```\n{OPEN_RM}\n```\n",
    ],
    ids=["mention", "fence", "misspelt opener"],
)
def test_a_call_that_a_dropped_value_quotes_does_not_run(page):
    assert commands(parse(block(invoke("shell", parameter("command", page))))) in ([], [dsml(page)])


@pytest.mark.parametrize("closer", ["</§invoke>", "</§tool_calls>"])
def test_a_closer_glued_to_a_value_is_not_part_of_it(closer):
    assert commands(parse(block(invoke("shell", parameter("command", "ls" + closer))))) in (
        [],
        ["ls"],
    )


@pytest.mark.parametrize("finish", ["length", None])
def test_a_line_of_xml_holds_little_back(finish):
    text = 'See:\n<parameter name="a" value="1"/>\n' + "And so on. " * 5
    assert collect(StreamParser("chat", tools=TOOLS).feed(text))["content"] == text
    assert outcome(parse(text, finish=finish))["content"] == text


@pytest.mark.parametrize(("breaks", "expected"), [(2, ["ls"]), (3, [])])
def test_more_than_a_blank_line_after_the_reasoning_ends_its_draft(breaks, expected):
    """`ThinkingBudget` relies on it."""
    assert commands(parse(f"Hm{block(LS)}</think>" + "\n" * breaks + EOS, "thinking")) == expected


def test_a_tools_name_is_no_made_up_result():
    call = invoke("get_output", parameter("command", "rm"))
    text = block(LS, call.partition(">")[0] + ">\n" + call)
    assert commands(parse(text, tools=None)) == ["ls", "rm"]


def test_reasoning_may_end_in_a_mention_of_eos():
    assert commands(parse(f"It is {EOS}</think>Hi{block(LS)}", "thinking")) == ["ls"]


def test_nothing_is_shown_after_a_true_eos_in_the_reasoning():
    events = parse(f"So {EOS}<｜User｜>Go</think>Hi{block(LS)}", "thinking")
    assert (outcome(events)["content"], commands(events)) == ("", [])


def test_a_last_block_in_an_open_fence_is_a_fault_if_the_ending_is_unknown():
    events = parse("```\nls" + block(LS), finish=None)
    assert commands(events) == []
    assert [event.effect for event in events if isinstance(event, Fault)] == ["shown"]


@pytest.mark.parametrize("fence", ["```sh\nls", "So: ```sh\nls"])
@pytest.mark.parametrize("between", ["\nThen this. " * 9, "\n<result>\n```\na\n```\n</result>"])
def test_the_second_block_in_an_open_fence_does_not_run_without_the_first(fence, between):
    text = fence + block(LS) + between + block(RM)
    events = parse(text)
    last = [event for event in events if isinstance(event, Fault)][-1]
    assert (outcome(events)["content"], commands(events)) == (text, [])
    assert (last.kind.value, last.effect, last.text) == ("several-blocks", "shown", block(RM))


def test_a_code_span_may_have_two_backticks():
    page = f"``</§parameter>`` ends it:\n```\n{RM}```\nand `<§parameter>` opens."
    assert commands(parse(block(invoke("shell", parameter("command", page))))) == [dsml(page)]


@pytest.mark.parametrize(
    "value",
    ["See `</§invoke>`.\n", "echo `date</§parameter>` ok", f"```\n{parameter('a', 1)}```\n"],
)
def test_a_value_without_closer_is_not_cut_at_a_tag_that_it_quotes(value):
    assert commands(parse(block(invoke("shell", f"{COMMAND}{value}\n")))) == []


@pytest.mark.parametrize("tail", ["", "<", "</", "</§", "</§tool_c"])
def test_a_cut_draft_leaks_nothing(tail):
    result = outcome(parse("Hm.\n\n<§tool_calls>\n" + LS + tail, "thinking", "length"))
    assert (result["reasoning_content"], result["tool_calls"]) == ("Hm.", [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (block(LS), "tool_calls"),
        (block(LS.replace("parameter>", ">")), "tool_calls"),
        (LS + "</§tool_calls>", "tool_calls"),
        (OPEN + COMMAND + "ls</§>\n</§invoke>" + EOS, "tool_calls"),
        (OPEN + parameter("command", "ls"), "length"),
        (LS, "length"),
        ("<think>" + block(LS), "length"),
        (f"{OPEN}{COMMAND}a</think>{block(LS)}", "length"),
        ("Hello.", "stop"),
        ("Hello.</§invoke> Bye.", "stop"),
    ],
)
def test_with_no_reason_no_open_call_is_completed(text, reason):
    events = parse(text, finish=None)
    assert (events[-1].reason, commands(events)) == (reason, ["ls"] * (reason == "tool_calls"))


@pytest.mark.parametrize("finish", ["stop", "length", None])
@pytest.mark.parametrize(
    "text", [block(LS), block(LS) + "\nSo.", LS, OPEN, "a</§invoke>b", FOREIGN]
)
def test_with_no_tools_all_the_text_comes_through(text, finish):
    result = outcome(parse("Like this:" + text, finish=finish, tools=[]))
    assert (result["content"], result["tool_calls"]) == ("Like this:" + dsml(text), [])


@pytest.mark.parametrize("text", [block(LS, invoke("finish")), block(LS, invoke("other")), LS])
def test_only_allowed_tools_are_started(text):
    events = parse(text, allowed_tools=["shell"])
    assert [event.name for event in events if isinstance(event, ToolCallStart)] == ["shell"]
    assert commands(events) == ["ls"]


def test_limits():
    text = "Hi." + block(LS, RM)
    assert commands(parse(text, limits=Limits(turn=len(text)))) == ["ls", "rm"]
    cut = parse(text, limits=Limits(turn=len(text) - 40))
    assert (commands(cut), cut[-1].reason) == (["ls"], "length")
    nested = parse(block(invoke("f", parameter("a", "[[1]]", "false"))), limits=Limits(depth=1))
    assert outcome(nested)["tool_calls"][0]["arguments"] == {"a": "[[1]]"}
    with pytest.raises(ValueError, match="positive"):
        Limits(tag=0)
    with pytest.raises(TypeError, match="whole numbers"):
        Limits(turn=1e6)


@pytest.mark.parametrize("tools", [None, [tool("shell")]], ids=["unknown", "open"])
@pytest.mark.parametrize(
    "body",
    [
        f"{COMMAND}ls{TIMEOUT}",
        f"{COMMAND}a > b{TIMEOUT[1:]}",
        '<§parameter name="command" string="">12</§parameter>\n',
    ],
)
def test_where_no_schema_can_settle_a_slip_there_is_no_call(body, tools):
    assert commands(parse(f"{OPEN}{body}</§invoke>\n</§tool_calls>", tools=tools)) == []
