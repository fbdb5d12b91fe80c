"""One token wrong: a measure of recovery that needs no labels.

Each token of a block's markup is left out, doubled or replaced in turn. Whatever a
parser then gives must be among the calls that the block had.
"""

import json
from collections import Counter
from itertools import pairwise

from real_tokenizer import tokens_of
from support import DSML, tool

from dsv4_stream import FormatError, encode_messages, parse_message_from_completion_text

INTRUDERS = ["<", "</", ">", '"', '">', "/>", "=", "_", " ", "\n", DSML, "name", " the", "的"]
TOOLS = [
    tool("shell", ["command"], command="string", timeout="integer"),
    tool("grep", pattern="string", path="string", ignore_case="boolean"),
    tool("edit", ["path", "edits"], path="string", edits="array", note="string"),
    tool("finish"),
]
TURNS = [
    [("shell", {"command": "rm -r build", "timeout": 30}), ("finish", {})],
    [
        ("grep", {"pattern": "TODO", "path": "src/app", "ignore_case": True}),
        ("edit", {"path": "a.html", "edits": [{"at": 3}], "note": "Use <b>bold</b>\nhere"}),
    ],
]
PROSE = "On it"


def write(calls, dialect="v4"):
    """The model's text for these calls, and the spans of the tokens that are only markup."""
    listed = [{"function": {"name": name, "arguments": json.dumps(a)}} for name, a in calls]
    message = {"role": "assistant", "content": PROSE, "tool_calls": listed}
    text = encode_messages([message], "chat", [{"role": "user", "content": "?"}], dialect=dialect)
    text = text[: text.rindex("<")]
    kept = [(0, len(PROSE))]

    def keep(lead, part):
        start = text.index(lead + part, kept[-1][1]) + len(lead)
        kept.append((start, start + len(part)))

    for name, arguments in calls:
        keep('invoke name="', name)
        for key, value in arguments.items():
            keep('parameter name="', key)
            keep('">', value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    edges = [0]
    for token in tokens_of(text):
        edges.append(edges[-1] + len(token))
    return text, [
        (start, end)
        for start, end in pairwise(edges)
        if start < end and not any(start < high and low < end for low, high in kept)
    ]


def is_slip(text, dialect="v4"):
    """False for text that is well formed and has no marker in a value: it says what it says."""
    try:
        message = parse_message_from_completion_text(text, "chat", dialect=dialect)
    except FormatError:
        return True
    return DSML in json.dumps(message, ensure_ascii=False)


def slips(calls, intruders=INTRUDERS, dialect="v4"):
    text, tokens = write(calls, dialect)
    changed = (
        text[:start] + replacement + text[end:]
        for start, end in tokens
        for replacement in ("", text[start:end] * 2, *intruders)
    )
    return [each for each in dict.fromkeys(changed) if is_slip(each, dialect)]


def judge(meant, given):
    """Whether the calls `given` are "kept", "lost" in part or in whole, or "wrong"."""
    meant, given = (Counter(json.dumps(call) for call in calls) for calls in (meant, given))
    return "wrong" if given - meant else "lost" if meant - given else "kept"
