"""Keeping users' text from becoming control tokens, where the engine tokenizes the prompt.

A word joiner goes after the first character of each marker, and comes out of whatever the model
copies. A joiner that stood at such a place already gets a second one, so it survives too.
"""

import re
from typing import Final, final

from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    Finish,
    ParameterDelta,
    ParameterEnd,
    ReasoningDelta,
    ToolCallEnd,
)
from dsv4_stream.format.markup import JOINER
from dsv4_stream.format.segments import Segment

# The first character of any added token of DeepSeek's tokenizers.
_MARKER_START: Final = re.compile(
    rf"<(?=｜|\|\w{{1,64}}\|>|/?think>|/?dsml:|{JOINER})|｜(?=DSML｜|{JOINER})"
)
_ADDED: Final = re.compile(f"(?<=[<｜]){JOINER}")


@final
class Joiners:
    """Those of one turn."""

    def __init__(self) -> None:
        self.are_in_prompt = False
        self._before = ""  # the last character of the latest event, if that was a delta

    def put_in(self, segments: list[Segment]) -> list[Segment]:
        safe = [each if each.is_control else Segment(joined(each.text), False) for each in segments]
        self.are_in_prompt = self.are_in_prompt or safe != segments
        return safe

    def take_out(self, events: list[AnyEvent]) -> list[AnyEvent]:
        restored: list[AnyEvent] = []
        for event in events:
            before, self._before = self._before, ""
            if isinstance(event, (ReasoningDelta, ContentDelta, ParameterDelta)):
                self._before = event.text[-1]
                text = _ADDED.sub("", before + event.text)[len(before) :]
                if text and isinstance(event, ParameterDelta):
                    restored.append(ParameterDelta(event.index, text))
                elif text:
                    is_content = isinstance(event, ContentDelta)
                    restored.append(ContentDelta(text) if is_content else ReasoningDelta(text))
            elif isinstance(event, ParameterEnd):
                restored.append(ParameterEnd(event.index, event.name, _ADDED.sub("", event.json)))
            elif isinstance(event, ToolCallEnd):
                arguments = _ADDED.sub("", event.arguments)
                restored.append(ToolCallEnd(event.index, event.name, arguments))
            elif isinstance(event, Finish) and event.stop is not None:
                restored.append(Finish(event.reason, _ADDED.sub("", event.stop)))
            else:
                restored.append(event)
        return restored


def joined(text: str) -> str:
    return _MARKER_START.sub(_join, text)


def _join(start: re.Match[str]) -> str:
    return start[0] + JOINER
