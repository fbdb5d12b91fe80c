"""How the Chat reply of an exchange reaches a client: as it is, or in the client's protocol."""

from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from dsv4_stream.chat import ChunkWriter
from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    Finish,
    ReasoningDelta,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.format.json_text import load_json, to_json
from dsv4_stream.format.sse import EVENT_END
from dsv4_stream.prompt.messages import reasoning_in
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.failures import host_refusal
from dsv4_stream.servers.protocols import CHAT, RESPONSES, ApiProtocol, Json, ReplyWriter
from dsv4_stream.servers.responder import Responder
from dsv4_stream.serving.replies.frames import compact
from dsv4_stream.serving.requests.request import Request


class ChatOutlet:
    """For a client of Chat. `source` is the host's own bytes where nothing changed, else empty."""

    def __init__(self, reply: Responder) -> None:
        self._reply = reply
        self._protocol = CHAT
        self._headers: CIMultiDict[str] = CIMultiDict()

    def refusal(self, status: int, headers: CIMultiDict[str], body: bytes) -> web.Response:
        return web.Response(status=status, headers=headers, body=body)

    async def open(self, headers: CIMultiDict[str], is_stream: bool) -> None:
        """The host has answered 200."""
        self._headers = headers
        if is_stream:
            self._reply.will_stream(ChunkWriter(""))
            await self._reply.begin(headers)

    async def wait(self, blanks: bytes) -> None:
        """Pass on the blank lines before a whole reply, so that the client waits too."""
        self._reply.will_stream(_BlankLines(self._protocol))
        self._headers.setdefault("content-type", "application/json")
        await self.send(blanks)

    def frames(self, chunk: Any, source: bytes) -> bytes:
        return (source or f"data: {compact(chunk)}".encode()) + EVENT_END

    async def send(self, frames: bytes) -> None:
        if frames:
            await self._reply.begin(self._headers)
            await self._reply.write(frames)

    async def end_stream(self, source: bytes) -> web.StreamResponse:
        """`source` is `[DONE]` and whatever follows it."""
        await self._reply.begin(self._headers)
        return await self._reply.end(source)

    async def end_whole(self, whole: Any, source: bytes) -> web.StreamResponse:
        body = source or compact(whole).encode()
        if self._reply.has_begun:
            return await self._reply.end(body)
        return web.Response(body=body, headers=self._headers)


class _BlankLines(NamedTuple):
    """The framing of a whole reply whose status has gone out."""

    protocol: ApiProtocol

    def keep_alive(self) -> bytes:
        return b"\n"

    def error(self, status: int, code: str, message: str) -> bytes:
        return compact(self.protocol.error_body(ApiError(status, code, message))).encode()


class WriterOutlet(ChatOutlet):
    """Turns chunks, whose calls are whole, into events for the writer of the client's protocol."""

    def __init__(
        self, reply: Responder, protocol: ApiProtocol, request: Request, writer: ReplyWriter
    ) -> None:
        super().__init__(reply)
        self.has_output = False
        self._protocol = protocol
        self._request = request
        self._writer = writer
        self._calls = 0
        self._last_choice: Json = {}  # that had a `finish_reason`
        if request.stream:
            reply.will_stream(writer, writer.sse([]))

    def refusal(self, status: int, headers: CIMultiDict[str], body: bytes) -> web.Response:
        raise host_refusal(body.decode(errors="replace"), status, headers.get("Retry-After", ""))

    async def open(self, headers: CIMultiDict[str], is_stream: bool) -> None:
        """Our 200 waits for the first event, since some hosts refuse inside their stream."""
        self._headers = headers
        headers["content-type"] = (
            "text/event-stream" if self._request.stream else "application/json"
        )

    async def wait(self, blanks: bytes) -> None:
        if not self._request.stream:
            await super().wait(blanks)

    def frames(self, chunk: Any, source: bytes) -> bytes:
        events = self._read(chunk)
        return self._writer.sse(events) if events else b""

    async def end_stream(self, source: bytes) -> web.StreamResponse:
        return await super().end_stream(self._writer.sse([self._finish()]))

    async def end_whole(self, whole: Any, source: bytes) -> web.StreamResponse:
        events = [*self._read(whole), self._finish()]
        if self._request.stream:  # a host may ignore that a stream was asked for
            return await super().end_stream(self._writer.sse(events))
        return await super().end_whole(self._writer.completion(events), b"")

    def _read(self, chunk: Any) -> list[AnyEvent]:
        if not isinstance(chunk, dict):
            return []
        choices = chunk.get("choices")
        choice = _object(choices[0] if choices and isinstance(choices, list) else None)
        if chunk.get("error") or choice.get("error"):
            raise host_refusal(compact(chunk.get("error") or choice["error"]))
        if usage := chunk.get("usage"):
            self._writer.usage = _with_cached_tokens(_object(usage))
        if choice.get("finish_reason"):
            self._last_choice = choice
        part = _object(choice.get("delta") or choice.get("message"))
        events: list[AnyEvent] = []
        reasoning, text = reasoning_in(part), part.get("content") or part.get("refusal")
        if reasoning and isinstance(reasoning, str):
            events.append(ReasoningDelta(reasoning))
        if text and isinstance(text, str):
            events.append(ContentDelta(text))
        if isinstance(calls := part.get("tool_calls"), list):
            for call in calls:
                events += self._call(_object(_object(call).get("function")))
        self.has_output |= bool(events)
        return events

    def _call(self, function: Json) -> list[AnyEvent]:
        index, name, given = self._calls, f"{function.get('name')}", function.get("arguments") or {}
        self._calls += 1
        arguments = self._writable(name, given if isinstance(given, str) else to_json(given))
        return [ToolCallStart(index, name), ToolCallEnd(index, name, arguments)]

    def _writable(self, name: str, arguments: str) -> str:
        """Bad JSON goes on for the agent to report, in a form that the protocol can carry."""
        with suppress(ValueError):
            if isinstance(load_json(arguments, allow_nan=False), dict):
                return arguments
        tool = next((each for each in self._request.tools if each.shown.name == name), None)
        if tool and tool.is_custom:
            return to_json({"input": arguments})
        if self._protocol is RESPONSES and not (tool and tool.is_search):
            return arguments
        return to_json({"__unparsedToolInput": {"raw": arguments, "len": len(arguments)}})

    def _finish(self) -> Finish:
        choice = self._last_choice
        reason = choice.get("finish_reason")
        if reason == "length":
            return Finish("length")
        if reason in ("stop", "eos", "tool_calls", "function_call"):
            said = choice.get("stop_reason") or choice.get("matched_stop")  # vLLM's, SGLang's
            stop = said if said in self._request.stop else None
            return Finish("tool_calls") if self._calls else Finish("stop", stop)
        if reason is None:
            raise ApiError(502, "backend_error", "the backend's reply ended before the turn")
        status = {"content_filter": 400, "insufficient_system_resource": 503}.get(f"{reason}", 502)
        raise ApiError(status, "backend_error", "the backend gave up", said=f"{reason}"[:40])


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _with_cached_tokens(usage: Json) -> Json:
    """Some hosts have them only under DeepSeek's name, or beside the other counts."""
    cached = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    return {**usage, "prompt_tokens_details": {"cached_tokens": cached}} if cached else usage
