"""What the benchmarks feed: completions split by the real tokenizer, and conversations."""

import json
import random
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import regex
from real_tokenizer import decode, encode, tokens_of
from support import TOOLS, block, invoke, parameter

TEXTS = Path(__file__).parent / "texts"
WORD = regex.compile(r" [a-z]+|\p{Han}+")
COMMANDS = ["ls", "git status", "pytest -x tests/test_import.py", 'grep -n "LIMIT" src/*.py | head']
CITIES = ["Oslo", "São Paulo", "杭州", "Cape Town"]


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


def shuffled(text):
    """The same tokens and layout, with the words in a seeded order."""
    tokens = tokens_of(text)
    words = [token for token in tokens if WORD.fullmatch(token)]
    random.Random(0).shuffle(words)
    return "".join(words.pop() if WORD.fullmatch(token) else token for token in tokens)


def prose(name):
    """A turn would end reasoning that only repeats its sample, as a loop."""
    return f"{shuffled(sample(name, 4000))}</think>{sample(name, 4000)}"


def agent_turn():
    return f"{sample('english.md', 85)}</think>I will check all three at once." + block(
        invoke(
            "shell", parameter("command", "git log -3 --stat"), parameter("timeout", 30, "false")
        ),
        invoke("forecast", parameter("city", "Tartu"), parameter("days", 3, "false")),
        invoke("shell", parameter("command", "grep -rn OFFSET src/importer")),
    )


def seeded_agent_turn(prose_tokens):
    """Three calls drawn at random, after this much reasoning and answer."""
    rng = random.Random(prose_tokens)

    def excerpt(name, length):
        text = (TEXTS / name).read_text(encoding="utf-8")
        start = rng.choice([0, *(match.end() for match in regex.finditer("\n+", text[:1000]))])
        return decode(encode(text[start:])[:length]).strip()

    def call():
        number, page = rng.randint(1, 120), excerpt("page.html", rng.randint(10, 60))
        command, city = rng.choice(COMMANDS), rng.choice(CITIES)
        calls = [
            invoke("shell", parameter("command", command)),
            invoke("shell", parameter("command", command), parameter("timeout", number, "false")),
            invoke("forecast", parameter("city", city), parameter("days", number, "false")),
            invoke("write_file", parameter("path", f"{number}.html"), parameter("content", page)),
        ]
        return rng.choice(calls)

    said = rng.randint(0, prose_tokens // 4)
    reasoning, answer = excerpt("english.md", prose_tokens - said), excerpt("english.md", said)
    return f"{reasoning}</think>{answer}" + block(call(), call(), call())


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
    "write_file 200k": lambda: write_file(200_000),
}
USUAL = list(COMPLETIONS)[:4]
# The report gives one range for the workloads whose names agree up to the `#`.
SEEDED = {f"agent turn #{size}": partial(seeded_agent_turn, size) for size in (5, 20, 60, 300)}
COMPLETIONS |= SEEDED
TIMED = [*USUAL, *SEEDED]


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
