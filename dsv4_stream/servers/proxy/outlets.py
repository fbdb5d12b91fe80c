"""How the Chat reply of an exchange reaches a client: as it is, or in the client's protocol."""

from typing import NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from dsv4_stream.chat import ChunkWriter
from dsv4_stream.events import Finish
from dsv4_stream.format.sse import EVENT_END, read_field
from dsv4_stream.repair.relay import load_or_none
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.failures import host_refusal
from dsv4_stream.servers.protocols import CHAT, RESPONSES, ApiProtocol, ReplyWriter
from dsv4_stream.servers.proxy.chat_events import ChunkReader
from dsv4_stream.servers.responder import Responder
from dsv4_stream.serving.replies.frames import compact
from dsv4_stream.serving.requests.request import Request


class ChatOutlet:
    """For a client of Chat, which gets the relay's bytes as they are."""

    def __init__(self, reply: Responder) -> None:
        self._reply = reply
        self._protocol = CHAT
        self._status = 200
        self._headers: CIMultiDict[str] = CIMultiDict()

    async def open(self, status: int, headers: CIMultiDict[str], is_stream: bool) -> None:
        """The host has begun its answer, or its refusal."""
        self._status, self._headers = status, headers
        if is_stream:
            self._reply.will_stream(ChunkWriter(""))
            await self._reply.begin(headers)

    async def wait(self, blanks: bytes) -> None:
        """Pass on the blank lines before a whole reply, so that the client waits too."""
        self._reply.will_stream(_BlankLines(self._protocol))
        self._headers.setdefault("content-type", "application/json")
        await self._write(blanks)

    async def send(self, frames: bytes) -> None:
        if frames:
            self._reply.note_first_chunk()
            await self._write(frames)

    async def end_stream(self, frames: bytes) -> web.StreamResponse:
        self._reply.note_first_chunk()
        await self._reply.begin(self._headers)
        return await self._reply.end(frames)

    async def end_whole(self, body: bytes) -> web.StreamResponse:
        if self._status == 200:
            self._reply.note_first_chunk()
        if self._reply.has_begun:
            return await self._reply.end(body)
        return web.Response(status=self._status, body=body, headers=self._headers)

    async def _write(self, data: bytes) -> None:
        await self._reply.begin(self._headers)
        await self._reply.write(data)


class _BlankLines(NamedTuple):
    """The framing of a whole reply whose status has gone out."""

    protocol: ApiProtocol

    def keep_alive(self) -> bytes:
        return b"\n"

    def error(self, status: int, code: str, message: str) -> bytes:
        return compact(self.protocol.error_body(ApiError(status, code, message))).encode()


class WriterOutlet(ChatOutlet):
    """For a client of Messages or Responses, whose writer gets the events of the chunks."""

    def __init__(
        self, reply: Responder, protocol: ApiProtocol, request: Request, writer: ReplyWriter
    ) -> None:
        super().__init__(reply)
        self.reader = ChunkReader(request, takes_any_text=protocol is RESPONSES)
        self.writer = writer
        self._protocol = protocol
        self._is_streamed = request.stream
        if request.stream:
            reply.will_stream(writer, writer.sse([]))

    async def open(self, status: int, headers: CIMultiDict[str], is_stream: bool) -> None:
        """Our 200 waits for the first event, since some hosts refuse inside their stream."""
        self._status, self._headers = status, headers
        headers["content-type"] = "text/event-stream" if self._is_streamed else "application/json"

    async def wait(self, blanks: bytes) -> None:
        if not self._is_streamed:
            await super().wait(blanks)

    async def send(self, frames: bytes) -> None:
        written: list[bytes] = []
        try:
            for frame in frames.split(EVENT_END)[:-1]:
                if events := self.reader.read(load_or_none(read_field(frame))):
                    written.append(self.writer.sse(events))
        finally:  # what came before an error is sent too
            await super().send(b"".join(written))

    async def end_stream(self, frames: bytes) -> web.StreamResponse:
        await self.send(frames)
        return await super().end_stream(self.writer.sse([self._finish()]))

    async def end_whole(self, body: bytes) -> web.StreamResponse:
        if self._status != 200:
            retry_after = self._headers.get("Retry-After", "")
            raise host_refusal(body.decode(errors="replace"), self._status, retry_after)
        events = [*self.reader.read(load_or_none(body)), self._finish()]
        if self._is_streamed:  # a host may ignore that a stream was asked for
            return await super().end_stream(self.writer.sse(events))
        return await super().end_whole(compact(self.writer.completion(events)).encode())

    def _finish(self) -> Finish:
        self.writer.usage = self.reader.usage
        return self.reader.finish()
