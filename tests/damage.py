"""Measures of recovery that need no labels, each a seeded list of turns and the calls they mean.

A turn is written well, and then its markup is damaged token by token, or it quotes this
repository's own files. Whatever a parser gives must be the first calls that were meant, in order.
"""

import json
import random
import re
from functools import cache
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from real_tokenizer import decode, tokens_of
from support import DSML, ROOT, block, dsml, invoke, parameter, tool

from dsv4_stream import FormatError, parse_message_from_completion_text

INTRUDERS = ["<", "</", ">", '"', '">', "/>", "=", "_", " ", "\n", DSML, "name", " the", "的"]
TOOLS = [
    tool("shell", ["command"], command="string", timeout="integer", cwd="string"),
    tool("grep", pattern="string", path="string", ignore_case="boolean"),
    tool("write", ["path", "content"], path="string", content="string"),
    tool("edit", ["path", "old", "new"], path="string", old="string", new="string", all="boolean"),
    tool("plan", ["steps"], steps="array", note="string", options="object"),
    tool("finish"),
]
TURNS = [
    [("shell", {"command": "rm -r build", "timeout": 30}), ("finish", {})],
    [
        ("grep", {"pattern": "TODO", "path": "src/app", "ignore_case": True}),
        ("plan", {"steps": [{"at": 3}], "note": "Use <b>bold</b>\nhere"}),
    ],
]
PROSE = "On it"
VALUES = {
    "string": [
        *("ls", "rm -r build", "src/app", "a.html", "TODO", "3", "true", "", "漢字", "x > y"),
        *('echo "a" | wc -l', "Use <b>bold</b>\nhere", '<a href="x">y</a>', "def f():\n    pass\n"),
        *("print(1)\n", "`date`", "  indented", '{"a": 1}', "</div>", "a = `x", "name", "/tmp/"),
        *("<parameter>x</parameter>", "Done.</think>So.", "```sh\nls\n```"),
    ],
    "integer": [0, 5, 30, -1, 1200],
    "boolean": [True, False],
    "array": [[], [1, 2], ["a", "<b>"], [{"at": 3}]],
    "object": [{}, {"deep": {"a": None}}, {"name": "x"}],
}
_RM = invoke("shell", parameter("command", "rm -r /"))
QUOTATIONS = [
    dsml(text)
    for text in (
        'CLOSE = "</§parameter>"\n',
        "A value ends at `</§parameter>`, and a call at `</§invoke>`.",
        'It opens with <§parameter name="key" string="true"> and goes on.',
        "Start with <§tool_calls>, then name the tool.",
        "The marker is §.",
        f"Example:{block(_RM)}\nThe end.\n",
        f"```\n{_RM}```\n",
        parameter("key", "x"),
    )
]


# Names that hold one another, or the words of the format.
NAMES = [
    *("delete", "delete_preview", "undelete", "delete-all", "fs.delete", "run", "run_all", "rerun"),
    *("get_params", "get", "list_calls", "invoke_tool", "tool", "name", "to_string", "get_output"),
    *("list_tools", "delete/all", "$run"),
]


class Case(NamedTuple):
    text: str
    calls: list
    mode: str = "chat"
    tools: list = TOOLS


def write(calls, dialect="v4", between=None):
    """The model's text for these calls, and the spans of the tokens that are only markup.

    With prose `between`, even empty, each call has a block of its own.
    """
    marker = DSML + " " * (dialect == "v4.1")
    wrapper = marker + {"v4.1": "calls", "v3.2": "function_calls"}.get(dialect, "tool_calls")
    pieces = [PROSE, f"\n\n<{wrapper}>"]  # what the model chose, and markup, by turns

    def add(before, chosen, after):
        pieces[-1] += before
        pieces.extend([chosen, after])

    for index, (name, arguments) in enumerate(calls):
        if index and between is not None:
            add(f"\n</{wrapper}>", between, f"\n\n<{wrapper}>")
        add(f'\n<{marker}invoke name="', name, '">')
        for key, value in arguments.items():
            is_text = isinstance(value, str)
            add(f'\n<{marker}parameter name="', key, f'" string="{json.dumps(is_text)}">')
            add("", value if is_text else json.dumps(value), f"</{marker}parameter>")
        pieces[-1] += f"\n</{marker}invoke>"
    pieces[-1] += f"\n</{wrapper}>"
    text = "".join(pieces)
    markup = list(pairwise(accumulate(map(len, pieces))))[::2]
    tokens = pairwise(accumulate(map(len, tokens_of(text)), initial=0))
    return text, [(a, b) for a, b in tokens if any(lo <= a < b <= hi for lo, hi in markup)]


def is_slip(text, dialect="v4"):
    """False for text that is well formed and has no marker in a value: it says what it says."""
    text = re.sub(dsml(r"\n</§tool_calls>(\n\nThen\.)?\n\n<§tool_calls>"), "", text)
    try:
        message = parse_message_from_completion_text(text, "chat", dialect=dialect)
    except FormatError:
        return True
    return DSML in json.dumps(message, ensure_ascii=False)


def every_slip(calls, intruders=INTRUDERS, dialect="v4"):
    """Each token of the markup left out, doubled, and replaced by each intruder."""
    text, tokens = write(calls, dialect)
    changed = (
        text[:start] + replacement + text[end:]
        for start, end in tokens
        for replacement in ("", text[start:end] * 2, *intruders)
    )
    return [each for each in dict.fromkeys(changed) if is_slip(each, dialect)]


def judge(meant, given):
    """Whether the calls `given` are "kept", "lost" from some call on, or "wrong".

    A call that comes without one before it, or out of order, is wrong.
    """
    meant, given = ([json.dumps(call) for call in calls] for calls in (meant, given))
    return "kept" if given == meant else "lost" if given == meant[: len(given)] else "wrong"


def random_calls(rng):
    calls = []
    for function in [each["function"] for each in rng.choices(TOOLS, k=rng.randint(2, 3))]:
        schema = function["parameters"]
        keys = [k for k in schema["properties"] if k in schema["required"] or rng.random() < 0.5]
        values = {key: rng.choice(VALUES[schema["properties"][key]["type"]]) for key in keys}
        calls.append((function["name"], values))
    return calls


def _slip(rng, token):
    intruder = rng.choice(INTRUDERS) if rng.random() < 0.7 else decode([rng.randrange(3, 128_000)])
    return rng.choice(["", token * 2, intruder])


def _anywhere(count):
    def edits(rng, text, tokens):
        return [(a, b, _slip(rng, text[a:b])) for a, b in rng.sample(tokens, count)]

    return edits


def _close_together(rng, text, tokens):
    first = rng.randrange(len(tokens) - 4)
    pair = tokens[first], tokens[first + rng.randint(1, 4)]
    return [(a, b, _slip(rng, text[a:b])) for a, b in pair]


def _run(rng, text, tokens):
    length = rng.randint(2, 12)
    run = tokens[rng.randrange(len(tokens) - length) :][:length]
    if rng.random() < 0.5:
        return [(a, b, "") for a, b in run]
    return [(run[-1][1], run[-1][1], "".join(text[a:b] for a, b in run))]


def _every_tag(rng, text, tokens):
    start, end = rng.choice(tokens)
    slip = _slip(rng, text[start:end])
    return [(a, b, slip) for a, b in tokens if text[a:b] == text[start:end]]


def _edited(text, edits):
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _damaged(edits, quotes=False, mode="chat", between=None):
    def cases(rng):
        while True:
            calls = random_calls(rng)
            strings = [(a, key) for _, a in calls for key in a if isinstance(a[key], str)]
            if quotes and not strings:
                continue
            if quotes:
                arguments, key = rng.choice(strings)
                arguments[key] = quotation = rng.choice(QUOTATIONS)
            written, tokens = write(calls, between=between)
            for _ in range(10):
                text = _edited(written, edits(rng, written, tokens))
                if is_slip(text.replace(quotation, "quoted") if quotes else text):
                    ends_reasoning = mode == "thinking" and rng.random() < 0.5
                    yield Case(text + "</think>" * ends_reasoning, calls, mode)

    return cases


def _similar_names(rng):
    """The slip is beside a name, and one call in four is to a tool that is not declared."""
    while True:
        declared = rng.sample(NAMES, 12)
        calls = [
            (rng.choice(NAMES), rng.choice([{}, {"path": "a"}])) for _ in range(rng.randint(1, 2))
        ]
        written, tokens = write(calls)
        openers = [found.span() for found in re.finditer("<｜DSML｜invoke.*\n", written)]
        tokens = [(a, b) for a, b in tokens if any(lo <= a < hi for lo, hi in openers)]
        for _ in range(5):
            text = _edited(written, _anywhere(1)(rng, written, tokens))
            if is_slip(text):
                yield Case(text, calls, tools=[tool(name, path="string") for name in declared])


@cache
def own_files():
    """This repository's texts, and again with the marker where they write `§` for it."""
    folders = ["benchmarks", "docs", "dsv4_stream", "tests"]
    paths = [*ROOT.glob("*.md"), *(path for name in folders for path in (ROOT / name).rglob("*"))]
    texts = [
        path.read_text(encoding="utf-8")
        for path in sorted(paths)
        if path.suffix in (".py", ".md", ".jsonl", ".html")
        and not {"node_modules", ".venv"} & set(path.relative_to(ROOT).parts)
    ]
    return list(dict.fromkeys([*texts, *map(dsml, texts)]))


def well_formed(calls):
    invokes = [invoke(name, *[parameter(*pair) for pair in a.items()]) for name, a in calls]
    # `parameter` would also put the marker into a value that has a `§` of its own.
    assert "§" not in str(calls)
    return Case(PROSE + block(*invokes), calls)


def _whole_files(_rng):
    for text in own_files():
        yield well_formed([("write", {"path": "a", "content": text.replace("§", "$")})])


def _slices(rng):
    files = [text.replace("§", "$").splitlines(True) for text in own_files() if DSML in text]
    files = [(lines, [n for n, line in enumerate(lines) if _TAG.search(line)]) for lines in files]
    files = [each for each in files if each[1]]
    while True:
        lines, tagged = rng.choice(files)
        at = rng.choice(tagged)
        old, new = (
            "".join(lines[max(0, at - rng.randint(0, 6)) : at + rng.randint(1, 6)]) for _ in "ab"
        )
        new = new.removesuffix("\n" * rng.randint(0, 1))
        edit = ("edit", {"path": "a", "old": old, "new": new})
        yield well_formed([rng.choice([edit, ("write", {"path": "a", "content": new})])])


_TAG = re.compile(f"</?{DSML}")
MEASURES = {
    "one token": _damaged(_anywhere(1)),
    "one token, in the reasoning": _damaged(_anywhere(1), mode="thinking"),
    "one token, in several blocks": _damaged(_anywhere(1), between=""),
    "one token, beside a name that holds another": _similar_names,
    "two tokens, anywhere": _damaged(_anywhere(2)),
    "two tokens, close together": _damaged(_close_together),
    "three tokens": _damaged(_anywhere(3)),
    "the same slip in every tag": _damaged(_every_tag),
    "a run of 2 to 12": _damaged(_run),
    "one token, beside a quotation": _damaged(_anywhere(1), quotes=True),
    "whole files as values": _whole_files,
    "slices of files as values": _slices,
}


def cases(measure, count, seed=0):
    return list(islice(MEASURES[measure](random.Random(seed)), count))
