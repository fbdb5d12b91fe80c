"""Inputs that would make a careless parser quadratic, each as a function of its size."""

from support import block, dsml, invoke, parameter

INVOKE = dsml('\n\n<§tool_calls>\n<§invoke name="shell">\n')
OPENER = dsml('<§parameter name="command" string="true">')
CALL = invoke("shell", parameter("command", "ls"))
END = dsml("</§parameter>\n</§invoke>\n</§tool_calls>")

AWKWARD = {
    "brackets": lambda n: "<" * 20 * n,
    "line breaks": lambda n: "\n" * 20 * n,
    "near-tags": lambda n: "<｜DSM </thin <invok " * n,
    "one endless tag": lambda n: dsml('<§invoke name="') + "shell_" * 3 * n,
    "wrappers": lambda n: dsml("\n<§tool_calls>") * n + "text",
    "false closers": lambda n: INVOKE + OPENER + dsml("</§parameter> no ") * n + END,
    "nested openers": lambda n: INVOKE + OPENER * n + END,
    "misspelt closers": lambda n: block(CALL.replace("parameter>", ">") * n),
    "unclosed drafts": lambda n: "<think>" + (INVOKE + OPENER + "ls") * n + "</think>Done.",
    "drafts and blocks": lambda n: ("\n" + CALL + block(CALL)) * n + "text",
    "open JSON strings": lambda n: block(invoke("shell", '{"\n').replace('l">', "l>") * n),
    "repeated values": lambda n: block(
        invoke("f", parameter("a", " " * 50 * n + "1", "false"), parameter("a", 1, "false") * n)
    ),
    "huge JSON value": lambda n: block(invoke("f", parameter("a", [[1, 2.5]] * 3 * n, "false"))),
    "damaged openers": lambda n: block(CALL.replace(dsml("<§parameter"), "<_parameter") * n),
    "damaged openers and closers": lambda n: block(CALL.replace("parameter", "param") * n),
    "wrecked closers": lambda n: block(CALL.replace(dsml("/§parameter"), "/_parameter") * n),
    "fresh starts": lambda n: (INVOKE + OPENER + "ls</think>") * n + block(CALL),
    "quoted openers": lambda n: INVOKE + OPENER + dsml('</§>\n<§param name="a" string="') * n + END,
    "markers": lambda n: dsml("§§tool_calls> ｜DS ") * n,
    "foreign calls": lambda n: '<tool_call>{"name": "\n' * n,
    "names in a quoting value": lambda n: INVOKE + OPENER + dsml("§ ") + "filename," * 3 * n + END,
    "blocks under fences": lambda n: ("\nSo: ```x" + block(CALL)[1:]) * n,
    "results between calls": lambda n: (block(CALL) + "<" * 9) * n + "<result>" + block(CALL),
    "quoted XML calls": lambda n: block(
        invoke(
            "shell", OPENER + '<parameter name="q">a</parameter>\n</invoke>\n' * n + dsml("</§>\n")
        )
    ),
    "calls": lambda n: block(CALL * n),
}
