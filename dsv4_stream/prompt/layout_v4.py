"""The layout since V4: tool results are part of a user turn, and a turn may ask for a task."""

from typing import final

from dsv4_stream.errors import PromptError, UnsupportedError
from dsv4_stream.format.dialects import TOOL_RESULT, TOOL_RESULT_END
from dsv4_stream.prompt.controls import EXTRACTED_URL, IMAGE, REMINDER, SYSTEM, TASKS, USER
from dsv4_stream.prompt.layout import Layout
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.tools import instructions


@final
class V4Layout(Layout):
    def write_turn(self, index: int, turn: Message) -> None:
        role, fragments = turn.role, self.fragments
        if role == "assistant":
            follows_task = index > 0 and self.turns[index - 1].task is not None
            self.write_answer(turn, self.keeps_reasoning(index) and not follows_task)
        elif role == "user":
            self._write_user(turn)
        elif role == "system":
            if index > 0 and self.style.dialect.system_turns:
                fragments.append(SYSTEM)
            self._write_content(turn)
            fragments += instructions(turn, self.style)
        elif role == "developer":
            fragments += [USER, self.developer_content(turn), *instructions(turn, self.style)]
        elif role == "latest_reminder":
            fragments += [REMINDER, turn.content]
        else:
            raise UnsupportedError(turn.place(".role"), "merge tool messages into a turn first")
        self._write_suffix(index, turn)

    def _write_user(self, turn: Message) -> None:
        fragments = self.fragments
        fragments.append(USER)
        for position, part in enumerate(turn.parts or [turn]):
            self.note_origin(part.index)
            if position:
                fragments.append("\n\n")
            if part.role == "tool":
                fragments.append(TOOL_RESULT)
                self._write_content(part)
                fragments.append(TOOL_RESULT_END)
            elif turn.task == "read_url" and part.role == "user" and EXTRACTED_URL in part.content:
                # The format has the caller put this one marker into the content.
                question, _, url = part.content.rpartition(EXTRACTED_URL)
                fragments += [question, EXTRACTED_URL, url]
            else:
                self._write_content(part)

    def _write_content(self, part: Message) -> None:
        if part.pieces is None:
            self.fragments.append(part.content)
            return
        for piece in part.pieces:
            if isinstance(piece, str):
                self.fragments.append(piece)
            else:
                self.fragments.append(IMAGE)
                self.images.append(piece.url)

    def _write_suffix(self, index: int, turn: Message) -> None:
        serving = self.style.serving
        # The reference puts a reminder after the header, and so inside the answer.
        is_before_reminder = not serving and self.role_at(index + 1) == "latest_reminder"
        if not (self.is_answer(index + 1) or is_before_reminder):
            return
        self.note_header(index + 1)
        if turn.task is not None:
            self._write_task(turn)
        elif serving or self._asks(index, turn.role):
            self.write_header(self.keeps_reasoning(index + 1))

    def _asks(self, index: int, role: str) -> bool:
        if role == "system":
            return index > 0 and self.style.dialect.system_turns
        return role == "user" or role == "developer"

    def _write_task(self, turn: Message) -> None:
        task = turn.task
        if not isinstance(task, str) or task not in TASKS:
            problem = f"unknown task {task!r}; use one of {', '.join(TASKS)}"
            raise PromptError(turn.place(".task"), problem)
        if task == "action":
            self.write_header(self.style.is_thinking)
        self.fragments.append(TASKS[task])
