"""What one gateway does with a request, apart from HTTP."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from dsv4_stream.chat.body import RequestError, read_body
from dsv4_stream.chat.request import build_request
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.dialects import Dialect
from dsv4_stream.gateway import reasoner
from dsv4_stream.gateway.backend import Backend
from dsv4_stream.gateway.defuse import defuse
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.generation import Generation
from dsv4_stream.gateway.meter import Meter, Tokenizer

# Stop strings are not passed on: engines match them in reasoning and arguments too.
_ALWAYS_SENT = {
    "stream": True,
    # Running usage, where an engine has it, covers a turn that the gateway ends itself.
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "skip_special_tokens": False,
    "add_special_tokens": False,
}
_CLOSING_TOKENS = 2  # `</think>` and EOS, which no budget counts


class Job(NamedTuple):
    """A request, ready to be sent."""

    backend_body: dict[str, Any]
    stream: bool
    generation: Generation
    writer: ChunkWriter


@dataclass(frozen=True)
class Service:
    backend: Backend
    dialect: Dialect
    max_tokens: int
    model: str | None = None  # the backend's name for it, if not the client's
    tokenizer: Tokenizer | None = None
    is_reasoner: bool = False
    reasoning_key: str = "reasoning_content"
    live_arguments: bool = False

    async def models(self) -> list[dict[str, Any]]:
        if not self.is_reasoner:
            return await self.backend.models()
        return [{"id": reasoner.MODEL, "object": "model", "created": 0, "owned_by": "deepseek"}]

    async def name_model(self, job: Job) -> None:
        """Ask the backend for its model's name, if neither operator nor client gave it."""
        if not job.backend_body["model"]:
            models = await self.backend.models()
            if not models:
                raise ApiError(502, "backend_error", "the backend lists no model")
            job.backend_body["model"] = models[0]["id"]

    def prepare(self, raw_body: bytes) -> Job:
        """Check a request and write its prompt. It takes long for a long conversation."""
        try:
            body = read_body(raw_body)
            request = build_request(
                reasoner.restrict(body) if self.is_reasoner else body, self.dialect
            )
        except RequestError as error:
            raise ApiError(400, "invalid_request", str(error), error.place) from None
        ids = self.tokenizer.encoder.encode(request.segments) if self.tokenizer else []
        backend_body = {
            **request.sampling,
            **_ALWAYS_SENT,
            "model": self.model or ("" if self.is_reasoner else request.model),
            "prompt": ids or defuse(request.segments),
            "max_tokens": request.max_tokens or self.max_tokens,
        }
        meter = Meter(len(ids))
        if self.is_reasoner:
            answer = request.max_tokens or reasoner.DEFAULT_ANSWER_TOKENS
            meter = Meter(len(ids), self.tokenizer, reasoner.REASONING_TOKENS, answer)
            backend_body["max_tokens"] = reasoner.REASONING_TOKENS + answer + _CLOSING_TOKENS
            backend_body["return_token_ids"] = True
        writer = ChunkWriter(
            request.model or self.model or "",
            reasoning_key=self.reasoning_key,
            whole_calls=not self.live_arguments,
        )
        return Job(backend_body, request.stream, Generation(request.parser(), meter), writer)
