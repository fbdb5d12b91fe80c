"""Writing a tidied conversation: for each message its effort, body and suffix."""

from __future__ import annotations

from typing import Final, final

from dsv4_stream import dialects
from dsv4_stream.dialects import Dialect
from dsv4_stream.errors import PromptError, UnsupportedError
from dsv4_stream.prompt.conversation import Entry, last_round_start
from dsv4_stream.prompt.fields import Message, join_text, reasoning_of, spell_json, unsupported
from dsv4_stream.prompt.pieces import Control
from dsv4_stream.prompt.tools import ToolWriter

JSON_MODE: Final = {"type": "json_object"}

BOS: Final[str] = Control(dialects.BOS)
THINK_END: Final[str] = Control(dialects.THINK_END)
_EOS: Final[str] = Control(dialects.EOS)
_USER: Final[str] = Control(dialects.USER)
_ASSISTANT: Final[str] = Control(dialects.ASSISTANT)
_SYSTEM: Final[str] = Control(dialects.SYSTEM)
_REMINDER: Final[str] = Control(dialects.REMINDER)
_THINK: Final[str] = Control(dialects.THINK)
_EXTRACTED_URL: Final[str] = Control(dialects.EXTRACTED_URL)


@final
class Style:
    """The options of one prompt."""

    def __init__(
        self,
        dialect: Dialect,
        thinking_mode: object,
        effort: object,
        keep_json_spelling: bool = False,
        serving: bool = False,
    ) -> None:
        self.dialect = dialect
        self.thinking_mode = thinking_mode
        self.effort = effort
        self.keep_json_spelling = keep_json_spelling
        # As a server must: a header before every answer, and JSON mode in DeepSeek's words.
        self.serving = serving

    def effort_text(self) -> str:
        """What the effort writes at the start. Raises if the options are not valid."""
        if self.thinking_mode not in ("thinking", "chat"):
            problem = f'must be "thinking" or "chat", not {self.thinking_mode!r}'
            raise PromptError("thinking_mode", problem)
        efforts = self.dialect.efforts
        for effort, text in efforts.items():
            if effort == self.effort and not isinstance(self.effort, (bool, float)):
                return text if self.thinking_mode == "thinking" else ""
        choices = [repr(effort) for effort in efforts if not isinstance(effort, int)]
        listed = ", ".join([*choices, "1 to 100"] if 1 in efforts else choices)
        problem = f"{self.dialect.name} takes {listed}, not {self.effort!r}"
        raise PromptError("reasoning_effort", problem)


@final
class Renderer:
    """Writes messages of one conversation to `pieces`."""

    def __init__(self, entries: list[Entry], style: Style, drop_thinking: bool) -> None:
        self.pieces: list[str] = []
        self._entries = entries
        self._style = style
        self._dialect = style.dialect
        self._effort = style.effort_text()
        self._thinking = style.thinking_mode == "thinking"
        self._is_v32 = style.dialect.is_v32
        self._drop = drop_thinking or self._is_v32
        self._last = last_round_start(entries, style.dialect)
        self._tools = ToolWriter(self.pieces, style.dialect, style.keep_json_spelling)
        self._results_due = 0  # v3.2: calls of the last assistant message not yet answered
        self._results_seen = 0

    def write_from(self, first: int, end: int) -> None:
        for index in range(end):
            entry = self._entries[index]
            if index >= first:
                self._write(index, entry)
            if entry.role == "tool":
                self._results_seen += 1
            elif self._is_v32:
                calls = entry.message.get("tool_calls") if entry.role == "assistant" else None
                self._results_due = len(calls) if isinstance(calls, (list, tuple)) else 0
                self._results_seen = 0

    def _write(self, index: int, entry: Entry) -> None:
        role, message = entry.role, entry.message
        if role not in self._dialect.roles or (role == "tool" and not self._is_v32):
            known = ", ".join(self._dialect.roles)
            problem = f"{self._dialect.name} has no role {role!r}; use one of {known}"
            raise UnsupportedError(entry.place + ".role", problem)
        if (role == "system" or (index == 0 and self._thinking)) and self._dialect.system_turns:
            self.pieces.append(_SYSTEM)
        if index == 0:
            self.pieces.append(self._effort)
        if role == "assistant":
            self._write_assistant(index, entry)
        elif role == "user":
            self._write_user(message)
        elif role == "system":
            self.pieces.append(self._content(message))
            self._write_extras(entry)
        elif role == "developer":
            self._write_developer(entry)
        elif role == "tool":
            self._write_v32_result(index, entry)
        else:
            self.pieces += [_REMINDER, self._content(message)]
        self._write_suffix(index, entry)

    def _content(self, message: Message) -> str:
        content = message.get("content")
        if isinstance(content, str):
            return content
        return join_text(content, not self._dialect.rich_messages)

    def _write_extras(self, entry: Entry) -> None:
        if entry.message.get("tools"):
            self.pieces.append("\n\n")
            place = entry.tools_place or entry.place + ".tools"
            self._tools.write_schemas(entry.message["tools"], place)
        wanted = entry.message.get("response_format")
        if wanted == JSON_MODE and self._style.serving and not self._dialect.system_turns:
            self.pieces += ["\n\n", dialects.JSON_OBJECT_INSTRUCTION]
        elif wanted:
            schema = spell_json(wanted, entry.place + ".response_format")
            self.pieces += ["\n\n", dialects.RESPONSE_FORMAT_HEAD, schema]

    def _write_developer(self, entry: Entry) -> None:
        content = self._content(entry.message)
        if not content:
            raise PromptError(entry.place + ".content", "a developer message needs content")
        self.pieces.append(_USER)
        if self._is_v32:
            self._write_extras(entry)
            self.pieces += [dialects.V32_DEVELOPER_LEAD, content]
        else:
            self.pieces.append(content)
            self._write_extras(entry)

    def _write_user(self, message: Message) -> None:
        blocks = None if self._is_v32 else message.get("content_blocks")
        self.pieces.append(_USER)
        for index, block in enumerate(blocks or [{"type": "text", "text": self._content(message)}]):
            if index:
                self.pieces.append("\n\n")
            text = _block_text(block)
            asks_for_url = message.get("task") == "read_url" and block.get("type") == "text"
            if asks_for_url and dialects.EXTRACTED_URL in text:
                # The format has the caller put this one marker into the content.
                question, _, url = text.rpartition(dialects.EXTRACTED_URL)
                self.pieces += [question, _EXTRACTED_URL, url]
            else:
                self.pieces.append(text)

    def _write_assistant(self, index: int, entry: Entry) -> None:
        message = entry.message
        calls = message.get("tool_calls")
        if self._keeps_reasoning(index) and not self._follows_task(index):
            reasoning = reasoning_of(message)
            if self._is_v32 and not (reasoning or calls or self._style.serving):
                problem = "in v3.2 a message of the current round needs reasoning or calls"
                raise PromptError(entry.place + ".reasoning_content", problem)
            self.pieces.append(reasoning)
            self.pieces.append(THINK_END)
        self.pieces.append(self._content(message))
        if calls:
            self._tools.write_calls(calls, entry.place + ".tool_calls")
        if self._is_v32 or not message.get("wo_eos"):
            self.pieces.append(_EOS)

    def _write_v32_result(self, index: int, entry: Entry) -> None:
        if self._results_seen >= self._results_due:
            raise PromptError(entry.place, "this tool result answers no call just before it")
        if self._results_seen == 0:
            self.pieces += ["\n\n", dialects.V32_RESULTS]
        self.pieces.append(f"\n<result>{self._content(entry.message)}</result>")
        if self._results_seen + 1 == self._results_due:
            self.pieces += [dialects.V32_RESULTS_END, self._think_tag(index)]
        elif self._style.serving and self._next_role(index) != "tool":
            raise PromptError(entry.place, "in v3.2 every call needs a result")

    def _write_suffix(self, index: int, entry: Entry) -> None:
        role, next_role = entry.role, self._next_role(index)
        asks = role in ("user", "developer")
        if self._is_v32:
            is_due = asks or next_role in ("", "assistant")
        else:
            is_due = next_role in ("", "assistant", "latest_reminder")
            asks = asks or (role == "system" and index > 0 and self._dialect.system_turns)
        if not is_due:
            return
        task = None if self._is_v32 else entry.message.get("task")
        if task is not None:
            self._write_task(task, entry.place + ".task")
        elif asks or (self._style.serving and role in ("system", "assistant")):
            self.pieces.append(_ASSISTANT)
            self.pieces.append(self._think_tag(index))

    def _write_task(self, task: object, place: str) -> None:
        if not isinstance(task, str) or task not in dialects.TASKS:
            problem = f"unknown task {task!r}; use one of {', '.join(dialects.TASKS)}"
            raise PromptError(place, problem)
        if task == "action":
            self.pieces += [_ASSISTANT, _THINK if self._thinking else THINK_END]
        self.pieces.append(Control(dialects.TASKS[task]))

    def _next_role(self, index: int) -> str:
        return self._entries[index + 1].role if index + 1 < len(self._entries) else ""

    def _follows_task(self, index: int) -> bool:
        if index == 0 or self._is_v32:
            return False
        return self._entries[index - 1].message.get("task") is not None

    def _keeps_reasoning(self, index: int) -> bool:
        return self._thinking and (not self._drop or index > self._last)

    def _think_tag(self, index: int) -> str:
        """How the assistant turn after message `index` opens."""
        return _THINK if self._keeps_reasoning(index + 1) else THINK_END


def _block_text(block: Message) -> str:
    kind = block.get("type")
    if kind == "text":
        return join_text(block.get("text"), True)
    if kind == "tool_result":
        result = join_text(block.get("content"), True)
        return dialects.TOOL_RESULT + result + dialects.TOOL_RESULT_END
    return unsupported(block)
