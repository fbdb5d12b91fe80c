"""The rules of recovery on input that the vectors do not hold."""

from textwrap import indent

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
ANT = '<invoke name="compile">\n</invoke>'

CASES = {
    "CRLF throughout": ("Hi." + block(LS).replace("\n", "\r\n"), "Hi.", ["ls"]),
    "a CR before the blank line is content": ("Hi.\r" + block(LS), "Hi.\r", ["ls"]),
    "v4.1 with the marker stripped": (
        block(LS).replace(dsml("§"), " ").replace("tool_", ""),
        "",
        ["ls"],
    ),
    "one bar, and one after the word": (
        block(LS).replace(dsml("§"), "DSML|").replace("calls>", "calls|>"),
        "",
        ["ls"],
    ),
    "no wrapper and a misspelt closer": (LS.replace("parameter>", ">"), "", ["ls"]),
    "half quotes": (
        OPEN + '<§parameter name="command string="true">ls</§parameter></§invoke>',
        "",
        ["ls"],
    ),
    "a parameter opener without its bracket": (
        OPEN + COMMAND + 'ls</§parameter>\n<§parameter name="timeout\n3</§parameter>\n</§invoke>',
        "",
        [],
    ),
    "a repeated invoke opener": (OPEN + LS, "", ["ls"]),
    "a JSON string that never ends": (block(invoke("shell", '{"command": "r\n'), LS), "", []),
    "a call quoted in invalid JSON": (block(invoke("shell", f'{{"command": "{RM}"}}')), "", []),
    "two calls quoted in invalid JSON": (
        block(invoke("shell", f'{{"command": "{RM}{RM}"}}'), LS),
        "",
        [],
    ),
    "a lost quote, and a call quoted in the next": (
        block(
            invoke("shell", '{"command": "r}\n'),
            invoke("shell", parameter("command", '"' + RM + RM)),
        ),
        "",
        [],
    ),
    "a misspelt closer on a value that quotes calls": (
        block(*[invoke("shell", dsml(COMMAND + RM + RM + "</§>\n"))] * 2, LS),
        "",
        [],
    ),
    "a value that ends in a fresh start is abandoned": (
        block(invoke("shell", parameter("command", OPEN + COMMAND)), LS.replace("parameter>", ">")),
        "",
        [],
    ),
    "a value that mentions openers in prose": (
        block(invoke("shell", parameter("command", f'<§invoke name="f"> or {COMMAND}.')), LS),
        "",
        [dsml(f'<§invoke name="f"> or {COMMAND}.'), "ls"],
    ),
    "abandoned twice": (f"{OPEN}{COMMAND}a</think>{OPEN}{COMMAND}b</think>{block(LS)}", "", ["ls"]),
    "a fresh block that quotes a turn": (
        f"{OPEN}{COMMAND}a</think>" + block(invoke("shell", parameter("command", QUOTED_TURN))),
        "",
        [],
    ),
    "a quoted turn, and then no closer": (
        f"{OPEN}{COMMAND}{QUOTED_TURN}\n</§invoke>\n</§tool_calls>",
        "",
        [],
    ),
    "an abandoned value, and a fresh JSON body": (
        f"{OPEN}{COMMAND}rm -" + block(invoke("shell", '{"command": "rm"}\n')),
        "",
        [],
    ),
    "a call quoted after an unreadable opener": (
        f'{OPEN}<§parameter name="command" string="true{RM}</§parameter>\n</§invoke>\n{LS}',
        "",
        [],
    ),
    "parameters after an end that was repaired": (
        block(LS.replace('l">', 'l"/>')),
        "",
        ["ls"],
    ),
    "a repair of a tool that is not declared": (
        block(invoke("other", dsml(COMMAND + "ls</§>\n"))),
        "",
        [],
    ),
    "a repair beside a parameter that is not declared": (
        block(invoke("shell", dsml(COMMAND + "ls</§>\n"), parameter("force", "yes"))),
        "",
        [],
    ),
    "a closer without its slash, after a sign": (
        block(invoke("shell", dsml(COMMAND + "ls ><§parameter>\n"))),
        "",
        [],
    ),
    "a wrapper without its bracket": ("Hi." + block(LS).replace("<", "", 1), "Hi.", ["ls"]),
    "a quoted call in mid-line, then a block": (f"Not {RM}{block(LS)}", f"Not {RM}", ["ls"]),
    "a foreign call, then a block": (FOREIGN + block(RM), FOREIGN, ["rm"]),
    "half a foreign call, then a block": (FOREIGN[:24] + block(RM), FOREIGN[:24], ["rm"]),
    "openers mentioned in a line, then a block": (
        f'See <§invoke name="shell">{COMMAND}.{block(LS)}',
        dsml(f'See <§invoke name="shell">{COMMAND}.'),
        ["ls"],
    ),
    "prose after a draft that begins like a closer": (
        f"{RM}</§parameter is not needed here.",
        dsml(f"{RM}</§parameter is not needed here."),
        [],
    ),
    "a wrapper without its bracket, and prose": (
        f"§tool_calls>\n{RM}So.",
        dsml(f"§tool_calls>\n{RM}So."),
        [],
    ),
    "an invented result with a tool's name": (
        block(LS, dsml('<§tool_result name="finish">\n</§tool_result>\n')),
        "",
        ["ls"],
    ),
    "a closer with a tool's name": (block(LS, "</" + invoke("finish")[1:]), "", ["ls", None]),
    "an invented header inside an invoke": (
        OPEN + parameter("command", "ls") + "<｜Assistant｜><think>So</think>" + block(RM),
        "",
        [],
    ),
    "another word, and no string attribute": (
        OPEN + '<§param name="command">echo "true">f</§param>\n</§invoke>',
        "",
        [],
    ),
    "another word in two invokes": (block(LS, RM).replace("invoke", "function"), "", ["ls", "rm"]),
    "a line break after every marker": (block(LS).replace(dsml("§"), dsml("§\n")), "", ["ls"]),
    "a fresh block with a slip of its own": (
        f"{OPEN}{COMMAND}half</think>" + block(LS.replace("parameter n", "param n")),
        "",
        [],
    ),
    "a misspelt closer, then a misspelt opener": (
        f'{OPEN}{COMMAND}ls</§>\n<§param name="timeout" string="false">3</§parameter></§invoke>',
        "",
        ["ls"],
    ),
    **{
        f"a value that runs into the next call: {lapse}, {slip}": (
            f"{OPEN}{COMMAND}ls{lapse}{RM.replace(dsml(meant), dsml(slip))}</§tool_calls>",
            "",
            ["ls", "rm"] if lapse.startswith("</§>") and not slip.startswith("</") else [],
        )
        for lapse in ("</§>\n</§invoke>\n", "</think>Again.\n\n<§tool_calls>\n")
        for meant, slip in (
            ("<§parameter", "<§param"),
            ("<§parameter", "<parameter"),
            ("</§parameter>", "</§parameter></§parameter>"),
        )
    },
    "a swallowed parameter that the next call has too": (
        f"{OPEN}{COMMAND}ls{TIMEOUT}" + invoke("shell", parameter("command", "rm"), TIMEOUT),
        "",
        ["ls", "rm"],
    ),
    **{
        f"{arguments} after a self-closing invoke": (
            block(dsml(f'<§invoke name="shell"/>\n{arguments}\n</§invoke>\n')),
            "",
            ["ls"],
        )
        for arguments in (
            '<§param name="command" string="true">ls</§param>',
            '<_parameter name="command" string="true">ls</§parameter>',
            '{"command": "ls"}',
        )
    },
    "a value in place of the string attribute": (
        OPEN + '<§parameter name="command" string="ls"></§parameter>\n</§invoke>',
        "",
        [],
    ),
    "an invented turn after a call and a lone backtick": (
        f"{block(LS)}\nRan `ls.<｜Assistant｜></think>{block(RM)}",
        "",
        ["ls"],
    ),
    "a parameter glued to a fence": (
        OPEN + COMMAND + "```\nls\n```" + parameter("timeout", 3, "false") + "</§invoke>",
        "",
        [],
    ),
    "false starts before the closer": (
        block(invoke("shell", parameter("command", "ls</§param\r\n</§parameter\n"))),
        "",
        [],
    ),
    **{
        f"{tail} for a closer": (f"{OPEN}{COMMAND}ls{tail}\n</§invoke>", "", [])
        for tail in ("</", "</command>", "</think>")
    },
    **{
        f"a file with {name}": (
            block(invoke("shell", parameter("command", text))),
            "",
            [dsml(text)],
        )
        for name, text in {
            "bare tags": f"<§invoke>\n<§parameter>x</§parameter>\n</§invoke>\n{RM}",
            "a list of tags": "<§tool_calls>\n<§invoke>\n<§parameter>\n",
            "a botched closer": '<§invoke name="f">\n<§parameter>\n</§invoke>\n',
            "a forced call's prefill": f'"""</think>{OPEN}"""',
            "a closer, a call and an opener": f"`</§parameter>` ends{block(RM)}\n`{COMMAND}`.",
            "an opener, and then an invoke": f'`{COMMAND}` is in `<§invoke name="f">`.',
            "an opener, and then a parameter": f"`{COMMAND}` as in\n{parameter('a', 1)}",
            "an opener and the marker": f"OPEN = '{COMMAND}'\nMARK = '§'\n",
        }.items()
    },
    "a long token in the wrapper": (
        block(invoke("finish")).replace(">\n", "<｜tool▁calls▁begin｜>", 1),
        "",
        [None],
    ),
    "the marker in prose": ("The § token.", dsml("The § token."), []),
    "two foreign calls, one with its arguments as text": (
        FOREIGN + '\n<tool_call>{"name": "shell", "arguments": "{\\"command\\": \\"rm\\"}"}'
        "</tool_call>",
        "",
        ["ls", "rm"],
    ),
    "a foreign call in a fence": (f"```\n{FOREIGN}\n```", f"```\n{FOREIGN}\n```", []),
    "a foreign call without its closer": (FOREIGN[:-12], FOREIGN[:-12], []),
    "a spare think tag beside a space": ("One. </think>Two.</think> Three", "One. Two. Three", []),
    "a bracket in a parameter's name": (block(invoke("f", parameter("a>b", 1)), LS), "", ["ls"]),
    "an invoke left open, then a real block": (
        '<invoke name="shell">' + block(LS),
        '<invoke name="shell">',
        ["ls"],
    ),
    "a JSON body left open, then a real block": (
        '<invoke name="shell">{"a": 1}' + block(LS),
        '<invoke name="shell">{"a": 1}',
        ["ls"],
    ),
    "EOS in the value of a draft": (
        '<invoke name="shell"><parameter name="command">r' + EOS,
        '<invoke name="shell"><parameter name="command">r',
        [],
    ),
    "a fence in a list item": (
        "1. ```" + block(RM) + "\n   ```" + block(LS) + "\n.",
        "1. ```" + block(RM) + "\n   ```",
        ["ls"],
    ),
    "a bullet closes no fence": (
        "```\n- ```" + block(RM) + "\n.",
        "```\n- ```" + block(RM) + "\n.",
        [],
    ),
    "a body beside a parameter": (
        block(invoke("shell", '{"timeout": 1}', parameter("command", "ls"))),
        "",
        [],
    ),
    "a body that repeats a key": (
        block(invoke("shell", '{"command": "ls", "command": "rm"}')),
        "",
        [],
    ),
    "XML, then a real block": (ANT + block(LS), ANT, ["ls"]),
    "an invoke alone, then a block": (RM + block(LS), RM, ["ls"]),
    "an invoke alone, a block, then prose": (RM + block(LS) + "\nDone.", RM, ["ls"]),
    "a nameless invoke makes no later one certain": (
        parameter("a", 1) + dsml("</§invoke>\n") + RM + "So.",
        parameter("a", 1) + dsml("</§invoke>\n") + RM + "So.",
        [],
    ),
    "an invented result after a broken call": (
        block(invoke("shell", "?")) + "<tool_result>" + block(RM),
        "",
        [],
    ),
    "an invented user inside an invoke": (
        OPEN + parameter("command", "ls") + "<｜User｜>Go" + block(RM),
        "",
        [],
    ),
    "EOS in a fence is text": (f"```\n{EOS}\n```\nSo." + EOS, f"```\n{EOS}\n```\nSo.", []),
    "EOS ends a fence that is left open": ("```\nx" + EOS, "```\nx", []),
    **{
        f"a block {where}": (text, dsml(text), [])
        for where, text in {
            "that is indented": "So:\n\n" + indent(block(RM).lstrip(), "    "),
            "in a quotation": "So:\n" + indent(block(RM).lstrip(), "> "),
            "in a span of two backticks": "``" + block(RM).replace("\n", "") + "``",
            "that names no tool, then prose": "So:" + block(invoke("other")) + "\nIs an example.",
        }.items()
    },
    "a block that names no tool, and ends the turn": (block(invoke("other")), "", [None]),
    **{
        f"a mention of {tag}": (f"Strip the {tag} tag.", dsml(f"Strip the {tag} tag."), [])
        for tag in ("</think>", "</§parameter>", "<§tool_calls>")
    },
    **{
        f"a closer and an opener in one: {seam!r}": (
            f'{OPEN}{COMMAND}ls{seam} name="timeout" string="false">5</§parameter>\n</§invoke>',
            "",
            ["ls"],
        )
        for seam in ("</§parameter", "</§parameter>\n")
    },
    **{
        f"a value in doubt: {name}": (OPEN + text, "", [])
        for name, text in {
            "half an invoke's closer in a string": COMMAND + 'x.split("a</§invoke")[0]',
            "its own XML closer, and no marker on its opener": (
                COMMAND.replace("§", "") + "<parameter>x</parameter></§>\n</§invoke>"
            ),
            "its own XML closer, and the rest of ours": (
                COMMAND + "<b>x</b>\nhere/>parameter>\n</§invoke>"
            ),
            "the end of another opener": (
                COMMAND.replace("true", "") + 'ls</cwd string="true">a</§parameter>\n</§invoke>'
            ),
            "two tags without markers, and a later slip": (
                f"{COMMAND}ls</parameter>\n{TIMEOUT.replace(dsml('§'), '', 1)}</_invoke>"
            ),
        }.items()
    },
    **{
        f"text: {name}": (text, dsml(text), [])
        for name, text in {
            "an indented fence in a fence": f"```\n    ```sh\n    ```{block(RM)}\nSo.\n```",
            "a fence in a fence": f"```md\n```sh\nls\n```\nand{block(RM)}\nSo.\n```",
            "a fence that opens in mid-line": f"So: ```xml{block(RM)[1:]}\n...\n```",
            "two blocks after a fence in mid-line": f"So: ```xml{block(RM)[1:]}{block(RM)}\n```",
            "a blank line after a fence in mid-line": f"So: ```{block(RM)}\nor{block(RM)}\n```",
            "a fence in mid-line, with CRLF": f"So: ```\r{block(RM)}\r\n```",
            "tags after a fence in mid-line": f"So: ```text\nwhy</think>answer{EOS}\n```\nOk.",
            "a second fence after one in mid-line": f"So: ```sh\nls\n```\n```{block(RM)}\n```",
            "a bare fence in a fence": f"```md\n# A\n```{block(RM)[1:]}\n```\nSo.\n```",
            "a fence that speaks of fences": f"```md\nOpen with ```{block(RM)}\n```\nSo.",
            "EOS in a list": f"Tokens:\n- {EOS}\n- others",
            "a header in quotes": 'It ends in "<｜Assistant｜></think>" always.',
            "a full stop inside the quotes": f'It is "</think>." Or "{EOS}," they say.',
            "a tag in bold": "- **</think>**: ends it\n- **</think>:** ends it",
            "Chinese punctuation after a tag": "先写 </think>，再回答。",
            **{
                f"{tag} in {marks}": f"The tag {marks[0]}{tag}{marks[1]} ends it."
                for tag in ("</think>", EOS)
                for marks in ('""', "()", "“”", "「」")
            },
        }.items()
    },
    **{
        f"a block after {name}": (text + block(LS) + "\nDone.", text, ["ls"])
        for name, text in {
            "a fence in a fence": "```md\n```sh\nls\n```\n```",
            "a fence in a numbered item": "10. ```\n    ls\n    ```",
            "a closer that is glued to code": "```py\nf()```\nThen:\n```sh\nls\n```",
            "a diff of a fence": "```diff\n ```sh\n-ls\n+ls -l\n```",
            "a mention of fences": "Use ``` to open one, and ```json for data",
            "a mention of a language": "The ```json block is malformed",
            "a mention of a fence in Chinese": "代码块用```包裹",
            "a fence in a quotation": "> ```sh\n> ls\n> ```",
            "a fence in a table": "| a | ```sh |",
            "a fence that opens in mid-line": "Run this: ```bash\nls\n```\nLet me check.",
            "a fence that opens and closes in mid-line": "So: ```py\nf()```",
            "a list that speaks of fences": "Strip\n- the leading ```json\n- the trailing ```",
            "a traceback": "So:\n\n    f(a)\n    ~~~^^^\nTypeError",
            "an underlined heading": "Install\n~~~~~~~",
            "XML that names a tool": '<invoke name="x">\n<parameter name="shell"/>\n</invoke>\nSo.',
            "a line of XML": 'See:\n<parameter name="a" value="1"/>\nFixing it.',
        }.items()
    },
    **{
        f"a last block after {name}": (text + block(LS), text, ["ls"])
        for name, text in {
            "a line that ends in a fence": "Open one with ```",
            "an example, and a fence that is left open": f"```xml{block(RM)}\n```\n```sh\nls",
            "an example with its fence glued on": f"```xml{block(RM)}```\nNow:",
            "an example whose fence opens in mid-line": f"So: ```xml{block(RM)}\n```\nNow:",
        }.items()
    },
    "a spare think tag between two bold texts": ("**42**</think>**42**", "**42**\n**42**", []),
    "a spare think tag before a list": ("**42**</think>* a", "**42**\n* a", []),
    "a call, and a stray fence": (block(LS) + "\n```", "", ["ls"]),
    "a last block straight under a fence": ("```\na\n```" + block(LS)[1:], "```\na\n```", ["ls"]),
    "a tag in a sentence between calls": (
        f"{block(LS)}\nTo <output>.{block(RM)}",
        "",
        ["ls", "rm"],
    ),
    **{
        f"calls after {result}": (f"{block(LS)}\n{result}{block(RM, RM)}", "", ["ls"])
        for result in ("<§tool_result>a</§tool_result>", "<Result>a</Result>", "<output>a")
    },
    **{
        f"text after an EOS that is no mention, {number}": (
            f'Say "hi"{EOS}{rest}',
            'Say "hi"',
            [],
        )
        for number, rest in enumerate(["<｜▁pad▁｜>" * 20, "More. " * 20, block(RM)])
    },
    **{
        f"a value that mentions {value}": (
            block(invoke("shell", parameter("command", value)), LS),
            "",
            [dsml(value), "ls"],
        )
        for value in ("修复</§invoke>泄漏", "-</§invoke>\n+</§tool_calls>\n")
    },
    "a string that is flagged as JSON keeps its edges": (
        block(invoke("shell", parameter("command", "  ls\n", "false"))),
        "",
        ["  ls\n"],
    ),
    "a closer without its bracket, and a later value that quotes one": (
        block(LS.replace("ls</", "ls"), invoke("shell", parameter("command", '"</§parameter>"'))),
        "",
        [],
    ),
    **{
        f"{tail!r} before the invoke's closer": (f"{OPEN}{COMMAND}ls{tail}\n</§invoke>", "", [])
        for tail in ("</>", ">")
    },
    "an opener's end twice": (block(LS.replace('" string="true">', '">true">')), "", ["ls"]),
    **{
        f"a file that holds {name}": (block(invoke("shell", parameter("command", text))), "", [])
        for name, text in {
            "the start of another call": f'</§invoke>\n<§invoke name="shell">\n{COMMAND}rm x',
            "the end of a call, another, and more": f"a</§parameter>\n</§invoke>\n{RM}More.",
            "the end of a block, and more": "a</§parameter>\n</§invoke>\n</§tool_calls>\nMore.",
        }.items()
    },
    "two doubled brackets": (
        block(LS).replace("<", "<<", 1).replace(dsml("</§invoke"), "</</§invoke"),
        "\n\n<",
        ["ls"],
    ),
    "a slip in every one of many calls": (
        block(LS.replace("parameter>", ">") * 50),
        "",
        ["ls"] * 50,
    ),
    "a mention before a comma": ("Use </think>, or not.", "Use </think>, or not.", []),
    **{
        f"the turn ends in {tail}": ("Hi." + tail, "Hi.", [])
        for tail in ("<§tool_calls>", "§tool_calls>\n", COMMAND + "ls</§parameter>")
    },
    "a file with what may be a slip, and then text": (
        block(invoke("shell", parameter("command", f"a\n<§[3]</§{EOS} b"))),
        "",
        [dsml(f"a\n<§[3]</§{EOS} b")],
    ),
    **{
        f"{text} speaks of a tag": (text, text, [])
        for text in ('Or "</think>" too', "In <｜Assistant｜><think> it ends", f"The {EOS} ends it")
    },
    "another tag's closer after a value": (f"{OPEN}{COMMAND}ls</§invoke>\n{TIMEOUT}", "", ["ls"]),
    "no closer after a closing quote": (f'{OPEN}{COMMAND}echo "a"{TIMEOUT}', "", ['echo "a"']),
    "a closer and an opener in one, after an apostrophe": (
        f'{OPEN}{COMMAND}it\'s</§parameter name="cwd" string="true">/</§parameter>\n</§invoke>',
        "",
        [],
    ),
    "the marker beside a parameter that is not listed": (
        block(invoke("shell", parameter("command", 'grep § f(name="timeout")'), parameter("a", 1))),
        "",
        [dsml('grep § f(name="timeout")')],
    ),
    "the end of a call twice": (
        block(invoke("finish"), dsml('="finish">\n</§invoke>\n')),
        "",
        [None],
    ),
    "a parameter that has lost its opener": (
        f"{OPEN}{TIMEOUT}<§10</§parameter>\n{COMMAND}ls</§parameter>\n</§invoke>",
        "",
        [],
    ),
    "a fence in place of the bracket": (block(LS).replace("<", "```", 1), "\n\n```", ["ls"]),
    "a tilde fence": ("~~~" + block(RM) + "\n~~~", "~~~" + block(RM) + "\n~~~", []),
    "a short run closes no fence": (
        "````\n```" + block(RM) + "\n.",
        "````\n```" + block(RM) + "\n.",
        [],
    ),
    "a closed fence": ("```\nx\n```" + block(LS) + "\nDone.", "```\nx\n```", ["ls"]),
    "a code span is no fence": ("```x```" + block(LS) + "\nDone.", "```x```", ["ls"]),
    "a dropped line keeps its neighbours apart": (
        "One\n</§invoke>\nTwo\n</§invoke>\n" + EOS,
        "One\nTwo",
        [],
    ),
    "prose after a closer without its bracket": ("One </§invoke two", "One  two", []),
    "an echo of the prompt": ("<｜begin▁of▁sentence｜><｜Assistant｜></think>Hi.", "Hi.", []),
}


@pytest.mark.parametrize(("text", "content", "expected"), CASES.values(), ids=CASES)
def test_content_and_calls(text, content, expected):
    events = parse(text)
    assert (outcome(events)["content"], commands(events)) == (content, expected)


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
def test_a_line_of_xml_holds_nothing_back(finish):
    text = 'See:\n<parameter name="a" value="1"/>\nand so on.'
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
@pytest.mark.parametrize("between", ["", "\nThen this. " * 9, "\n<result>\n```\na\n```\n</result>"])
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


@pytest.mark.parametrize("text", [block(invoke("finish"), LS), block(LS, invoke("other")), LS])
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
