"""What one gateway does with a request, apart from HTTP."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsv4_stream.chat.body import RequestError, read_body
from dsv4_stream.chat.request import build_request
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.dialects import Dialect
from dsv4_stream.gateway import reasoner
from dsv4_stream.gateway.backends.interface import Backend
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
# Each value costs a Python object, so tiny ones would turn megabytes into gigabytes.
_MOST_JSON_VALUES = 1_000_000
_JSON_STRING = re.compile(rb'"[^"]*"')


class Job(NamedTuple):
    """A request, ready to be sent."""

    backend_body: dict[str, Any]
    model: str  # as the client named it, if it did
    stream: bool
    generation: Generation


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

    async def backend_model(self, job: Job) -> str:
        """The model's name for the backend: the operator's, the client's, or its own first."""
        if name := self.model or ("" if self.is_reasoner else job.model):
            return name
        models = await self.backend.models()
        if not models:
            raise ApiError(502, "backend_error", "the backend lists no model")
        return str(models[0]["id"])

    def writer(self, model: str) -> ChunkWriter:
        return ChunkWriter(
            model, reasoning_key=self.reasoning_key, whole_calls=not self.live_arguments
        )

    def prepare(self, raw_body: bytes) -> Job:
        """Check a request and write its prompt. It takes long for a long conversation."""
        if _has_too_many_values(raw_body):
            problem = f"the body has over {_MOST_JSON_VALUES:,} JSON values"
            raise ApiError(413, "request_too_large", problem)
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
            "prompt": ids or defuse(request.segments),
            "max_tokens": request.max_tokens or self.max_tokens,
        }
        if self.is_reasoner:
            answer = request.max_tokens or reasoner.DEFAULT_ANSWER_TOKENS
            both = reasoner.REASONING_TOKENS + answer + _CLOSING_TOKENS
            backend_body |= {"max_tokens": min(both, self.max_tokens), "return_token_ids": True}
            meter = Meter(len(ids), self.tokenizer, reasoner.REASONING_TOKENS, answer)
            generation = Generation(request.parser(max_calls=0), meter)
        else:
            generation = Generation(request.parser(), Meter(len(ids)))
        return Job(backend_body, request.model, request.stream, generation)


def _has_too_many_values(body: bytes) -> bool:
    """Counted by brackets and commas, without building them."""
    if _count_marks(body) <= _MOST_JSON_VALUES:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = _JSON_STRING.sub(b"", unescaped, count=2 * _MOST_JSON_VALUES)
    return _count_marks(outside_strings) > _MOST_JSON_VALUES


def _count_marks(body: bytes) -> int:
    return body.count(b",") + body.count(b"[") + body.count(b"{")
