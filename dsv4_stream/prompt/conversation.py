"""Tidying a conversation before it is written: check, merge, sort, drop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, final

from dsv4_stream.dialects import Dialect
from dsv4_stream.prompt.fields import (
    Message,
    check_content,
    expect_list,
    expect_object,
    expect_text,
    reasoning_of,
)

_KEYS_A_TURN_KEEPS: Final = ("content", "task", "wo_eos", "mask")
_ROLES_THAT_OUTLIVE_THEIR_ROUND: Final = ("system", "user", "tool", "assistant", "latest_reminder")


@final
class Entry:
    """A message, and where the caller will find it."""

    def __init__(self, message: Message, role: str, place: str) -> None:
        self.message = message
        self.role = role
        self.place = place
        self.tools_place = ""  # set if its tools were passed apart from it


def check(messages: object, name: str, dialect: Dialect) -> list[Entry]:
    entries: list[Entry] = []
    for index, each in enumerate(expect_list(messages, name)):
        place = f"{name}[{index}]"
        message = expect_object(each, place)
        role = expect_text(message.get("role"), place + ".role")
        check_content(message.get("content"), place + ".content", dialect, role == "tool")
        if role == "assistant":
            reasoning_place = place + ".reasoning_content"
            reasoning = expect_text(reasoning_of(message), reasoning_place)
            check_content(reasoning, reasoning_place, dialect, False)
        elif role == "user" and dialect.rich_messages and message.get("content_blocks") is not None:
            blocks = expect_list(message["content_blocks"], place + ".content_blocks")
            check_content(blocks, place + ".content_blocks", dialect, False)
        entries.append(Entry(message, role, place))
    return entries


def merge(entries: list[Entry], dialect: Dialect) -> list[Entry]:
    """Make each run of user and tool messages one user turn of `content_blocks`."""
    merged: list[Entry] = []
    for entry in entries:
        if entry.role not in ("user", "tool"):
            merged.append(entry)
            continue
        blocks = _blocks(entry, dialect)
        turn = merged[-1].message if merged and merged[-1].role == "user" else None
        if turn is not None and (entry.role == "tool" or turn.get("task") is None):
            turn["content_blocks"].extend(blocks)
            continue
        turn = {"role": "user"}
        if entry.role == "user":
            keys = tuple(entry.message) if dialect.rich_messages else _KEYS_A_TURN_KEEPS
            turn.update({key: entry.message[key] for key in keys if key in entry.message})
        turn["content_blocks"] = blocks
        merged.append(Entry(turn, "user", entry.place))
    return merged


def _blocks(entry: Entry, dialect: Dialect) -> list[Message]:
    message = entry.message
    content = message.get("content", "")
    if entry.role == "tool":
        call_id = message.get("tool_call_id", "")
        return [{"type": "tool_result", "tool_use_id": call_id, "content": content}]
    if dialect.rich_messages and message.get("content_blocks") is not None:
        return [dict(block) for block in message["content_blocks"]]
    if isinstance(content, (list, tuple)):
        return [dict(part) for part in content]
    return [{"type": "text", "text": content}]


def sort_results(entries: list[Entry]) -> None:
    """Put each turn's tool results into the order of the calls that they answer."""
    calls: Any = None
    for entry in entries:
        if entry.role == "assistant":
            calls = entry.message.get("tool_calls") or calls
        elif entry.role == "user" and isinstance(calls, (list, tuple)):
            blocks = entry.message.get("content_blocks") or []
            if len(blocks) > 1:
                _sort_blocks(blocks, {_call_id(call): rank for rank, call in enumerate(calls)})


def _sort_blocks(blocks: list[Message], ranks: dict[str, int]) -> None:
    ranks.pop("", None)
    slots = [slot for slot, block in enumerate(blocks) if block.get("type") == "tool_result"]
    order = sorted([(ranks.get(str(blocks[slot].get("tool_use_id")), 0), slot) for slot in slots])
    results = [blocks[slot] for _, slot in order]
    for slot, result in zip(slots, results, strict=True):
        blocks[slot] = result


def _call_id(call: object) -> str:
    if not isinstance(call, (dict, Mapping)):
        return ""
    function = call.get("function")
    return str(call.get("id") or (isinstance(function, Mapping) and function.get("id")) or "")


def last_round_start(entries: list[Entry], dialect: Dialect) -> int:
    """The index of the last message that asks the model something, or -1."""
    for index in range(len(entries) - 1, -1, -1):
        role = entries[index].role
        if role == "user":
            blocks = entries[index].message.get("content_blocks") or [{"type": "text"}]
            if dialect.results_start_round or any(each.get("type") == "text" for each in blocks):
                return index
        elif (role == "developer" and role in dialect.roles) or (
            role == "system" and dialect.system_turns and index > 0
        ):
            return index
    return -1


def drop_old_instructions(entries: list[Entry], dialect: Dialect) -> list[Entry]:
    """Remove what only mattered to earlier rounds, such as `developer` messages."""
    last = last_round_start(entries, dialect)
    return [
        entry
        for index, entry in enumerate(entries)
        if index >= last or entry.role in _ROLES_THAT_OUTLIVE_THEIR_ROUND
    ]
