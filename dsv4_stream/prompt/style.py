"""The options of one prompt."""

from typing import final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.errors import PromptError
from dsv4_stream.format.dialects import THINKING_MODES, Dialect


@final
@mypyc_attr(serializable=True)
class Style:
    """How a conversation is written: as the reference does or, if `serving`, as a server must.

    A server refuses no history, puts a header right before every answer, ends in an open
    answer, and asks for JSON mode in DeepSeek's words.
    """

    def __init__(
        self,
        dialect: Dialect,
        thinking_mode: object,
        effort: object = None,
        drop_thinking: bool = True,
        keep_json_spelling: bool = False,
        serving: bool = False,
    ) -> None:
        self.dialect = dialect
        self.thinking_mode = thinking_mode
        self.is_thinking: bool = thinking_mode == "thinking"
        self.effort = effort
        self.drop_thinking = drop_thinking
        self.keep_json_spelling = keep_json_spelling
        self.serving = serving

    def effort_text(self) -> str:
        """What the effort writes at the start. Raises if the options are not valid."""
        if self.thinking_mode not in THINKING_MODES:
            problem = f'must be "thinking" or "chat", not {self.thinking_mode!r}'
            raise PromptError("thinking_mode", problem)
        efforts = self.dialect.efforts
        for effort, text in efforts.items():
            if effort == self.effort and not isinstance(self.effort, (bool, float)):
                return text if self.is_thinking else ""
        choices = [repr(effort) for effort in efforts if not isinstance(effort, int)]
        listed = ", ".join([*choices, "1 to 100"] if 1 in efforts else choices)
        problem = f"{self.dialect.name} takes {listed}, not {self.effort!r}"
        raise PromptError("reasoning_effort", problem)
