"""What the layouts of all dialects share: the start, answers, and which reasoning is kept."""

from dsv4_stream.errors import PromptError
from dsv4_stream.prompt.calls import CallWriter
from dsv4_stream.prompt.controls import ASSISTANT, EOS, SYSTEM, THINK, THINK_END
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.origins import NO_MESSAGE, Origin
from dsv4_stream.prompt.style import Style
from dsv4_stream.prompt.tidying import last_round_start


class Layout:
    """Appends the turns of a tidied conversation to `fragments`."""

    def __init__(self, turns: list[Message], style: Style, drops_reasoning: bool) -> None:
        self.fragments: list[str] = []
        self.images: list[str] = []  # the URL for each image token among them
        self.turns = turns
        self.style = style
        self._last_dropped = last_round_start(turns, style.dialect) if drops_reasoning else -1
        self._calls = CallWriter(self.fragments, style)
        self.notes_origins = False
        self.origins = [Origin(0, NO_MESSAGE, False)]

    def write(self, first: int, end: int) -> None:
        effort = self.style.effort_text()
        if first == 0:
            self._write_start(effort)
        for index in range(first, end):
            turn = self.turns[index]
            if turn.error is not None:
                raise turn.error
            self.note_origin(turn.index, turn.role == "assistant" and turn.is_trained_on)
            self.write_turn(index, turn)

    def write_turn(self, index: int, turn: Message) -> None:
        """Write a turn, and the header of the answer to it if one is due."""
        raise NotImplementedError

    def note_origin(self, message_index: int, is_sampled: bool = False) -> None:
        if self.notes_origins:
            self.origins.append(Origin(len(self.fragments), message_index, is_sampled))

    def note_header(self, index: int) -> None:
        """What opens the answer at `index` belongs to it, though the model did not write it."""
        if self.notes_origins:
            is_written = self.role_at(index) == "assistant"
            self.note_origin(self.turns[index].index if is_written else NO_MESSAGE)

    def _write_start(self, effort: str) -> None:
        first_role = self.role_at(0)
        if self.style.dialect.system_turns and (self.style.is_thinking or first_role == "system"):
            self.fragments.append(SYSTEM)
        self.fragments.append(effort)
        if self.style.serving and self.is_answer(0):
            self.write_header(self.keeps_reasoning(0))

    def write_header(self, opens_reasoning: bool) -> None:
        self.fragments.append(ASSISTANT)
        self.fragments.append(THINK if opens_reasoning else THINK_END)

    def write_answer(self, answer: Message, with_reasoning: bool) -> None:
        if with_reasoning:
            self.fragments.append(answer.reasoning)
            self.fragments.append(THINK_END)
        self.fragments.append(answer.content)
        if answer.calls:
            self._calls.write_block(answer.calls, answer)
        if answer.has_eos:
            self.fragments.append(EOS)

    def role_at(self, index: int) -> str:
        return self.turns[index].role if index < len(self.turns) else ""

    def is_answer(self, index: int) -> bool:
        """Whether the model speaks at `index`: in an earlier answer, or in the one to come."""
        return index == len(self.turns) or self.turns[index].role == "assistant"

    def keeps_reasoning(self, index: int) -> bool:
        return self.style.is_thinking and index > self._last_dropped

    def developer_content(self, turn: Message) -> str:
        if not turn.content:
            raise PromptError(turn.place(".content"), "a developer message needs content")
        return turn.content
