"""One answer of a host, and how a later one is joined to what the client has already seen."""

from typing import Any, Literal

from dsv4_stream.events import Fault, FaultKind
from dsv4_stream.loops import LoopWatch
from dsv4_stream.repair.choices import ChoiceRepair
from dsv4_stream.repair.repairer import Repairer
from dsv4_stream.repair.texts import Offer

Trouble = Literal["lost_call", "reasoning_loop", "empty_answer"]


class Try:
    """It is fed the host's chunks, or its whole reply."""

    def __init__(self, offer: Offer, is_stream: bool, end_loops: bool) -> None:
        self.is_stream = is_stream
        self.repairer = Repairer(offer, None, "delta" if is_stream else "message")
        self.usage: Any = None
        self.has_looped = False
        self.ending: list[Any] = []  # a whole reply, or a stream from its finish on
        self._watch = LoopWatch() if end_loops else None
        self._watched = 0  # pieces of the reasoning

    def choice(self) -> ChoiceRepair | None:
        """None unless there is just one. Of several, none is asked for again."""
        choices = self.repairer.choices
        return choices.get(0) if len(choices) == 1 else None

    def read(self, chunk: Any) -> list[Any]:
        chunks = self.repairer.repair(chunk)
        if isinstance(chunk, dict):
            self.usage = chunk.get("usage") or self.usage
        if (choice := self.choice()) is not None:
            self.watch_reasoning(choice)
        return chunks

    def watch_reasoning(self, choice: ChoiceRepair) -> None:
        watch, received = self._watch, choice.reasoning.main.received
        if watch is not None and not (choice.has_answer or choice.calls):
            for place in range(self._watched, len(received)):
                self.has_looped = watch.feed(received[place])
            self._watched = len(received)

    def trouble(self) -> Trouble | None:
        """Why it is worth asking again, if it is."""
        choice = self.choice()
        if choice is None or choice.has_failed:
            return None
        if self.has_looped or choice.lost_call:
            return "reasoning_loop" if self.has_looped else "lost_call"
        is_empty = not (choice.has_answer or choice.calls) and bool(choice.reasoning.main.received)
        return "empty_answer" if is_empty and choice.ending == "stop" else None

    def faults(self, choice: ChoiceRepair) -> list[Fault]:
        if not self.has_looped:
            return choice.faults
        end = sum(map(len, choice.reasoning.main.received))
        return [*choice.faults, Fault(FaultKind.REASONING_LOOP, end, "")]


class Sequel:
    """A later try's text for one field, less what it repeats of the text that was `sent`."""

    def __init__(self, sent: str) -> None:
        self._sent = sent.strip()
        self._held = ""
        self._pieces = 0

    def is_live(self) -> bool:
        """Whether all further text is passed on as it comes."""
        return not self._sent

    def take(self, shown: list[str], is_news: bool = True) -> str:
        """What the client lacks of `shown`. Other words than were sent count only if `is_news`."""
        text, self._pieces = "".join(shown[self._pieces :]), len(shown)
        if not self._sent:
            return text
        held = self._held = (self._held + text).lstrip()
        if self._sent.startswith(held.rstrip()):
            return ""
        sent, self._sent = self._sent, ""
        return held.removeprefix(sent) if held.startswith(sent) else f"\n\n{held}" * is_news


def add_usage(first: Any, second: Any) -> Any:
    """The sum of each count in two `usage` objects, however nested."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: add_usage(first.get(key), second.get(key)) for key in {**first, **second}}
    if type(first) in (int, float) and type(second) in (int, float):
        return first + second
    return second if first is None else first
