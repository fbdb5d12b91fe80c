"""One Chat request to a host, in as many tries as it takes, with no I/O.

An exchange is to a host what a `Turn` is to an engine. Its driver holds no rule:

    for request in exchange:
        response = post(request)
        if response.status != 200:
            if exchange.refuse(response.status, response.text):
                return response
        elif is_stream(response):
            for chunk in response:
                send(exchange.feed(chunk))
                if exchange.done:
                    break  # which cancels the request
        else:
            exchange.feed_whole(response.json())
        send(exchange.finish())

If a later try cannot be sent, or breaks off, the driver still calls `finish`.
"""

import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

from dsv4_stream.errors import ReplyError
from dsv4_stream.events import Fault
from dsv4_stream.format.records import Record
from dsv4_stream.memory import ReasoningMemory, Remembered
from dsv4_stream.repair.choices import ChoiceRepair
from dsv4_stream.repair.objects import delta_of, fields_of
from dsv4_stream.repair.reasoning import REASONING_KEYS
from dsv4_stream.repair.requests import (
    ClientMemory,
    Json,
    cleaned_history,
    read_offer,
    with_blank_reasoning,
)
from dsv4_stream.repair.tries import Sequel, Trouble, Try, add_usage

_ABOUT_REASONING = re.compile("reasoning|thinking", re.IGNORECASE)
_PROBLEMS = {
    "lost_call": "the model's tool call was lost: the host sent too little of it to repair",
    "reasoning_loop": "the model's reasoning fell into a loop, and never came to an answer",
}


class Exchange:
    """`request` is a dict with a list of `messages`. It is sent itself if nothing in it changes.

    `client_key` is whatever tells clients apart, such as their credentials and their host.
    """

    def __init__(
        self,
        request: Json,
        memory: ReasoningMemory,
        client_key: str,
        retries: int = 1,
        end_loops: bool = True,
    ) -> None:
        self.memory = ClientMemory(memory, client_key)  # it counts what was restored and missed
        self.retried = 0
        self.has_more = False  # another try follows the one that has finished
        self._given = request
        self._messages = cleaned_history(request)
        self.memory.restore(self._messages)
        self._offer = read_offer(request)
        self._has_one_choice = request.get("n") in (None, 1)
        self._retries = retries if self._has_one_choice else 0
        self._end_loops = end_loops and self._has_one_choice
        self.tries: list[Try] = []
        self._current: Try | None = None
        self._standing: Try | None = None  # the best so far
        self._is_filled = False
        # What the client of a stream has been sent.
        self._envelope: Json = {}
        self._reasoning: list[str] = []
        self._content: list[str] = []
        self._has_content = False  # more than white space
        self._sequels = Sequel(""), Sequel("")

    def __iter__(self) -> Iterator[Json]:
        self.has_more = True
        while self.has_more:
            self._current, self.has_more = None, False
            changes: Json = {"messages": self._messages}
            if self.retried and type(self._given.get("seed")) is int:
                changes["seed"] = self._given["seed"] + self.retried  # or it would say the same
            request = {**self._given, **changes}
            yield self._given if request == self._given else request

    @property
    def done(self) -> bool:
        """Cancel the request, and call `finish`."""
        return self._current is not None and self._current.has_looped

    def refuse(self, status: int, text: str) -> bool:
        """Read an answer that is not a 200. True if it is the client's, and ends the exchange."""
        if status == 400 and not self._is_filled and _ABOUT_REASONING.search(text):
            filled = with_blank_reasoning(self._messages)
            self._is_filled, self.has_more = True, filled != self._messages
            self._messages = filled
        kept = self._standing.choice() if self._standing else None
        return not (self.has_more or (kept and kept.calls))

    def feed(self, chunk: Any) -> list[Any]:
        """Read a chunk, and give those to send. One that needs no change is given itself."""
        current = self._current or self._begin(is_stream=True)
        chunks, choice = current.read(chunk), current.choice()
        is_first = current is self.tries[0]
        if is_first and not self._envelope and choice is not None:
            self._envelope = {**chunk, "choices": [], "usage": None}
        is_ending = choice is not None and choice.is_over and self._has_one_choice
        if is_ending and (not is_first or current.trouble()):
            current.ending += chunks
        elif is_first:
            return chunks
        return self._catch_up(current, is_last=False)

    def feed_whole(self, reply: Any) -> None:
        """Read a reply that is not streamed."""
        current = self._begin(is_stream=False)
        current.ending = current.read(reply)

    def finish(self) -> list[Any]:
        """End a try. Give the chunks to send, or the whole reply once no other try follows.

        Raises:
            ReplyError: If a call is lost or the reasoning loops, and no try is left.
        """
        current = self._current
        if current is None and self._standing is None:
            return []
        chunks: list[Any] = []
        if current is not None and self._standing is None:
            self._standing = current
            chunks = [] if current.has_looped else current.repairer.rest()
        elif current is not None and self._improves(current):
            self._standing = current
            chunks = self._catch_up(current, is_last=True)
        standing = self._standing
        assert standing is not None
        trouble = standing.trouble() if self._has_one_choice else None
        if trouble and self.retried < self._retries and current is not None:
            self.retried, self.has_more = self.retried + 1, True
        return chunks if self.has_more else chunks + self._end(standing, trouble)

    def reports(self) -> Iterator[tuple[list[Fault], Record]]:
        """The faults of each choice of each try, and its text."""
        for each in self.tries:
            for choice in each.repairer.choices.values():
                if faults := each.faults(choice):
                    yield faults, choice.record()

    def _begin(self, is_stream: bool) -> Try:
        self._current = Try(self._offer, is_stream, self._end_loops)
        self.tries.append(self._current)
        first = self.tries[0].choice()
        if len(self.tries) == 2 and first is not None:
            self._reasoning = [*first.reasoning.main.shown]
            self._note_content("".join(first.content.shown))
        self._sequels = Sequel("".join(self._reasoning)), Sequel("".join(self._content))
        return self._current

    def _improves(self, later: Try) -> bool:
        """Whether a later try has come to an end, and is no worse than the one that stands."""
        choice, standing = later.choice(), self._standing
        assert standing is not None
        if choice is None or later.is_stream != standing.is_stream:
            return False
        if standing.trouble() == "empty_answer" and (choice.has_answer or later.trouble()):
            return later.trouble() != "empty_answer"  # or its failure would end as a success
        if choice.has_failed:
            return False
        if later.trouble():
            kept = standing.choice()
            return len(choice.calls) > len(kept.calls if kept else ())
        is_cut_answer = choice.has_answer and standing.trouble() != "lost_call"
        return bool(
            choice.finish_reason and (choice.ending == "stop" or choice.calls or is_cut_answer)
        )

    def _catch_up(self, current: Try, is_last: bool) -> list[Any]:
        """Chunks for the text of a try whose own chunks are not sent."""
        choice, first = current.choice(), self.tries[0]
        if choice is None or not (current.is_stream and first.is_stream):
            return []
        if current is first:  # only its last chunk is held, which may have text too
            held, current.ending = current.ending, list(map(_without_text, current.ending))
            return [self.chunk(delta) for delta in map(_text_of, held) if delta]
        deltas: list[Json] = []
        if not self._has_content and (text := self._sequels[0].take(choice.reasoning.main.shown)):
            self._reasoning.append(text)
            deltas.append(choice.reasoning.delta(text))
        # Other words before a call say the same again, and only the end shows if it is one.
        if is_last or self._sequels[1].is_live():
            text = self._sequels[1].take(choice.content.shown, not choice.calls)
            self._note_content(text)
            deltas += [{"content": text}] if text else []
        return [self.chunk(delta) for delta in deltas]

    def _note_content(self, text: str) -> None:
        self._content.append(text)
        self._has_content = self._has_content or bool(text.strip())

    def chunk(self, delta: Json) -> Json:
        return {**self._envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}

    def _end(self, standing: Try, trouble: Trouble | None) -> list[Any]:
        choice = standing.choice()
        if trouble in _PROBLEMS and not (choice and choice.calls):
            raise ReplyError(_PROBLEMS[trouble], trouble)
        # An empty answer stands only if the model has had its second chance.
        is_cut_off = trouble == "empty_answer" and self.retried > 0 and not self._has_answered()
        if is_cut_off or (standing is not self.tries[0] and not (choice and choice.is_over)):
            raise ReplyError("the host's reply broke off", "backend_error")
        for each in standing.repairer.choices.values():
            self._remember(each)
        if len(self.tries) == 1:
            return standing.ending
        usage = reduce(add_usage, [each.usage for each in self.tries])
        if not standing.is_stream:
            return [{**reply, "usage": usage} if usage else reply for reply in standing.ending]
        ending = [_without_text(chunk) for chunk in standing.ending if fields_of(chunk)]
        same = {key: self._envelope[key] for key in ("id", "created") if key in self._envelope}
        counted = next((chunk for chunk in ending[::-1] if chunk.get("usage")), None)
        return [
            {**each, **same, **({"usage": usage} if each is counted else {})} for each in ending
        ]

    def _has_answered(self) -> bool:
        choice = self._current.choice() if self._current else None
        return choice is not None and choice.is_over and not choice.has_failed

    def _remember(self, choice: ChoiceRepair) -> None:
        reasoning = "".join(choice.reasoning.main.shown)
        if choice.calls and reasoning:
            field = next(iter(choice.reasoning.keys), REASONING_KEYS[-1])
            self.memory.keep(self._messages, choice.calls, Remembered(reasoning, field))


def _text_of(chunk: Any) -> Json:
    return {key: value for key, value in delta_of(chunk).items() if key != "tool_calls" and value}


def _without_text(chunk: Any) -> Any:
    if not _text_of(chunk):
        return chunk
    delta = {key: value for key, value in delta_of(chunk).items() if key == "tool_calls"}
    return {**chunk, "choices": [{**chunk["choices"][0], "delta": delta}]}
