"""What the benchmarks feed: completions split by the real tokenizer, and conversations."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from real_tokenizer import decode, encode, tokens_of
from support import TOOLS, block, invoke, parameter

TEXTS = Path(__file__).parent / "texts"


@dataclass(frozen=True)
class Workload:
    text: str
    ids: list
    tokens: list  # the text that each id adds; empty inside a character


def split(text):
    return Workload(text, encode(text), tokens_of(text))


def sample(name, token_count):
    """The text of a file, repeated or cut to about `token_count` tokens."""
    ids = encode((TEXTS / name).read_text(encoding="utf-8") + "\n")
    return decode((ids * (token_count // len(ids) + 1))[:token_count]).rstrip("\ufffd\n")


def prose(name):
    return f"{sample(name, 4000)}</think>{sample(name, 4000)}"


def agent_turn():
    return f"{sample('english.md', 85)}</think>I will check all three at once." + block(
        invoke(
            "shell", parameter("command", "git log -3 --stat"), parameter("timeout", 30, "false")
        ),
        invoke("forecast", parameter("city", "Tartu"), parameter("days", 3, "false")),
        invoke("shell", parameter("command", "grep -rn OFFSET src/importer")),
    )


def write_file(token_count):
    content = parameter("content", sample("page.html", token_count))
    return "Write the page.</think>" + block(
        invoke("write_file", parameter("path", "orders.html"), content)
    )


COMPLETIONS = {
    "prose, English": lambda: prose("english.md"),
    "prose, Chinese": lambda: prose("chinese.md"),
    "agent turn": agent_turn,
    "write_file 4k": lambda: write_file(4_000),
    "write_file 40k": lambda: write_file(40_000),
    "write_file 200k": lambda: write_file(200_000),
}
USUAL = list(COMPLETIONS)[:4]


@cache
def completion(name):
    return split(COMPLETIONS[name]())


def conversation(length, result_tokens=120):
    """A request body with an agent's history of `length` messages."""
    messages = [{"role": "system", "content": "You maintain the importer."}]
    reasoning, result = sample("english.md", 60), sample("page.html", result_tokens)
    while len(messages) < length:
        call_id = f"call_{len(messages)}"
        arguments = json.dumps({"command": f"sed -n {len(messages)}p import.log", "timeout": 30})
        function = {"name": "shell", "arguments": arguments}
        call = {"id": call_id, "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": "Done.", "reasoning_content": reasoning},
            {"role": "user", "content": "And what does the next line say?"},
            {
                "role": "assistant",
                "content": "",
                "reasoning_content": reasoning,
                "tool_calls": [call],
            },
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    messages[1] = {"role": "user", "content": "Why is the import slow?"}
    del messages[2]
    return {"model": "DeepSeek-V4-Pro", "messages": messages, "tools": TOOLS}
