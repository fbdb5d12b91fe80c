"""Finding the assistant turn that a prompt leaves open."""

import re
from collections.abc import Iterable

from dsv4_stream.dialects import ASSISTANT, EOS, TASKS, THINK, THINK_END, USER, V32_RESULTS_END
from dsv4_stream.segments import Segment

_THINK_TAGS = (THINK, THINK_END)
_TASK_TOKENS = tuple(TASKS.values())
_MARKERS = re.compile(
    "(" + "|".join(map(re.escape, (ASSISTANT, USER, EOS, *_THINK_TAGS, *_TASK_TOKENS))) + ")"
)


def find_open_turn(prompt: str | Iterable[Segment]) -> tuple[str, list[Segment]]:
    """The thinking mode of the open turn, and the part of it that is already written.

    With no turn open the model has to write its own header, which chat mode accepts.
    """
    segments = _split(prompt) if isinstance(prompt, str) else [Segment(*each) for each in prompt]
    for index in reversed(range(len(segments))):
        text, is_control = segments[index]
        if not is_control:
            continue
        if text in (EOS, USER):
            break
        follows_header = index > 0 and _is_header(segments[index - 1])
        if text in (ASSISTANT, *_TASK_TOKENS) or (text in _THINK_TAGS and follows_header):
            return "thinking" if text == THINK else "chat", segments[index + 1 :]
    return "chat", []


def _is_header(segment: Segment) -> bool:
    return segment == (ASSISTANT, True) or segment.text.endswith(V32_RESULTS_END)


def _split(prompt: str) -> list[Segment]:
    pieces = _MARKERS.split(prompt[max(0, prompt.rfind(ASSISTANT)) :])
    return [Segment(text, index % 2 == 1) for index, text in enumerate(pieces) if text]
