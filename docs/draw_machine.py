"""Redraws the diagram and the table in `state-machine.md` from the parser's own table."""

from pathlib import Path

from dsv4_stream.parsing.machine.table import OTHERWISE, TABLE

PAGE = Path(__file__).with_name("state-machine.md")
GENERATED_FROM_HERE = "<!-- The rest is written by `make docs`. -->\n"


def generated():
    edges = {}
    table = ["| State | Lexeme | Action | May lead to |", "|---|---|---|---|"]
    for state, row in TABLE.items():
        for rule in row.rules:
            kinds = "otherwise" if rule.kinds == OTHERWISE else rule.kinds[0].name.lower()
            action = f"{rule.action.__module__.rpartition('.')[2]}.{rule.action.__name__}"
            targets = [target.name for target in rule.leads_to]
            table.append(f"| {state.name} | {kinds} | `{action}` | {', '.join(targets)} |")
            edges.setdefault(state.name, {}).update(dict.fromkeys(targets))
    arrows = [f"    {name} --> {' & '.join(targets)}" for name, targets in edges.items() if targets]
    return "\n".join(["", "```mermaid", "flowchart TD", *arrows, "```", "", *table, ""])


def redrawn():
    written = PAGE.read_text(encoding="utf-8").partition(GENERATED_FROM_HERE)[0]
    return written + GENERATED_FROM_HERE + generated()


if __name__ == "__main__":
    PAGE.write_text(redrawn(), encoding="utf-8")
