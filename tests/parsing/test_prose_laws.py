"""What prose can and cannot do to a turn, on real text; and what `lost_call` is not."""

import damage
import pytest
from parsing_support import COMMAND, LS, OPEN, RM, commands, parse
from real_text import LOOK_ALIKES, excerpts
from support import EOS, TOOLS, block, dsml, invoke, outcome, parameter, run, tool

from dsv4_stream import StreamParser, collect

MOST_HELD = 200  # characters


def test_a_faultless_last_block_runs_whatever_prose_is_before_it():
    unlisted = invoke("shell", parameter("command", "ls"), parameter("note", "List"))
    open_calls = ['<invoke name="shell">\n<parameter name="command">', '<tool_call name="shell">{']
    for text in excerpts(1500, LOOK_ALIKES + open_calls):
        events = run(text + block(unlisted, RM), tools=TOOLS)
        assert (commands(events), events[-1].lost_call) == (["ls", "rm"], False), text
        if "think>" not in text:
            assert outcome(events)["content"] == text


@pytest.mark.parametrize("mode", ["chat", "thinking"])
def test_prose_keeps_streaming(mode):
    for text in excerpts(150, LOOK_ALIKES):
        text = text.replace("</think>", "<think>")
        parser, shown = StreamParser(mode, tools=TOOLS), 0
        for start in range(0, len(text), 7):
            shown += sum(len(getattr(e, "text", "")) for e in parser.feed(text[start : start + 7]))
            assert start - shown < MOST_HELD, text


@pytest.mark.parametrize("name", damage.NAMES)
@pytest.mark.parametrize("lead", ["Now.", "Now.\n\n"])
def test_a_name_has_no_say_in_how_its_tag_is_read(name, lead):
    text = lead + invoke(name, parameter(f"{name}s", "a"))
    calls = outcome(parse(text, tools=[tool(name, **{f"{name}s": "string"})]))["tool_calls"]
    assert calls == [{"name": name, "arguments": {f"{name}s": "a"}}]


@pytest.mark.parametrize(
    ("text", "options", "is_lost"),
    [
        ("So.\n</§parameter>\n</§invoke>\n</§tool_calls>", {}, True),
        (block(LS, invoke("shell", "?")), {}, True),
        (block(LS, invoke("finish")), {"allowed_tools": ["shell"]}, True),
        (OPEN + COMMAND + "ls", {}, True),
        ("Hm." + block(invoke("shell", "?")) + "</think>" + EOS, {"mode": "thinking"}, True),
        (OPEN + COMMAND + "ls", {"finish": "length"}, False),
        (OPEN + COMMAND + "ls", {"finish": None}, False),
        ("The tag is </§invoke>", {}, False),
        (f"```\n{RM}", {}, False),
        (f"{RM}is an example.", {}, False),
        (invoke("other"), {}, False),
        (block(LS, RM), {"max_calls": 1}, False),
        (block(LS, invoke("shell", "?")), {"max_calls": 1}, False),
        (f"{OPEN}{COMMAND}rm</think>{block(LS)}", {}, False),
        (block(LS) + "\n<result>a</result>" + block(RM), {}, False),
        (block(LS) + "\n</§invoke>", {}, False),
    ],
)
def test_a_loss_is_told(text, options, is_lost):
    assert parse(text, **options)[-1].lost_call is is_lost


@pytest.mark.parametrize("marker", ["", " ", "＼", "_", "＼DSML＼"])
def test_a_value_that_runs_on_into_a_lacking_parameter_does_not_run(marker):
    value = f'ls</{marker}parameter>\n<{marker}parameter name="timeout">3'
    swallowed = parse(block(invoke("shell", parameter("command", value))))
    assert (commands(swallowed), swallowed[-1].lost_call) == ([], True)
    whole = invoke("shell", parameter("command", value), parameter("timeout", 3, "false"))
    assert commands(parse(block(whole))) == [value]


@pytest.mark.parametrize(
    ("tag", "declared"),
    [
        ('invoke name="delete/all>', ["delete"]),
        ('invoke name="delete->', ["delete", "delete-"]),
        ('invoke name="delete file>', ["delete", "delete file"]),
        ('invoke name=$delete">', ["delete"]),
        ('invoke name="delete"_all">', ["delete"]),
    ],
)
def test_part_of_a_name_is_no_name(tag, declared):
    events = parse(block(f"<§{tag}\n</§invoke>\n"), tools=[tool(name) for name in declared])
    assert (commands(events), events[-1].lost_call) == ([], True)


def test_prose_between_blocks_hides_no_loss():
    calls = [("shell", {"command": "git stash"}), ("shell", {"command": "git reset --hard"})]
    text, tokens = damage.write(calls, between="\n\nThen.")
    for start, end in tokens:
        for slip in ("", "_", "<", " the"):
            changed = text[:start] + slip + text[end:]
            if damage.is_slip(changed):
                events = run(changed, tools=TOOLS)
                given = [tuple(call.values()) for call in outcome(events)["tool_calls"]]
                assert damage.judge(calls, given) != "wrong", changed


def test_copies_of_a_block_in_the_reasoning_are_one():
    assert commands(parse("Go." + block(LS) * 20, "thinking")) == ["ls"]
    assert commands(parse("Go." + block(LS) + block(RM), "thinking")) == ["ls", "rm"]


def test_a_host_decides_where_its_text_ends():
    parser = StreamParser.hosted("chat", tools=TOOLS)
    events = parser.feed(f"a{EOS}") + parser.feed(dsml(f"b{OPEN}{COMMAND}ls</§>{EOS}"))
    events += parser.finish("length")
    assert (collect(events)["content"], commands(events)) == (f"a{EOS}b", ["ls"])
