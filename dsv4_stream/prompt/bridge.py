"""From one turn's ids to the next prompt's, without tokenizing any of them again.

Every boundary that matters is a control token, and no text merges across one. So a turn
can be closed, and its reasoning cut out, by looking at ids alone.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar, final

from dsv4_stream.format import dialects
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import EarlierCall, Message
from dsv4_stream.prompt.style import Style
from dsv4_stream.prompt.tools import tools_section

_T = TypeVar("_T")


def stand_in_history(
    new_messages: list[Message], style: Style, call_ids: Sequence[str], has_tools: bool
) -> list[Message]:
    """A question and its answer, with all that new messages need to know of the real ones."""
    if style.dialect.is_v32:  # where results are counted, and not sorted
        call_ids = ["" for _ in takewhile(lambda message: message.role == "tool", new_messages)]
    answer = Message("assistant", calls=[EarlierCall("", None, str(each)) for each in call_ids])
    answer.has_tools = has_tools
    return [Message("user"), answer]


@final
class HistoryEditor:
    """Edits the ids of a conversation, given those of one tokenizer's control tokens."""

    def __init__(self, control_ids: dict[str, int]) -> None:
        self._controls = frozenset(control_ids.values())
        # A token that is missing is in no prompt, and is refused when one needs it.
        self._eos = control_ids.get(dialects.EOS, -1)
        self._assistant = control_ids.get(dialects.ASSISTANT, -1)
        self._reminder = control_ids.get(dialects.REMINDER, -1)
        self._action = control_ids.get(dialects.TASKS["action"], -1)
        self._think = control_ids.get(dialects.THINK, -1)
        self._think_end = control_ids.get(dialects.THINK_END, -1)

    def close(self, prompt: list[int], completion: list[int]) -> tuple[list[int], list[int]]:
        """A completion up to its EOS, and the closers that it lacks if it was cut."""
        end = _find(completion, self._eos, 0, len(completion))
        if end < len(completion) or (not completion and prompt[-1:] == [self._eos]):
            return completion[: end + 1], []
        if self._think_end not in completion and self._ends_in_reasoning(prompt):
            return completion, [self._think_end, self._eos]
        return completion, [self._eos]

    def _ends_in_reasoning(self, prompt: list[int]) -> bool:
        for token in reversed(prompt):
            if token in (self._think, self._think_end, self._action, self._eos):
                return token == self._think
        return False

    def offers_tools(
        self, prompt: list[int], style: Style, encode: Callable[[list[Segment]], list[int]]
    ) -> bool:
        """Whether the prompt has a section on tools: no text can spell its think tags."""
        section = to_segments(tools_section([], style.dialect))
        first = section.index(Segment(dialects.THINK, True))
        telltale = encode(section[first : first + 3])
        return any(
            prompt[start : start + len(telltale)] == telltale for start in self._thinks(prompt)
        )

    def reasonings(self, ids: list[int]) -> list[tuple[int, int]]:
        """Where each answer's `<think>` and `</think>` are."""
        spans: list[tuple[int, int]] = []
        for start in self._thinks(ids):
            if (not spans or start > spans[-1][1]) and self._opens_reasoning(ids, start):
                end_of_turn = _find(ids, self._eos, start, len(ids))
                end = _find(ids, self._think_end, start, end_of_turn)
                if end < end_of_turn:
                    spans.append((start, end))
        return spans

    def _opens_reasoning(self, ids: list[int], start: int) -> bool:
        """Whether a `<think>` follows a header, or v3.2's results, and only reasoning follows."""
        if ids[start + 1] in (self._reminder, self._action):
            return False
        for position in range(start - 1, -1, -1):
            if ids[position] in self._controls:
                return ids[position] in (self._assistant, self._eos)
        return False

    def _thinks(self, ids: list[int]) -> Iterator[int]:
        position = -1
        while (position := _find(ids, self._think, position + 1, len(ids))) < len(ids):
            yield position


def without(items: list[_T], spans: list[tuple[int, int]]) -> list[_T]:
    kept: list[_T] = []
    position = 0
    for start, end in spans:
        kept += items[position:start]
        position = end
    return kept + items[position:] if spans else items


def _find(ids: list[int], token: int, start: int, end: int) -> int:
    """Where `token` first is between `start` and `end`, or else `end`."""
    try:
        return ids.index(token, start, end)
    except ValueError:
        return end
