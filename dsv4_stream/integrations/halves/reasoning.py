"""The first half: it takes the reasoning off a reply, and leaves the rest unparsed."""

from typing import NamedTuple

from dsv4_stream import AnyEvent, EndReason, ReasoningDelta, ReasoningEnd, StreamParser
from dsv4_stream.format.dialects import ThinkingMode
from dsv4_stream.integrations.halves.opening import Opening
from dsv4_stream.integrations.halves.request import Tools


class Split(NamedTuple):
    reasoning: str = ""
    rest: str = ""


def split_whole(mode: ThinkingMode, text: str, tools: Tools, ending: EndReason) -> Split:
    if mode == "chat" and not Opening().feed(text):
        return Split(rest=text)
    parser = StreamParser.hosted(mode, tools=tools)
    reasoning, end = _reasoning_in(parser.feed(text) + parser.finish(ending))
    return Split(reasoning, "" if end is None else text[end:])


class Splitter:
    """Splits one streamed reply.

    If the tools are known only at the end, start with None. All that could be a call is held.
    """

    def __init__(self, mode: ThinkingMode, tools: Tools) -> None:
        self.has_handed_over = False
        self._mode = mode
        self._tools = tools
        self._parser = StreamParser.hosted(mode, tools=tools)
        self._opening = Opening() if mode == "chat" else None
        self._received: list[str] = []
        self._sent: list[str] = []

    def feed(self, text: str) -> Split:
        if self.has_handed_over:
            return Split("", text)
        self._received.append(text)
        if self._opening is not None and self._opening.feed(text) is False:
            return self._hand_over("", 0)
        events = self._parser.feed(text)
        if self._parser.done:  # only `finish` may settle what was held
            return Split()
        reasoning, end = _reasoning_in(events)
        if end is not None:
            return self._hand_over(reasoning, end)
        self._sent.append(reasoning)
        return Split(reasoning)

    def finish(self, tools: Tools, ending: EndReason) -> Split:
        """What was held. Its `rest` may be a call that the model made without `</think>`."""
        if self.has_handed_over:
            return Split()
        text, sent = "".join(self._received), "".join(self._sent)
        whole = split_whole(self._mode, text, tools, ending)
        if not whole.reasoning.startswith(sent):
            # The stream has read something otherwise than the true tools would, and that stands.
            whole = split_whole(self._mode, text, self._tools, ending)
        return Split(whole.reasoning[len(sent) :], whole.rest)

    def _hand_over(self, reasoning: str, offset: int) -> Split:
        self.has_handed_over = True
        rest = "".join(self._received)[offset:]
        self._received, self._sent = [], []
        return Split(reasoning, rest)


def _reasoning_in(events: list[AnyEvent]) -> tuple[str, int | None]:
    """The reasoning in `events` and, if it ends there, the offset of the raw rest."""
    reasoning = ""
    for event in events:
        if isinstance(event, ReasoningDelta):
            reasoning += event.text
        elif isinstance(event, ReasoningEnd):
            return reasoning, event.offset
    return reasoning, None
