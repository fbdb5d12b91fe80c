"""The routes of `dsv4-stream proxy`: which requests are repaired, translated or passed on."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from dsv4_stream.memory import ReasoningMemory, Remembered
from dsv4_stream.repair.exchange import Exchange
from dsv4_stream.repair.relay import Relay, load_or_none
from dsv4_stream.servers import metrics
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.json_limit import check_json_size
from dsv4_stream.servers.memory import restore_reasoning
from dsv4_stream.servers.protocols import MESSAGES, RESPONSES, ApiProtocol, Json, protocol_at
from dsv4_stream.servers.proxy.chat_body import host_at
from dsv4_stream.servers.proxy.driver import ExchangeDriver
from dsv4_stream.servers.proxy.outlets import ChatOutlet
from dsv4_stream.servers.proxy.translation import KEY_HEADERS, Translation, chat_headers
from dsv4_stream.servers.proxy.upstream import Upstream, passed_on
from dsv4_stream.servers.responder import Responder
from dsv4_stream.servers.site import Site
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving.replies.frames import compact

_NO_IMAGES = "the host's model takes no images; remove the image, or use a model that sees"


@dataclass
class Proxy:
    """`model` is the host's model for every Messages or Responses request."""

    site: Site
    upstream: Upstream
    model: str | None
    retries: int
    end_loops: bool
    memory: ReasoningMemory

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/{path:.*}", self._handle)]

    def running(self) -> AbstractAsyncContextManager[object]:
        return self.upstream.running()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        return await self.site.answer(request, "proxy", partial(self._answer, request))

    async def _answer(
        self, request: web.Request, reply: Responder, body: bytes
    ) -> web.StreamResponse:
        path = request.path.rstrip("/") if request.method == "POST" else ""
        protocol = protocol_at(path)
        if path.endswith("chat/completions"):
            asked = await in_thread(len(body), partial(_load, body))
            if isinstance(asked.get("messages"), list):  # anything else is the host's to refuse
                return await self._repair(request, reply, asked, body)
        elif protocol in (MESSAGES, RESPONSES) and path in protocol.paths + protocol.counting_paths:
            translation = await in_thread(len(body), partial(self._translate, protocol, body))
            if translation and path in protocol.counting_paths:
                count = await in_thread(len(body), translation.count_tokens)
                return protocol.answer_count(count, is_exact=False)
            if translation:
                return await self._answer_by_chat(request, reply, translation, len(body))
        return await self._pass_on(request, reply, body)

    async def _repair(
        self, request: web.Request, reply: Responder, asked: Json, body: bytes
    ) -> web.StreamResponse:
        headers = passed_on(request.headers)
        ask = partial(self.upstream.ask, request.rel_url.raw_path_qs, headers)
        keys = [headers.getall(name, []) for name in ("authorization", *KEY_HEADERS)]
        client = repr([keys, request.query_string])
        begin = partial(Exchange, asked, self.memory, client, self.retries, self.end_loops)
        exchange = await in_thread(len(body), begin)
        metrics.reasoning.labels("restored").inc(exchange.memory.restored)
        metrics.reasoning.labels("missed").inc(exchange.memory.missed)
        relay = Relay(exchange, asked, None)
        return await ExchangeDriver(relay, ask, ChatOutlet(reply), self.site.recorder).run(body)

    def _translate(self, protocol: ApiProtocol, body: bytes) -> Translation | None:
        if not self.upstream.has_chat:
            return None
        if self.model:
            check_json_size(body)
        elif "deepseek" not in f"{_load(body).get('model')}".lower():
            return None
        return Translation(protocol, body, self.model, host_at(self.upstream.url))

    async def _answer_by_chat(
        self, request: web.Request, reply: Responder, translation: Translation, size: int
    ) -> web.StreamResponse:
        outlet = translation.outlet(reply)
        ask = partial(self.upstream.ask, translation.path, chat_headers(passed_on(request.headers)))

        def begin(obstacle: str) -> tuple[Relay, bytes]:
            # The client never sees the host's call ids, so reasoning is kept under the writer's.
            restore_reasoning(self.memory, translation.request.messages)
            asked = translation.chat_body(obstacle)
            exchange = Exchange(asked, ReasoningMemory(0), "", self.retries, self.end_loops)
            return Relay(exchange, asked, None), compact(asked).encode()

        async def run(obstacle: str) -> web.StreamResponse:
            relay, body = await in_thread(size, partial(begin, obstacle))
            return await ExchangeDriver(relay, ask, outlet, self.site.recorder).run(body)

        try:
            return await run("")
        except ApiError as error:
            if outlet.reader.has_output or not translation.is_refusal_of_images(error):
                raise
            # An agent cannot take a screenshot back, so the refusal would end its conversation.
            return await run(_NO_IMAGES)
        finally:
            if outlet.reader.calls and outlet.reader.reasoning:
                self.memory.keep(outlet.writer.unique, Remembered("".join(outlet.reader.reasoning)))

    async def _pass_on(
        self, request: web.Request, reply: Responder, body: bytes
    ) -> web.StreamResponse:
        path, headers = request.rel_url.raw_path_qs, passed_on(request.headers)
        async with self.upstream.ask(path, headers, body, request.method) as response:
            own = passed_on(response.headers)
            own.setdefault("content-type", response.content_type)
            await reply.begin(own, response.status)
            async for data in response.content.iter_any():
                await reply.write(data)
        return await reply.end()


def _load(body: bytes) -> Json:
    """Empty if it is no JSON object."""
    check_json_size(body)
    asked = load_or_none(body)
    return asked if isinstance(asked, dict) else {}
