"""Parsing a turn at several splits at once, and the pieces that damaged turns are made of."""

from laws import check_events
from support import TOOLS, dsml, invoke, merged, outcome, parameter, run, splits

LS = invoke("shell", parameter("command", "ls"))
RM = invoke("shell", parameter("command", "rm"))
OPEN = '\n\n<§tool_calls>\n<§invoke name="shell">\n'
COMMAND = '<§parameter name="command" string="true">'


def parse(text, mode="chat", finish="stop", tools=TOOLS, **options):
    text = dsml(text)
    whole = run(text, mode, finish, tools=tools, **options)
    check_events(whole)
    for chunks in splits(text):
        assert repr(merged(run(chunks, mode, finish, tools=tools, **options))) == repr(
            merged(whole)
        )
    return whole


def commands(events):
    return [call["arguments"].get("command") for call in outcome(events)["tool_calls"]]
