"""Writing text that a model or a user wrote, so that a terminal never acts on it."""

import json
import re
import sys

# Control characters but tab and line feed, and those that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """`text` with active characters spelt out. Inside a JSON string that changes nothing."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: object) -> None:
    print(inert(json.dumps(value, ensure_ascii=False)), flush=True)


def complain(message: str) -> None:
    print("dsv4-stream:", inert(message).replace("\n", "\\n"), file=sys.stderr)
