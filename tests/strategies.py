"""Generators of turns: well formed, with faults injected, and arbitrary."""

import json
import re

from fragments import FRAGMENTS
from hypothesis import strategies as st
from support import EOS, TOOLS, dsml

from dsv4_stream import encode_messages

modes = st.sampled_from(["thinking", "chat"])
dialects = st.sampled_from(["v4", "v4-0731", "v4.1", "v3.2"])
tool_lists = st.sampled_from([None, TOOLS, TOOLS])
endings = st.sampled_from(["stop", "stop", "length", None])
cuts = st.lists(st.integers(0, 700), max_size=40)

plain_text = st.text(st.characters(codec="utf-8", exclude_characters="｜<"), max_size=12)
prose = st.lists(
    plain_text | st.sampled_from(["\n", "\n\n", "\r\n", " ", "`", "<b>", "a < b", "</", "<"]),
    max_size=5,
).map("".join)
names = st.sampled_from(["command", "timeout", "city", "days", "two words", "城市", "a.b"])
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | prose,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(plain_text, inner, max_size=3),
    max_leaves=5,
)


def _call(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {"type": "function", "function": function}


calls = st.builds(
    _call,
    st.sampled_from(["shell", "forecast", "finish", "other"]),
    st.dictionaries(names, json_values, max_size=3),
) | st.builds(_call, st.just("shell"), st.fixed_dictionaries({"command": prose}))


@st.composite
def good_turns(draw, dialect="v4"):
    """A mode, an assistant message, and the text that the model writes for it."""
    mode = draw(modes)
    message = {
        "role": "assistant",
        "content": draw(prose),
        "reasoning_content": "." + draw(prose) if mode == "thinking" else "",
        "tool_calls": draw(st.lists(calls, max_size=3)),
    }
    question = [{"role": "user", "content": "?"}]
    prompt = encode_messages(question, mode, dialect=dialect)
    text = encode_messages([*question, message], mode, dialect=dialect).removeprefix(prompt)
    return mode, message, text


RESPELLINGS = [
    ("</§parameter>", ["</§>", "</§param>", "</parameter>", "</§parameter", "", "<§>"]),
    ("</§parameter>", ["</_parameter>", "§parameter>", "</think>\n\n<§tool_calls>"]),
    ("<§parameter", ["<_parameter", "§parameter", "<§param", "</§parameter", "<§\nparameter"]),
    ("</§invoke>", ["</§inv>", "</invoke>", "</§invoke", "", "</§invoke></§invoke>"]),
    ("<§tool_calls>", ["<§toolcalls>", "<§tool_calls", "", "<§tool_calls>\n<§tool_calls>"]),
    ("</§tool_calls>", ["", "</§calls>", "</§tool_calls>\nDone.", "</§tool_calls></think>"]),
    ("§", ["", "|DSML|", "｜§｜", " | DSML | ", "§ ", "§r:"]),
    (' string="(true|false)"', ["", " string=true", ' string="text"']),
    ('">', ['"', "'>", '"/>', " {", '">{"command": "ls"}']),
    ("</think>", ["", "</think></think>", "\n```\n</think>"]),
    ("\n", ["", " ", "\r\n", "\n  ", "\n```\n", "\ntext\n"]),
    (EOS, ["", "\n"]),
]


@st.composite
def faulty_turns(draw):
    """A mode and a well-formed turn with up to four faults injected."""
    mode, _, text = draw(good_turns())
    for _ in range(draw(st.integers(1, 4))):
        pattern, replacements = draw(st.sampled_from(RESPELLINGS))
        found = list(re.finditer(dsml(pattern), text))
        replacement = dsml(draw(st.sampled_from(replacements)))
        if not found:
            position = draw(st.integers(0, len(text)))
            text = text[:position] + draw(st.sampled_from(FRAGMENTS)) + text[position:]
        elif draw(st.booleans()):
            text = re.sub(dsml(pattern), replacement, text)
        else:
            start, end = draw(st.sampled_from(found)).span()
            text = text[:start] + replacement + text[end:]
    return mode, text


soup = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
any_turns = st.one_of(
    faulty_turns(),
    st.tuples(modes, soup),
    st.tuples(modes, soup.map(dsml('\n\n<§tool_calls>\n<§invoke name="shell">').__add__)),
    st.tuples(modes, st.text(max_size=60)),
)
