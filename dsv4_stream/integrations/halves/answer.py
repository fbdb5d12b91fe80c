"""The second half: it reads what follows the reasoning, as content and calls."""

import os
from dataclasses import dataclass, field
from typing import Literal

from dsv4_stream import (
    AnyEvent,
    ContentDelta,
    EndReason,
    ReasoningDelta,
    State,
    StreamParser,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.format.dialects import EOS, THINK_END
from dsv4_stream.format.markup import PROSE_TAG
from dsv4_stream.integrations.halves.opening import Opening
from dsv4_stream.integrations.halves.request import Tools
from dsv4_stream.serving.replies.arguments import ArgumentStream

# No protocol can take a call back, so by default one is sent only once it has ended.
Calls = Literal["whole", "live"]


def streamed_calls() -> Calls:
    """How this server's operator wants calls to be streamed."""
    return "live" if os.environ.get("DSV4_STREAM_LIVE_ARGUMENTS") == "1" else "whole"


@dataclass(slots=True)
class CallPiece:
    index: int
    name: str | None  # only in a call's first piece
    arguments: str


@dataclass(slots=True)
class Answer:
    """All of an answer, or its next part. The content comes before the calls."""

    reasoning: str = ""
    content: str = ""
    calls: list[CallPiece] = field(default_factory=list)


def read_whole(text: str, tools: Tools, ending: EndReason) -> Answer:
    return AnswerReader(tools, "whole").finish(ending, text)


def is_plain(text: str) -> bool:
    """Whether `text` is content as it stands, whatever the tools and however it ended."""
    return PROSE_TAG.search(text) is None


class AnswerReader:
    """Reads one answer. A `<think>` at its start is text, unless `may_reason`."""

    def __init__(self, tools: Tools, calls: Calls, *, may_reason: bool = False) -> None:
        self.aborted: set[int] = set()  # the live calls that will never end
        self._tools = tools
        self._calls = calls
        self._parser = StreamParser.hosted("chat", tools=tools)
        self._opening = None if may_reason else Opening()
        self._start: list[str] = []  # what `_opening` has read
        self._live = ArgumentStream()
        self._calls_sent = 0
        self._holds_eos = False  # in a live value, where it is text only if more follows

    def feed(self, text: str) -> Answer:
        text = EOS + text if self._holds_eos else text
        self._holds_eos = self._calls == "live" and text.endswith(EOS)
        return self._write(self._read(text.removesuffix(EOS) if self._holds_eos else text))

    def finish(self, ending: EndReason, text: str = "") -> Answer:
        if self._holds_eos and not text and self._parser.state is State.PARAMETER:
            ending = "stop"
        elif self._holds_eos:
            text = EOS + text
        return self._write(self._read(text) + self._parser.finish(ending))

    def _read(self, text: str) -> list[AnyEvent]:
        if not text:
            return []
        if self._opening is not None:
            self._start.append(text)
            reasons = self._opening.feed(text)
            if reasons is not None:
                self._opening = None
            if reasons:  # after a `</think>`, the tag is text
                self._parser = StreamParser.hosted("thinking", tools=self._tools)
                text = THINK_END + "".join(self._start)
        return self._parser.feed(text)

    def _write(self, events: list[AnyEvent]) -> Answer:
        answer = Answer()
        for event in events:
            if isinstance(event, ContentDelta):
                answer.content += event.text
            elif isinstance(event, ReasoningDelta):
                answer.reasoning += event.text
            else:
                self._write_call(event, answer.calls)
        return answer

    def _write_call(self, event: AnyEvent, pieces: list[CallPiece]) -> None:
        live, arguments = self._live, self._live.spell(event)
        if isinstance(event, ToolCallStart) and live.start(event.index, self._calls == "live"):
            pieces.append(self._open_call(event.name, "{"))
        elif isinstance(event, ToolCallAbort) and live.end(event.index):
            self.aborted.add(self._calls_sent - 1)
        elif isinstance(event, ToolCallEnd):
            if live.end(event.index):
                arguments = "}"
            else:
                pieces.append(self._open_call(event.name, event.arguments))
        if arguments:
            if not pieces:
                pieces.append(CallPiece(self._calls_sent - 1, None, ""))
            pieces[-1].arguments += arguments

    def _open_call(self, name: str, arguments: str) -> CallPiece:
        self._calls_sent += 1
        return CallPiece(self._calls_sent - 1, name, arguments)
