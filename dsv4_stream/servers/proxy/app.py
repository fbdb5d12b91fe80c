"""The routes of `dsv4-stream proxy`. Chat completions are repaired, and all else is passed on."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import ClientResponse, web

from dsv4_stream.chat import ChunkWriter, error_body
from dsv4_stream.format.dialects import THINK_END
from dsv4_stream.format.json_text import load_json
from dsv4_stream.format.records import Record
from dsv4_stream.format.sse import read_field
from dsv4_stream.repair import repair_history
from dsv4_stream.repair.choices import Choice
from dsv4_stream.repair.objects import get
from dsv4_stream.repair.repairer import Repairer
from dsv4_stream.repair.retries import add_usage, end_with
from dsv4_stream.servers import metrics
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.log import log
from dsv4_stream.servers.proxy.upstream import Upstream, drain, events, passed_on
from dsv4_stream.servers.reply import Reply
from dsv4_stream.servers.site import Site
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving.replies.frames import compact

Item = tuple[bytes, Any]  # an event or a whole reply: its bytes if they are right, and its JSON


@dataclass
class Proxy:
    """`retries` is how often a turn that lost its call is asked for again."""

    site: Site
    upstream: Upstream
    retries: int

    def routes(self) -> list[web.RouteDef]:
        """One, for every path."""
        return [web.route("*", "/{path:.*}", self._handle)]

    def running(self) -> AbstractAsyncContextManager[object]:
        """Hold the connections to the upstream."""
        return self.upstream.running()

    def error_body(self, path: str, error: ApiError) -> dict[str, Any]:
        """An error of the proxy's own, in OpenAI's shape."""
        return error_body(error.status, error.code, error.message, error.param)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        return await self.site.answer(request, "proxy", partial(self._answer, request))

    async def _answer(self, request: web.Request, reply: Reply, body: bytes) -> web.StreamResponse:
        is_chat = request.method == "POST" and request.path.rstrip("/").endswith("chat/completions")
        asked, body = await in_thread(len(body), partial(_clean, body)) if is_chat else ({}, body)
        first = Try(asked, self.site)
        async with self.upstream.ask(request, body) as response:
            headers = passed_on(response.headers)
            if response.status != 200:
                reply.note_first_chunk()
                return web.Response(
                    status=response.status, body=await response.read(), headers=headers
                )
            if not asked:
                await reply.begin({"content-type": response.content_type, **headers})
                async for data in response.content.iter_any():
                    await reply.write(data)
                return await reply.end()
            if first.is_stream(response):
                reply.will_stream(ChunkWriter(""))
                await reply.begin(headers)
            ending = []  # what may yet change: a whole reply, or a stream from a lost call on
            async for item in first.read(response):
                reply.note_first_chunk()
                if reply.has_begun and not (self.retries and first.has_lost_its_call()):
                    await reply.write(_frame(*item))
                else:
                    ending.append(item)
        last, more_usage = await self._try_again(request, body, first)
        if reply.has_begun:
            return await reply.end(b"".join(_mend(ending, first, last, more_usage)) + first.done)
        data, whole = last.item
        if more_usage:
            data, whole = b"", {**whole, "usage": add_usage(first.usage, more_usage)}
        return web.Response(body=data or compact(whole).encode(), headers=headers)

    async def _try_again(
        self, request: web.Request, body: bytes, first: "Try"
    ) -> tuple["Try", Any]:
        """The last try that came to an end, and the usage of all after the first."""
        last, usage = first, None
        for _ in range(self.retries):
            if not last.has_lost_its_call():
                break
            metrics.retries.inc()
            again = Try(first.asked, self.site)
            with suppress(ApiError):
                async with self.upstream.ask(request, body) as response:
                    if response.status == 200 and again.is_stream(response) == first.is_streamed:
                        async for _item in again.read(response):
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

    def __init__(self, asked: dict[str, Any], site: Site) -> None:
        self.asked = asked
        self.usage: Any = None
        self.is_streamed = False
        self.done = b""  # the stream's last event. It is sent last, since clients leave at it
        self.item: Item = b"", None  # the latest that `read` gave
        self.choice: Choice | None = None  # if there is just one
        self._recorder = site.recorder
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

    async def read(self, response: ClientResponse) -> AsyncIterator[Item]:
        """Each event, or the whole reply, repaired."""
        is_streamed = self.is_streamed = self.is_stream(response)
        repairer = Repairer(self._tools, None, "delta" if is_streamed else "message")
        if is_streamed:
            stream = events(response)
            async for event in stream:
                data = read_field(event).strip().encode()
                if data == b"[DONE]":
                    self.done = event + await drain(stream)
                    break
                yield self._repair(repairer, event, data)
            for chunk in repairer.rest():
                yield b"", chunk
        else:
            body = await response.read()
            yield await in_thread(len(body), partial(self._repair, repairer, body, body))
        for choice in repairer.choices.values():
            if leaked := choice.reasoning.calls + choice.content.calls:
                log.info("calls that came as text: %d", len(leaked))
            self._recorder.report([fault.kind for fault in choice.faults], self._record(choice))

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


def _clean(body: bytes) -> tuple[dict[str, Any], bytes]:
    """The request, and the body to send. One that is no request is the upstream's to refuse."""
    asked = _load(body)
    messages = get(asked, "messages")
    if not isinstance(messages, list):
        return {}, body
    end = -1 if asked.get("continue_final_message") else len(messages)
    cleaned = repair_history(messages[:end]) + messages[end:]
    return asked, body if cleaned == messages else compact({**asked, "messages": cleaned}).encode()


def _mend(ending: list[Item], first: Try, last: Try, more_usage: Any) -> Iterator[bytes]:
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
        yield _frame(source, chunk)


def _frame(source: bytes, chunk: Any) -> bytes:
    return source or f"data: {compact(chunk)}\n\n".encode()


def _load(data: bytes) -> Any:
    try:
        return load_json(data)
    except ValueError:
        return None
