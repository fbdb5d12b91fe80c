"""Redraws the diagram and the table in `state-machine.md` from the parser's own table."""

from collections import defaultdict
from pathlib import Path

from dsv4_stream.parsing.machine.table import OTHERWISE, PROSE, TABLE

PAGE = Path(__file__).with_name("state-machine.md")
GENERATED_FROM_HERE = "<!-- The rest is written by `make docs`. -->\n"


def rows():
    """Each rule that can apply: its state, its kinds, its action and its other outcomes."""
    for state, rules in TABLE.items():
        taken = set()
        for rule in rules:
            kinds = [kind.name for kind in rule.kinds if kind not in taken]
            taken.update(rule.kinds)
            targets = [target.name for target in rule.leads_to if target is not state]
            if set(PROSE) <= set(rule.leads_to):
                targets = [name for name in targets if name not in [s.name for s in PROSE]]
                targets.append("prose")
            action = f"{rule.action.__module__.rpartition('.')[2]}.{rule.action.__name__}"
            if kinds:
                yield (
                    state.name,
                    ["otherwise"] if rule.kinds == OTHERWISE else kinds,
                    action,
                    targets,
                )


def generated():
    edges = defaultdict(list)
    table = ["| State | Lexeme | Action | May lead to |", "|---|---|---|---|"]
    sections = [state.name for state in PROSE]
    for state, kinds, action, targets in rows():
        table.append(f"| {state} | {', '.join(kinds)} | `{action}` | {', '.join(targets)} |")
        for target in targets:
            # The three sections share their ways out, so those are drawn once.
            leaves_prose = state in sections and target not in sections
            labels = edges["prose" if leaves_prose else state, target]
            labels += [kind for kind in kinds if kind not in labels]
    diagram = [
        "flowchart TD",
        "    subgraph prose",
        *(f"        {name}" for name in sections),
        "    end",
        *(f'    {a} -->|"{label(kinds)}"| {b}' for (a, b), kinds in edges.items()),
    ]
    return "\n".join(["", "```mermaid", *diagram, "```", "", *table, ""])


def label(kinds):
    return ", ".join(kinds[:3]).lower() + ", …" * (len(kinds) > 3)


def redrawn():
    written = PAGE.read_text(encoding="utf-8").partition(GENERATED_FROM_HERE)[0]
    return written + GENERATED_FROM_HERE + generated()


if __name__ == "__main__":
    PAGE.write_text(redrawn(), encoding="utf-8")
