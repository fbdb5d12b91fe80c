"""What one gateway does with a request, apart from HTTP."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsv4_stream.dialects import Dialect
from dsv4_stream.errors import RequestError
from dsv4_stream.gateway import reasoner
from dsv4_stream.gateway.backends.interface import Backend, Order
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.meter import Meter, Tokenizer
from dsv4_stream.gateway.prompts import Prompt, write_prompt
from dsv4_stream.gateway.protocols import Protocol, Writer
from dsv4_stream.gateway.threads import in_thread
from dsv4_stream.gateway.turn import Turn
from dsv4_stream.serving.plan import Plan
from dsv4_stream.serving.request import Request

_CLOSING_TOKENS = 2  # `</think>` and EOS, which no budget counts
# Each value costs a Python object, so tiny ones would turn megabytes into gigabytes.
_MOST_JSON_VALUES = 1_000_000
_JSON_STRING = re.compile(rb'"[^"]*"')


class Job(NamedTuple):
    """A request, ready to be sent."""

    model: str  # as the client named it, if it did
    stream: bool
    turn: Turn


@dataclass(frozen=True)
class Service:
    backend: Backend
    dialect: Dialect
    max_tokens: int
    tokenizer: Tokenizer | None = None
    is_reasoner: bool = False
    reasoning_key: str = "reasoning_content"
    live_arguments: bool = False

    async def models(self) -> list[dict[str, Any]]:
        if not self.is_reasoner:
            return await self.backend.models()
        return [{"id": reasoner.MODEL, "object": "model", "created": 0, "owned_by": "deepseek"}]

    def writer(self, protocol: Protocol, job: Job) -> Writer:
        return Writer(
            job.model, reasoning_key=self.reasoning_key, whole_calls=not self.live_arguments
        )

    async def prepare(self, protocol: Protocol, raw_body: bytes) -> Job:
        body, request, prompt = await in_thread(
            len(raw_body), lambda: self._read(protocol, raw_body)
        )
        model = await self.backend.model_for("" if self.is_reasoner else request.model)
        sampling = _default_sampling(body) | request.sampling
        order = Order(
            model, prompt, request.max_tokens or self.max_tokens, sampling, list(body.stop)
        )
        if self.is_reasoner:
            answer = request.max_tokens or reasoner.DEFAULT_ANSWER_TOKENS
            both = reasoner.REASONING_TOKENS + answer + _CLOSING_TOKENS
            order = order._replace(max_tokens=min(both, self.max_tokens), wants_ids=True)
            meter = Meter(prompt.tokens or 0, self.tokenizer, reasoner.REASONING_TOKENS, answer)
            parser = request.parser(max_calls=0)
        else:
            parser, meter = request.parser(), Meter(prompt.tokens or 0, self.tokenizer)
        turn = Turn(self.backend, order, parser, meter, self.tokenizer and self.tokenizer.encoder)
        return Job(request.model or model, request.stream, turn)

    def _read(self, protocol: Protocol, raw_body: bytes) -> tuple[Request, Plan, Prompt]:
        """Check a request and write its prompt. It takes long for a long conversation."""
        if _has_too_many_values(raw_body):
            problem = f"the body has over {_MOST_JSON_VALUES:,} JSON values"
            raise ApiError(413, "request_too_large", problem)
        try:
            body = protocol.read(raw_body, self.dialect)
            if body.choices > 1 or body.logprobs is not None:
                place = body.place("choices" if body.choices > 1 else "logprobs")
                raise RequestError(place, "is not supported")
            request = Plan(reasoner.restrict(body) if self.is_reasoner else body, self.dialect)
        except RequestError as error:
            raise ApiError(400, "invalid_request", str(error), error.place) from None
        encoder = self.tokenizer.encoder if self.tokenizer else None
        return body, request, write_prompt(request.segments, encoder)


def _default_sampling(body: Request) -> dict[str, Any]:
    """DeepSeek's. Left unset, each engine would use values of its own."""
    top_p = 0.95 if body.tools and body.thinking else 1.0
    return {"temperature": 1.0, "top_p": top_p, "top_k": -1, "min_p": 0.0}


def _has_too_many_values(body: bytes) -> bool:
    """Counted by brackets and commas, without building them."""
    if _count_marks(body) <= _MOST_JSON_VALUES:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = _JSON_STRING.sub(b"", unescaped, count=2 * _MOST_JSON_VALUES)
    return _count_marks(outside_strings) > _MOST_JSON_VALUES


def _count_marks(body: bytes) -> int:
    return body.count(b",") + body.count(b"[") + body.count(b"{")
