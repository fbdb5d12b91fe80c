"""The routes of `dsv4-stream proxy`: which requests are repaired, translated or passed on."""

import re
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from dsv4_stream.format.json_text import load_json
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.json_limit import check_json_size
from dsv4_stream.servers.protocols import MESSAGES, RESPONSES, ApiProtocol, Json, protocol_at
from dsv4_stream.servers.proxy.chat_body import host_at
from dsv4_stream.servers.proxy.driver import ExchangeDriver
from dsv4_stream.servers.proxy.outlets import ChatOutlet
from dsv4_stream.servers.proxy.translation import Translation, chat_headers
from dsv4_stream.servers.proxy.upstream import Upstream, passed_on
from dsv4_stream.servers.responder import Responder
from dsv4_stream.servers.site import Site
from dsv4_stream.servers.threads import in_thread

_ESTIMATE = {"X-Token-Count": "estimate"}
_ABOUT_IMAGES = re.compile("image|vision|multi-?modal", re.IGNORECASE)
_NO_IMAGES = "the host's model takes no images; remove the image, or use a model that sees"


@dataclass
class Proxy:
    """`model` is the host's model for every Messages or Responses request."""

    site: Site
    upstream: Upstream
    model: str | None
    retries: int

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/{path:.*}", self._handle)]

    def running(self) -> AbstractAsyncContextManager[object]:
        return self.upstream.running()

    def error_body(self, path: str, error: ApiError) -> dict[str, Any]:
        return protocol_at(path).error_body(error)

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
                path, headers = request.rel_url.raw_path_qs, passed_on(request.headers)
                driver = self._driver(path, headers, reply, ChatOutlet(reply))
                return await driver.run(asked, body)
        elif protocol in (MESSAGES, RESPONSES) and path in protocol.paths + protocol.counting_paths:
            translation = await in_thread(len(body), partial(self._translate, protocol, body))
            if translation and path in protocol.counting_paths:
                count = await in_thread(len(body), translation.count_tokens)
                return web.json_response(protocol.count_body(count), headers=_ESTIMATE)
            if translation:
                return await self._answer_by_chat(request, reply, translation, len(body))
        return await self._pass_on(request, reply, body)

    def _driver(
        self, path: str, headers: CIMultiDict[str], reply: Responder, outlet: ChatOutlet
    ) -> ExchangeDriver:
        ask = partial(self.upstream.ask, path, headers)
        return ExchangeDriver(ask, reply, outlet, self.site.recorder, self.retries)

    def _translate(self, protocol: ApiProtocol, body: bytes) -> Translation | None:
        asked = _load(body)
        if self.upstream.has_chat and (self.model or "deepseek" in f"{asked.get('model')}".lower()):
            return Translation(protocol, asked or body, self.model, host_at(self.upstream.url))
        return None

    async def _answer_by_chat(
        self, request: web.Request, reply: Responder, translation: Translation, size: int
    ) -> web.StreamResponse:
        outlet, headers = translation.outlet(reply), chat_headers(passed_on(request.headers))
        driver = self._driver(translation.path, headers, reply, outlet)
        try:
            return await driver.run(await in_thread(size, translation.chat_body))
        except ApiError as error:
            # An agent cannot take a screenshot back, so a refusal of it would end the conversation.
            has_images = any(message.pieces for message in translation.request.messages)
            is_refusal = error.status in (400, 404, 422) and not outlet.has_output
            if not (has_images and is_refusal and _ABOUT_IMAGES.search(error.message)):
                raise
        return await driver.run(await in_thread(size, partial(translation.chat_body, _NO_IMAGES)))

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
    try:
        asked = load_json(body, allow_nan=False)
    except ValueError:
        return {}
    return asked if isinstance(asked, dict) else {}
