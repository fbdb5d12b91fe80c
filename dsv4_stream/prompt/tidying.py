"""Tidying a conversation before it is written: merge, sort, drop."""

from itertools import groupby

from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import EarlierCall, Message


def joins(turn: Message, message: Message) -> bool:
    """Whether `message` becomes part of the turn before it."""
    return turn.role == "user" and (
        message.role == "tool" or (message.role == "user" and turn.task is None)
    )


def merge(messages: list[Message]) -> list[Message]:
    """Make each run of user and tool messages one user turn of `parts`."""
    turns: list[Message] = []
    parts: list[Message] = []
    for message in messages:
        if message.role != "user" and message.role != "tool":
            turns.append(message)
            continue
        if not turns or not joins(turns[-1], message):
            turn = Message("user", message.content)
            turn.index, turn.task, turn.has_tools = message.index, message.task, message.has_tools
            turn.parts = parts = []
            turns.append(turn)
        if message.parts is None:
            parts.append(message)
        else:
            parts.extend(message.parts)
    return turns


def sort_results(turns: list[Message]) -> None:
    """Put each merged turn's tool results into the order of the calls that they answer."""
    calls: list[EarlierCall] = []
    ranks: dict[str, int] | None = None
    for turn in turns:
        if turn.calls:
            calls, ranks = turn.calls, None
        elif turn.parts is not None and len(turn.parts) > 1:
            if ranks is None:
                ranks = _ranks(calls)
            _sort(turn.parts, ranks)


def sort_unmerged_results(messages: list[Message]) -> list[Message]:
    """The same for each run of tool messages, where there are no turns to hold them."""
    ordered: list[Message] = []
    ranks: dict[str, int] = {}
    for _, group in groupby(messages, lambda message: message.role):
        run = list(group)
        _sort(run, ranks)
        ordered += run
        if calls := run[-1].calls:
            ranks = _ranks(calls)
    return ordered


def _ranks(calls: list[EarlierCall]) -> dict[str, int]:
    return {call.id: rank for rank, call in enumerate(calls) if call.id}


def _sort(parts: list[Message], ranks: dict[str, int]) -> None:
    """Results trade places; all else stays. One that answers no call ranks with the first."""
    slots = [slot for slot, part in enumerate(parts) if part.role == "tool"]
    if len(slots) > 1:
        order = sorted([(ranks.get(parts[slot].call_id, 0), slot) for slot in slots])
        results = [parts[slot] for _, slot in order]
        for slot, result in zip(slots, results, strict=True):
            parts[slot] = result


def last_round_start(turns: list[Message], dialect: Dialect) -> int:
    """The index of the last message that asks the model something, or -1."""
    for index in range(len(turns) - 1, -1, -1):
        role, parts = turns[index].role, turns[index].parts
        if role == "user":
            if dialect.results_start_round or not parts or any(p.role == "user" for p in parts):
                return index
        elif role == "developer" or (role == "system" and dialect.system_turns and index > 0):
            return index
    return -1


def drop_old_instructions(turns: list[Message], dialect: Dialect) -> list[Message]:
    """Remove the `developer` messages of earlier rounds."""
    last = last_round_start(turns, dialect)
    return [turn for index, turn in enumerate(turns) if index >= last or turn.role != "developer"]
