"""Carrying one exchange between a client and the host."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import ClientError, ClientResponse, web

from dsv4_stream.format.dialects import THINK_END
from dsv4_stream.format.json_text import load_json
from dsv4_stream.format.records import Record
from dsv4_stream.format.sse import EVENT_END, read_field
from dsv4_stream.repair import repair_history
from dsv4_stream.repair.choices import Choice
from dsv4_stream.repair.objects import get
from dsv4_stream.repair.repairer import Repairer
from dsv4_stream.repair.retries import add_usage, end_with
from dsv4_stream.servers import metrics
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.log import log
from dsv4_stream.servers.proxy.outlets import ChatOutlet
from dsv4_stream.servers.proxy.upstream import passed_on, read_events, read_whole
from dsv4_stream.servers.recorder import FaultRecorder
from dsv4_stream.servers.responder import Responder
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving.replies.frames import compact

Item = tuple[bytes, Any]  # an event or a whole reply: its bytes if they are right, and its JSON


@dataclass
class ExchangeDriver:
    ask: Callable[[bytes], AbstractAsyncContextManager[ClientResponse]]
    reply: Responder
    outlet: ChatOutlet
    recorder: FaultRecorder
    retries: int

    async def run(self, asked: dict[str, Any], body: bytes = b"") -> web.StreamResponse:
        reply, outlet = self.reply, self.outlet
        body = await in_thread(len(body), partial(_clean, asked, body))
        first = Try(asked, self.recorder)
        async with self.ask(body) as response:
            headers = passed_on(response.headers)
            if response.status != 200:
                reply.note_first_chunk()
                return outlet.refusal(response.status, headers, await read_whole(response))
            is_stream = first.is_stream(response)
            await outlet.open(headers, is_stream)
            ending = []  # what may yet change: a whole reply, or a stream from a lost call on
            async for source, chunk in first.read(response, outlet.wait):
                reply.note_first_chunk()
                if is_stream and not (self.retries and first.has_lost_its_call()):
                    await outlet.send(outlet.frames(chunk, source))
                else:
                    ending.append((source, chunk))
        last, more_usage = await self._try_again(body, first)
        if is_stream:
            for source, chunk in _mend(ending, first, last, more_usage):
                await outlet.send(outlet.frames(chunk, source))
            return await outlet.end_stream(first.done)
        data, whole = last.item
        if more_usage:
            data, whole = b"", {**whole, "usage": add_usage(first.usage, more_usage)}
        return await outlet.end_whole(whole, data)

    async def _try_again(self, body: bytes, first: "Try") -> tuple["Try", Any]:
        """The last try that came to an end, and the usage of all after the first."""
        last, usage = first, None
        for _ in range(self.retries):
            if not last.has_lost_its_call():
                break
            metrics.retries.inc()
            again = Try(first.asked, self.recorder)
            with suppress(ApiError):
                async with self.ask(body) as response:
                    if response.status == 200 and again.is_stream(response) == first.is_streamed:
                        async for _item in again.read(response, None):
                            pass
            usage = add_usage(usage, again.usage)
            choice = again.choice
            if not (choice and choice.finish_reason and (choice.ending == "stop" or choice.calls)):
                log.warning("asking again for a lost call failed; the earlier reply stands")
                break
            last = again
        return last, usage


class Try:
    """One answer of the upstream to the request `asked`, as it is read and repaired."""

    def __init__(self, asked: dict[str, Any], recorder: FaultRecorder) -> None:
        self.asked = asked
        self.usage: Any = None
        self.is_streamed = False
        self.done = b""  # the stream's last event. It is sent last, since clients leave at it
        self.item: Item = b"", None  # the latest that `read` gave
        self.choice: Choice | None = None  # if there is just one
        self._recorder = recorder
        tools = asked.get("tools")
        self._tools = (
            tools if isinstance(tools, list) and asked.get("tool_choice") != "none" else []
        )

    def is_stream(self, response: ClientResponse) -> bool:
        """Whether `response` is a stream. A host may ignore that one was asked for."""
        return bool(self.asked.get("stream")) and response.content_type != "application/json"

    def has_lost_its_call(self) -> bool:
        """Whether only asking again can help."""
        return self.choice is not None and self.choice.has_lost_its_call()

    async def read(self, response: ClientResponse, on_blanks: Any) -> AsyncIterator[Item]:
        """Each event, or the whole reply, repaired."""
        is_streamed = self.is_streamed = self.is_stream(response)
        repairer = Repairer(self._tools, None, "delta" if is_streamed else "message")
        if is_streamed:
            async with aclosing(self._until_done(response)) as events:
                async for event in events:
                    yield self._repair(repairer, event, read_field(event).encode())
            for chunk in repairer.rest():
                yield b"", chunk
        else:
            body = await read_whole(response, on_blanks)
            yield await in_thread(len(body), partial(self._repair, repairer, body, body))
        for choice in repairer.choices.values():
            if leaked := choice.reasoning.calls + choice.content.calls:
                log.info("calls that came as text: %d", len(leaked))
            self._recorder.report([fault.kind for fault in choice.faults], self._record(choice))

    async def _until_done(self, response: ClientResponse) -> AsyncGenerator[bytes]:
        reads = read_events(response)
        async for events in reads:
            for index, event in enumerate(events):
                if read_field(event).strip() == "[DONE]":
                    self.done = b"".join(
                        [each + EVENT_END for each in events[index:] + await _drain(reads)]
                    )
                    return
                yield event

    def _repair(self, repairer: Repairer, source: bytes, data: bytes) -> Item:
        given = _load(data)
        repaired = repairer.repair(given)
        self.usage = get(given, "usage") or self.usage
        self.choice = repairer.choices.get(0) if self.asked.get("n") in (None, 1) else None
        self.item = source if repaired is given else b"", repaired
        return self.item

    def _record(self, choice: Choice) -> Record:
        """The turn as the model may have written it, for `dsv4-stream parse --jsonl`."""
        reasoning = "".join(choice.reasoning.received)
        answer = "".join(choice.content.received) + choice.host.written
        text = reasoning + THINK_END * bool(reasoning and answer) + answer
        return Record(text, choice.ending, "thinking" if reasoning else "chat", None, self._tools)


def _clean(asked: dict[str, Any], body: bytes) -> bytes:
    messages = asked["messages"]
    end = -1 if asked.get("continue_final_message") else len(messages)
    cleaned = repair_history(messages[:end]) + messages[end:]
    return (
        body if body and cleaned == messages else compact({**asked, "messages": cleaned}).encode()
    )


async def _drain(reads: AsyncIterator[list[bytes]]) -> list[bytes]:
    """What little follows a stream's last event. At its end the connection can be used again."""
    rest: list[bytes] = []

    async def read() -> None:
        async for events in reads:
            rest.extend(events)

    with suppress(asyncio.TimeoutError, ClientError):
        await within(0.1, read())
    return rest


def _mend(ending: list[Item], first: Try, last: Try, more_usage: Any) -> Iterator[Item]:
    """The frames that end the `first` try's stream, with what later tries add to them."""
    for place, (source, chunk) in enumerate(ending):
        choice = (get(chunk, "choices") or [None])[0]
        if first.choice and last.choice and first is not last and get(choice, "finish_reason"):
            if place == 0:  # a host may give its reason again, with the usage
                choice = end_with(choice, first.choice, last.choice)
            choice = {**choice, "finish_reason": last.choice.finish_reason}
            source, chunk = b"", {**chunk, "choices": [choice]}
        if more_usage and get(chunk, "usage"):
            source, chunk = b"", {**chunk, "usage": add_usage(chunk["usage"], more_usage)}
        yield source, chunk


def _load(data: bytes) -> Any:
    try:
        return load_json(data)
    except ValueError:
        return None
