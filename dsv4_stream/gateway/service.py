"""What one gateway does with a request, apart from HTTP."""

import os
import re
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.gateway import reasoner
from dsv4_stream.gateway.backends.interface import Backend, Order
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.gateway.log import log, warn_once
from dsv4_stream.gateway.prompts import Prompt, write_prompt
from dsv4_stream.gateway.protocols import Protocol, Writer, WriterOptions
from dsv4_stream.gateway.threads import in_thread
from dsv4_stream.gateway.turn import TurnRunner
from dsv4_stream.serving.grammar import answer_grammar
from dsv4_stream.serving.meter import UNLIMITED, Meter, Tokenizer, count_prompt
from dsv4_stream.serving.plan import Plan
from dsv4_stream.serving.steering import Rules, Steering

# Each value costs a Python object, so tiny ones would turn megabytes into gigabytes.
_MOST_JSON_VALUES = 1_000_000
_JSON_STRING = re.compile(rb'"[^"]*"')
_ANY_SEED = -1  # as in vLLM and llama-server


class Choice(NamedTuple):
    turn: TurnRunner
    writer: Writer


class Job(NamedTuple):
    """A request, ready to be sent."""

    stream: bool
    choices: list[Choice]


@dataclass(frozen=True)
class Service:
    backend: Backend
    dialect: Dialect
    max_tokens: int
    thinking_budget: int | None
    retries: int
    tokenizer: Tokenizer | None
    is_reasoner: bool
    reasoning_key: str
    live_arguments: bool

    async def models(self) -> list[dict[str, Any]]:
        if not self.is_reasoner:
            return await self.backend.models()
        return [{"id": reasoner.MODEL, "object": "model", "created": 0, "owned_by": "deepseek"}]

    async def count_tokens(self, protocol: Protocol, body: bytes) -> int:
        return await in_thread(
            len(body), lambda: count_prompt(self._plan(protocol, body).segments, self.tokenizer)
        )

    async def prepare(self, protocol: Protocol, body: bytes) -> Job:
        def read() -> tuple[Plan, Prompt]:
            plan = self._plan(protocol, body)
            return plan, write_prompt(plan.segments, self.tokenizer)

        plan, prompt = await in_thread(len(body), read)
        request = plan.request
        if request.left_out:
            log.info("left out, as it needs another server: %.200a", ", ".join(request.left_out))
        model = await self.backend.model_for("" if self.is_reasoner else request.model)
        # Each choice's parser reads the prefill.
        size = len(request.prefill.reasoning + request.prefill.content) if request.prefill else 0
        choices = await in_thread(size, lambda: self._choices(protocol, plan, prompt, model))
        return Job(request.stream, choices)

    def _choices(self, protocol: Protocol, plan: Plan, prompt: Prompt, model: str) -> list[Choice]:
        request, rules = plan.request, self._rules(plan)
        shared = WriterOptions(
            request.model or model,
            whole_calls=not self.live_arguments,
            reasoning_key=self.reasoning_key,
            unique=os.urandom(12).hex(),
            created=int(time.time()),
        )
        choices = []
        for index in range(request.choices):
            sampling = _sampling(plan, index)
            order = Order(
                model,
                prompt,
                rules.max_tokens,
                sampling,
                logprobs=request.logprobs,
                wants_ids=self.is_reasoner,
            )
            meter = Meter(self.tokenizer, prompt.tokens or 0, plan.is_reasoning)
            steering = Steering(plan, rules, meter)
            logprobs = steering.logprobs.sorted if steering.logprobs else None
            writer = protocol.writer(plan, shared._replace(choice=index, logprobs=logprobs))
            choices.append(
                Choice(TurnRunner(self.backend, order, steering, self.tokenizer), writer)
            )
        return choices

    def _plan(self, protocol: Protocol, body: bytes) -> Plan:
        """Check a request and lay out its prompt. It takes long for a long conversation."""
        if _has_too_many_values(body):
            problem = f"the body has over {_MOST_JSON_VALUES:,} JSON values"
            raise ApiError(413, "request_too_large", problem)
        try:
            request = protocol.read(body, self.dialect)
            if self.is_reasoner:
                request = reasoner.restrict(request)
            return protocol.plan(request, self.dialect, reasons_first=self.backend.can_go_on)
        except RequestError as error:
            raise ApiError(400, "invalid_request", str(error), error.place) from None

    def _rules(self, plan: Plan) -> Rules:
        request = plan.request
        if self.is_reasoner:
            return reasoner.rules(request, self.max_tokens)
        max_tokens = request.max_tokens or self.max_tokens
        if not self.backend.can_go_on:
            return Rules(max_tokens)
        engine, grammars = self.backend.engine()
        if (grammar := answer_grammar(plan)) and grammar.kind not in grammars:
            what = "response_format" if grammar.kind == "schema" else "the format of calls"
            warn_once(f"{engine} cannot enforce {what}, so only the prompt asks for it")
        budgets = (request.thinking_budget, self.thinking_budget, UNLIMITED)
        return Rules(
            max_tokens,
            thinking_budget=next(each for each in budgets if each is not None),
            retries=0 if self.live_arguments else self.retries,
            grammars=grammars,
        )


def _sampling(plan: Plan, choice: int) -> dict[str, Any]:
    """The defaults are DeepSeek's. Left unset, each engine would use values of its own."""
    top_p = 0.95 if plan.tools and plan.request.thinking else 1.0
    sampling = {"temperature": 1.0, "top_p": top_p, "top_k": -1, "min_p": 0.0, **plan.sampling}
    seed = sampling.pop("seed", _ANY_SEED)
    if seed != _ANY_SEED:
        sampling["seed"] = seed + choice
    return sampling


def _has_too_many_values(body: bytes) -> bool:
    """Counted by brackets and commas, without building them."""
    if _count_marks(body) <= _MOST_JSON_VALUES:
        return False
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = _JSON_STRING.sub(b"", unescaped, count=2 * _MOST_JSON_VALUES)
    return _count_marks(outside_strings) > _MOST_JSON_VALUES


def _count_marks(body: bytes) -> int:
    return body.count(b",") + body.count(b"[") + body.count(b"{")
