"""The routes of `dsv4-stream serve`."""

import asyncio
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web

from dsv4_stream.events import AnyEvent
from dsv4_stream.servers.deadlines import within
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.gateway.service import GatewayService, RunningChoice
from dsv4_stream.servers.protocols import PREFIXES, PROTOCOLS, ApiProtocol
from dsv4_stream.servers.responder import Responder
from dsv4_stream.servers.site import Site
from dsv4_stream.serving.replies.usage import sum_choices

_SECONDS_TO_BE_READY = 5
# In the `openai` SDK, this raises at a custom call. It gets a function's, with one `input`.
_STREAM_HELPER = "chat.completions.stream"


@dataclass
class Gateway:
    site: Site
    service: GatewayService

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get("/ready", self._ready)]
        for prefix in (*PREFIXES, "/anthropic/v1"):
            routes.append(web.get(f"{prefix}/models", self._models))
            routes.append(web.get(f"{prefix}/models/{{id:.+}}", self._model))
        for protocol in PROTOCOLS:
            generate, count = partial(self._generate, protocol), partial(self._count, protocol)
            routes += [web.post(path, generate) for path in protocol.paths]
            routes += [web.post(path, count) for path in protocol.counting_paths]
        return routes

    def running(self) -> AbstractAsyncContextManager[object]:
        return self.service.backend.running()

    async def _generate(self, protocol: ApiProtocol, request: web.Request) -> web.StreamResponse:
        async def answer(reply: Responder, body: bytes) -> web.StreamResponse:
            helper = request.headers.get("X-Stainless-Helper-Method")
            choices = await self.service.prepare(protocol, body, helper != _STREAM_HELPER)
            is_streamed = choices[0].runner.turn.request.stream
            self.site.admit(reply, len(choices) - 1)
            writers = [choice.writer for choice in choices]
            if is_streamed:
                reply.will_stream(writers[0], b"".join([writer.sse([]) for writer in writers]))
            ends = zip(writers, await _follow_all(choices, reply, is_streamed), strict=True)
            writers[-1].usage = sum_choices([choice.runner.turn.usage for choice in choices])
            for choice in choices:
                self.service.remember(choice)
            if is_streamed:
                return await reply.end(b"".join([writer.sse(events) for writer, events in ends]))
            return web.json_response(protocol.merge([w.completion(events) for w, events in ends]))

        return await self.site.answer(request, protocol.name, answer)

    async def _count(self, protocol: ApiProtocol, request: web.Request) -> web.Response:
        self.site.authenticate(request)
        body = await self.site.read_body(request)
        return protocol.answer_count(*await self.service.count_tokens(protocol, body))

    async def _models(self, request: web.Request) -> web.Response:
        self.site.authenticate(request)
        models = [_in_both_shapes(model) for model in await self.service.models()]
        ids = [model["id"] for model in models] or [None]
        page = {"has_more": False, "first_id": ids[0], "last_id": ids[-1]}
        return web.json_response({"object": "list", "data": models, **page})

    async def _model(self, request: web.Request) -> web.Response:
        self.site.authenticate(request)
        for model in await self.service.models():
            if model["id"] == request.match_info["id"]:
                return web.json_response(_in_both_shapes(model))
        raise ApiError(404, "model_not_found", "GET /v1/models lists no such model", "model")

    async def _ready(self, _request: web.Request) -> web.Response:
        try:
            await within(_SECONDS_TO_BE_READY, self.service.backend.models())
            await self.service.backend.setup()
        except (ApiError, asyncio.TimeoutError) as error:
            # Without the backend's own words, since this route needs no key.
            cause = str(error) or "the backend is silent, or its tokenizer is still loading"
            raise ApiError(503, "not_ready", cause) from None
        return web.json_response({"status": "ready"})


def _in_both_shapes(model: dict[str, Any]) -> dict[str, Any]:
    """The SDKs of OpenAI and Anthropic ask on the same path."""
    openai = {"object": "model", "created": 0, "owned_by": "deepseek"}
    anthropic = {"type": "model", "display_name": model["id"], "created_at": "1970-01-01T00:00:00Z"}
    return {**openai, **anthropic, **model}


async def _follow_all(
    choices: list[RunningChoice], reply: Responder, is_streamed: bool
) -> list[list[AnyEvent]]:
    """The events of each that were not sent. A reply that fails so has no `finish_reason`."""
    following = [asyncio.create_task(_follow(choice, reply, is_streamed)) for choice in choices]
    try:
        return await asyncio.gather(*following)
    finally:
        for task in following:
            task.cancel()


async def _follow(choice: RunningChoice, reply: Responder, is_streamed: bool) -> list[AnyEvent]:
    kept: list[AnyEvent] = []
    sse, is_first = choice.writer.sse, True

    async def emit(events: list[AnyEvent]) -> None:
        nonlocal is_first
        if is_first:
            is_first = False
            reply.note_first_chunk()
            if is_streamed:
                await reply.begin()
        if not is_streamed:
            kept.extend(events)
        elif frames := sse(events):
            await reply.write(frames)

    last = await choice.runner.run(emit)
    return kept + last
