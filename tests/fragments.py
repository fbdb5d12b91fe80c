"""The pieces from which the property tests and the fuzzer build arbitrary turns."""

from support import EOS, dsml

FRAGMENTS = [
    dsml(fragment)
    for fragment in (
        *("\n", "\n", "\n\n", "\r\n", "\r", " ", "  ", "\t", "word", "é", "漢", "🙂", "3", "."),
        *("<", "</", ">", "/>", '"', "\\", "{", "}", "[", "]", ":", ",", "=", "|", "｜", "§"),
        *("`", "```", "\n```\n", "\n~~~\n", "\n- ", "DSML", "<|DSML|", "< ", "<inv", "<｜", "True"),
        *("<think>", "</think>", EOS, "<｜User｜>", "<｜Assistant｜>", "<tool_result>"),
        *("<｜begin▁of▁sentence｜>", "<§", "</§", "</§>", "</§inv>", "</§parameter", "<§x y=1>"),
        *("\n\n<§tool_calls>", "\n\n<§tool_calls>\n", "<§tool_calls>", "\n</§tool_calls>"),
        *("\n<tool_calls>", "</tool_calls>", "\n<§tool", "<§ calls>", '\n<§invoke name="f {'),
        *('\n<§invoke name="shell">', '<§invoke name="finish"/>', '\n<§invoke name="other">'),
        *('\n<invoke name="shell">', "\n</§invoke>", "\n</§invoke>", "</invoke>"),
        *('\n<§parameter name="command" string="true">', '<§parameter name="command">'),
        *('\n<§parameter name="timeout" string="false">', '\n<parameter name="command">'),
        *('\n<§parameter name="arguments" string="false">', "\n<§parameter>", "</parameter>"),
        *("<§>", "parameter>", "§tool_calls>", ' string="true">', '\n<§param name="timeout"'),
        *("\n<tool_call>", '\n<tool_call name="shell">', "</tool_call>", "<｜end▁of▁thinking｜>"),
        *("</§parameter>", "</§parameter>", '{"command": "ls"}', '{"command": "', "{'a': None}"),
        *("(", ")", "“", "”", "\n```sh\n", "\n    ```\n", "<result>"),
    )
]
