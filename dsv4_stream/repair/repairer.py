"""One reply, chunk by chunk. Each of its choices is repaired on its own."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from dsv4_stream.repair.choices import Choice, OnFault
from dsv4_stream.repair.objects import changed, fields_of, get
from dsv4_stream.repair.texts import REASONING_KEYS

_T = TypeVar("_T")


class Repairer:
    """Repairs one reply. `part` is "delta" for its chunks, or "message" for all of it at once."""

    def __init__(
        self, tools: Iterable[object] | None, on_fault: OnFault | None, part: str = "delta"
    ) -> None:
        if isinstance(tools, (str, dict)):
            raise TypeError(f"tools must be a list of tools, not {type(tools).__name__}")
        self.tools = list(tools or ())
        self.choices: dict[object, Choice] = {}
        self._on_fault = on_fault
        self._part = part
        self._blank: Any = None  # the last chunk given out
        self._around_piece: object = None  # if it had only a piece of a call, all its other fields
        self._latest: dict[object, tuple[Any, Any]] = {}  # each choice's last chunk, and itself

    def repair(self, chunk: _T) -> _T:
        """The chunk to send in place of this one: itself, if that is right."""
        given = get(chunk, "choices")
        if not (self.tools and isinstance(given, list)):
            return chunk
        delta = get(given[0], "delta") if len(given) == 1 else None
        pieces = None if delta is None else get(delta, "tool_calls")
        around = _around_piece(chunk, given[0], delta) if pieces else None
        if around is not None and around == self._around_piece:
            # Copying an SDK's chunk for every token of a call would double the cost of repair.
            for piece in pieces or ():
                self.choices[get(given[0], "index") or 0].host.add(piece, False)
            return self._blank  # type: ignore[no-any-return]
        is_whole, repaired, is_same = self._part == "message", [], True
        for place, each in enumerate(given):
            index = place if is_whole else get(each, "index") or 0
            if index not in self.choices:
                self.choices[index] = Choice(self.tools, self._on_fault, self._part)
            self._latest[index] = chunk, each
            repaired.append(self.choices[index].repair(each, is_whole))
            is_same = is_same and repaired[-1] is each
        result = chunk if is_same else changed(chunk, {"choices": repaired})
        is_blank = around is not None and _is_blank(repaired[0]) and _is_blank(given[0])
        self._blank, self._around_piece = result, around if is_blank and not is_same else None
        return result

    def rest(self) -> Iterator[Any]:
        """Chunks for what is still held back when a stream ends with no `finish_reason`."""
        for index, (chunk, last) in self._latest.items():
            if not self.choices[index].is_over:
                empty = changed(last, {"delta": type(get(last, "delta") or {})(), "logprobs": None})
                choice = self.choices[index].repair(empty, is_last=True)
                if choice is not empty:
                    yield changed(chunk, {"choices": [choice], "usage": None})


def _around_piece(chunk: object, choice: object, delta: object) -> object:
    return (
        {**fields_of(chunk), "choices": None},
        {**fields_of(choice), "delta": None},
        {**fields_of(delta), "tool_calls": None},
    )


def _is_blank(choice: object) -> bool:
    texts = map(fields_of(get(choice, "delta")).get, ("content", *REASONING_KEYS))
    return not (get(choice, "finish_reason") or any(texts))
