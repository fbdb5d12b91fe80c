"""A recorded completion: one line of a log."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from dsv4_stream.format.dialects import DIALECTS, THINKING_MODES, DialectName, ThinkingMode
from dsv4_stream.format.json_text import load_json

_CHOICES: dict[str, tuple[str, ...]] = {
    "thinking_mode": THINKING_MODES,
    "dialect": tuple(DIALECTS),
    "finish_reason": ("stop", "tool_calls", "length", "abort", "content_filter"),
}


@dataclass(frozen=True)
class Record:
    """The raw text, and what the log says about it, if anything."""

    text: str
    finish: Literal["stop", "length"] | None
    thinking_mode: ThinkingMode | None
    dialect: DialectName | None
    tools: list[Any] | None


def write_record(record: Record, **notes: object) -> str:
    """The line that `read_record` reads. It ignores the `notes`."""
    return json.dumps({**notes, **vars(record)}) + "\n"


def read_record(line: str) -> Record:
    """Read a JSON string, an object with `text`, or a `/v1/completions` response."""
    return as_record(load_json(line))


def as_record(value: Any) -> Record:
    match value:
        case str(text):
            fields: dict[str, Any] = {"text": text}
        case {"text": str()} as found:
            fields = dict(found)
        case {"choices": [{"text": str()} as choice]} as found:
            fields = {**found, **choice}
        case {"choices": [_, _, *_]}:
            raise ValueError("the response has several choices; give each a line of its own")
        case _:
            raise ValueError('expected a JSON string, or an object with the completion as "text"')
    fields["finish_reason"] = fields.get("finish_reason") or fields.get("finish") or None
    for key, choices in _CHOICES.items():
        if fields.get(key) not in (None, *choices):
            raise ValueError(f"{key} must be one of {', '.join(choices)}, not {fields[key]!r}")
    if not isinstance(fields.get("tools"), list | None):
        raise ValueError("tools must be a list")
    reason = fields["finish_reason"]
    return Record(
        text=fields["text"],
        finish=None if reason is None else "stop" if reason in ("stop", "tool_calls") else "length",
        thinking_mode=fields.get("thinking_mode"),
        dialect=fields.get("dialect"),
        tools=fields.get("tools"),
    )
