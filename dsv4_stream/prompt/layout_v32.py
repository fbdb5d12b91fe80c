"""The layout of V3.2: tool results follow the calls, and every user message gets a header."""

from typing import final

from dsv4_stream.errors import PromptError
from dsv4_stream.format.dialects import V32_DEVELOPER_LEAD, V32_RESULTS, V32_RESULTS_END
from dsv4_stream.prompt.controls import THINK, THINK_END, USER
from dsv4_stream.prompt.layout import Layout
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.style import Style
from dsv4_stream.prompt.tools import instructions


@final
class V32Layout(Layout):
    def __init__(self, turns: list[Message], style: Style) -> None:
        super().__init__(turns, style, True)
        # At each tool result, how many calls are still unanswered, its own included.
        self._unanswered: list[int] = []
        count = 0
        for turn in turns:
            self._unanswered.append(count)
            count = count - 1 if turn.role == "tool" else len(turn.calls or ())

    def write_turn(self, index: int, turn: Message) -> None:
        role, fragments = turn.role, self.fragments
        if role == "tool":
            self._write_result(index, turn)
            return
        if role == "assistant":
            self._write_assistant(index, turn)
        elif role == "user":
            fragments += [USER, turn.content]
        elif role == "system":
            fragments += [turn.content, *instructions(turn, self.style)]
        else:
            content = self.developer_content(turn)
            fragments += [USER, *instructions(turn, self.style), V32_DEVELOPER_LEAD, content]
        if role in ("user", "developer") or (self.style.serving and self.is_answer(index + 1)):
            self.note_header(index + 1)
            self.write_header(self._opens_reasoning(index + 1))

    def _write_assistant(self, index: int, turn: Message) -> None:
        with_reasoning = self.keeps_reasoning(index)
        if with_reasoning and not (turn.reasoning or turn.calls or self.style.serving):
            problem = "in v3.2 a message of the current round needs reasoning or calls"
            raise PromptError(turn.place(".reasoning_content"), problem)
        self.write_answer(turn, with_reasoning)

    def _write_result(self, index: int, turn: Message) -> None:
        if self.style.serving:
            is_last = self.role_at(index + 1) != "tool"
        elif self._unanswered[index] > 0:
            is_last = self._unanswered[index] == 1
        else:
            raise PromptError(turn.place(""), "this tool result answers no call just before it")
        if index == 0 or self.role_at(index - 1) != "tool":
            self.fragments += ["\n\n", V32_RESULTS]
        self.fragments += ["\n<result>", turn.content, "</result>"]
        if is_last:
            self.fragments.append(V32_RESULTS_END)
            self.note_header(index + 1)
            self.fragments.append(THINK if self._opens_reasoning(index + 1) else THINK_END)

    def _opens_reasoning(self, index: int) -> bool:
        # The reference opens it for whatever comes next, and only an answer closes it.
        return self.keeps_reasoning(index) and (self.is_answer(index) or not self.style.serving)
