"""Excerpts of real Markdown and code, with other models' markup among their lines."""

import random
import sysconfig
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

LOOK_ALIKES = [
    'Qwen writes <tool_call>{"name": "shell"}',
    '<tool_call>{"name": "x", "arguments": {',
    "<tool_call>{name}",
    '<tool_call>\n{"name": "{{ tool.name }}"',
    "<think>{{ x }}",
    '<invoke name="x">\n<parameter name="command">',
    '<function_calls>\n<invoke name="{name}">\n<parameter name="a" string="true">',
    'PATTERN = re.compile(r\'<invoke name="(.*?)"><parameter name="command">\')',
    '<parameter name="command">',
    '<invoke name="x"><parameter name="y">1</parameter></invoke>\n' * 30,
    "</think>{",
    'x <tool_result><invoke name="shell"><parameter name="command">',
    '<parameter name="shell">',
]


@cache
def real_texts():
    """The READMEs of the installed packages, and some of Python's own sources."""
    pages = [each.read_text("METADATA") or "" for each in distributions()]
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("xml/*/*.py"))
    texts = sorted(pages) + [path.read_text(encoding="utf-8") for path in sources]
    return [text.splitlines(True) for text in texts if "DSML" not in text and len(text) > 2000]


def excerpts(count, look_alikes):
    rng = random.Random(count)
    for _ in range(count):
        lines = rng.choice(real_texts())
        start = rng.randrange(len(lines))
        lines = lines[start : start + rng.randint(1, 60)]
        for _ in range(rng.randint(0, 2)):
            lines.insert(rng.randint(0, len(lines)), rng.choice(look_alikes) + "\n")
        yield "So. " + "".join(lines).removesuffix("\n" * rng.randint(0, 1))
