"""One reply, chunk by chunk. Each of its choices is repaired on its own."""

from typing import Any, Final

from dsv4_stream.repair.choices import ChoiceRepair, OnFault
from dsv4_stream.repair.objects import changed, fields_of, is_object
from dsv4_stream.repair.reasoning import DETAILS, REASONING_KEYS
from dsv4_stream.repair.texts import Offer

_THOUGHT_KEYS: Final = (*REASONING_KEYS, DETAILS)


class Repairer:
    """Repairs one reply. `part` is "delta" for its chunks, or "message" for all of it at once.

    What has not the shape of a Chat reply is passed on as it is.
    """

    def __init__(self, offer: Offer, on_fault: OnFault | None, part: str = "delta") -> None:
        self.choices: dict[int, ChoiceRepair] = {}
        self._offer = offer
        self._on_fault = on_fault
        self._part = part
        self._blank: Any = None  # the last chunk given out
        self._around_piece: object = None  # if it had only a piece of a call, all its other fields
        self._latest: dict[int, tuple[Any, Any]] = {}  # each choice's last chunk, and itself

    def repair(self, chunk: Any) -> list[Any]:
        """The chunks to send in place of this one: just itself, if that is right."""
        fields = fields_of(chunk)
        given = fields.get("choices")
        if fields.get("error"):
            for each in self.choices.values():
                each.has_failed = True
            return [*self.rest(), chunk]
        if not (given and isinstance(given, list)):
            return [chunk]
        delta = fields_of(fields_of(given[0]).get("delta") if len(given) == 1 else None)
        pieces = delta.get("tool_calls")
        around = _around_piece(fields, given[0], delta) if isinstance(pieces, list) else None
        if (
            around is not None
            and around == self._around_piece
            and all(map(is_object, pieces or ()))
        ):
            # Copying an SDK's chunk for every token of a call would double the cost of repair.
            for piece in pieces or ():
                self.choices[_index_of(given[0])].host.add(piece, False)
            return [self._blank]
        is_whole, repaired, is_same = self._part == "message", [], True
        for place, choice in enumerate(given):
            index = place if is_whole else _index_of(choice)
            if index not in self.choices:
                self.choices[index] = ChoiceRepair(self._offer, self._on_fault, self._part)
            if is_object(choice):
                self._latest[index] = chunk, choice
                repaired.append(self.choices[index].repair(choice, is_whole))
            else:
                repaired.append(choice)
            is_same = is_same and repaired[-1] is choice
        self._around_piece = None
        if is_same:
            return [chunk]
        self._blank = changed(chunk, {"choices": repaired})
        if around is not None and _is_blank(repaired[0]) and _is_blank(given[0]):
            self._around_piece = around
        return [self._blank] if is_whole else _reasoning_first(self._blank, repaired)

    def rest(self) -> list[Any]:
        """Chunks for what is still held back when a stream ends with no `finish_reason`."""
        chunks: list[Any] = []
        for index, (chunk, last) in self._latest.items():
            if not self.choices[index].is_over:
                empty = _with_only(last, {})
                choice = self.choices[index].repair(empty, is_last=True)
                if choice is not empty:
                    rest = changed(chunk, {"choices": [choice], "usage": None})
                    chunks += _reasoning_first(rest, [choice])
        return chunks


def _index_of(choice: object) -> int:
    index = fields_of(choice).get("index")
    return index if isinstance(index, int) else 0


def _reasoning_first(chunk: Any, choices: list[Any]) -> list[Any]:
    """Clients read a delta's reasoning or else its content, so none may have both."""
    thoughts, others = [], list(choices)
    for place, choice in enumerate(choices):
        delta = fields_of(choice).get("delta")
        fields = fields_of(delta)
        if fields.get("content") and (keys := [key for key in _THOUGHT_KEYS if fields.get(key)]):
            keys += ["role"] if fields.get("role") else []
            thoughts.append(_with_only(choice, {key: fields[key] for key in keys}))
            others[place] = changed(choice, {"delta": changed(delta, dict.fromkeys(keys))})
    if not thoughts:
        return [chunk]
    return [
        changed(chunk, {"choices": thoughts, "usage": None}),
        changed(chunk, {"choices": others}),
    ]


def _with_only(choice: Any, fields: dict[str, Any]) -> Any:
    """The choice, with nothing in it but these fields of its delta."""
    delta = fields_of(choice).get("delta")
    empty: Any = changed(type(delta)() if is_object(delta) else {}, fields)
    choice = changed(choice, {"delta": empty, "logprobs": None, "finish_reason": None})
    return {**choice, "finish_reason": None} if isinstance(choice, dict) else choice


def _around_piece(chunk: dict[str, Any], choice: object, delta: dict[str, Any]) -> object:
    return (
        {**chunk, "choices": None},
        {**fields_of(choice), "delta": None},
        {**delta, "tool_calls": None},
    )


def _is_blank(choice: object) -> bool:
    fields = fields_of(choice)
    texts = map(fields_of(fields.get("delta")).get, ("content", *_THOUGHT_KEYS))
    return not (fields.get("finish_reason") or any(texts))
