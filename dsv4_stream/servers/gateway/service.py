"""What one gateway does with a request, apart from HTTP."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from dsv4_stream.errors import RequestError
from dsv4_stream.memory import ReasoningMemory, Remembered
from dsv4_stream.servers.gateway import images, reasoner
from dsv4_stream.servers.gateway.backends.interface import Backend, BackendSetup
from dsv4_stream.servers.gateway.logprobs import LogprobSorter
from dsv4_stream.servers.gateway.prompts import TOKENS_PER_IMAGE
from dsv4_stream.servers.gateway.turn import TurnRunner
from dsv4_stream.servers.json_limit import check_json_size
from dsv4_stream.servers.log import warn_once
from dsv4_stream.servers.memory import restore_reasoning
from dsv4_stream.servers.protocols import ApiProtocol, ReplyWriter, WriterOptions
from dsv4_stream.servers.recorder import FaultRecorder, report_omissions
from dsv4_stream.servers.threads import in_thread
from dsv4_stream.serving import Turn
from dsv4_stream.serving.requests.images import screen_images
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.requests.request import Request
from dsv4_stream.serving.turns.grammar import grammar_kind
from dsv4_stream.serving.turns.meter import count_prompt
from dsv4_stream.serving.turns.steering import TurnRules


class RunningChoice(NamedTuple):
    runner: TurnRunner
    writer: ReplyWriter


@dataclass(frozen=True)
class GatewayService:
    """Its methods raise `ApiError` and `RequestError`."""

    backend: Backend
    rules: TurnRules
    is_reasoner: bool
    reasoning_key: str
    live_arguments: bool
    allows_image_urls: bool
    memory: ReasoningMemory
    recorder: FaultRecorder

    async def models(self) -> list[dict[str, Any]]:
        return [{"id": reasoner.MODEL}] if self.is_reasoner else await self.backend.models()

    async def count_tokens(self, protocol: ApiProtocol, body: bytes) -> tuple[int, bool]:
        """The count, and whether it is exact."""

        def count() -> tuple[int, bool]:
            plan = self._plan(protocol, body, setup)
            tokens = count_prompt(plan.segments, setup.tokenizer, plan.sampling.get("cache_salt"))
            expansion = len(plan.images) * (TOKENS_PER_IMAGE - 1)
            return tokens + expansion, setup.tokenizer is not None and not expansion

        setup = await self.backend.setup()
        return await in_thread(len(body), count)

    async def prepare(
        self, protocol: ApiProtocol, body: bytes, knows_custom: bool
    ) -> list[RunningChoice]:
        """`knows_custom` says whether the client can read the call of a custom tool."""

        def begin() -> list[Turn[Any]]:
            plan = self._plan(protocol, body, setup)
            rules = self._rules(plan, setup)
            return [Turn(plan, setup.tokenizer, rules) for _ in range(plan.request.choices)]

        setup = await self.backend.setup()
        turns = await in_thread(len(body), begin)
        request = turns[0].request.request
        report_omissions(request)
        kind = grammar_kind(turns[0].request, None, is_free=False)
        if kind and kind not in setup.grammars:
            what = "response_format" if kind == "schema" else "the format of calls"
            warn_once(f"{setup.engine} cannot enforce {what}, so replies are only checked for it")
        model = self.backend.model_for("" if self.is_reasoner else request.model)
        vocabulary = None if setup.tokenizer is None else setup.tokenizer.vocabulary
        sorters = [None if request.logprobs is None else LogprobSorter(vocabulary) for _ in turns]
        options = WriterOptions(
            request.model or model,
            not self.live_arguments,
            self.reasoning_key,
            knows_custom,
            [sorter.sorted for sorter in sorters if sorter is not None],
        )
        runners = [
            TurnRunner(turn, self.backend, model, index, self.recorder, sorters[index])
            for index, turn in enumerate(turns)
        ]
        return list(map(RunningChoice, runners, protocol.writers(turns, options)))

    def remember(self, choice: RunningChoice) -> None:
        if (reasoning := choice.runner.turn.reasoning_of_calls()) is not None:
            self.memory.keep(choice.writer.unique, Remembered(reasoning))

    def _plan(self, protocol: ApiProtocol, body: bytes, setup: BackendSetup) -> Plan:
        """Check a request and lay out its prompt. It takes long for a long conversation."""
        check_json_size(body)
        request = protocol.read(body, setup.dialect)
        if self.is_reasoner:
            request = reasoner.restrict(request)
        for option in setup.refused_options:
            if request.sampling.get(option):
                raise RequestError(option, f"{setup.engine} does not take it; leave it out")
        request = screen_images(request, partial(images.obstacle, setup, self.allows_image_urls))
        if request.thinking:
            restore_reasoning(self.memory, request.messages)
        if not self.rules.can_go_on:
            request = _unforced(request)
        return protocol.plan(request, setup.dialect, reasons_first=True)

    def _rules(self, plan: Plan, setup: BackendSetup) -> TurnRules:
        retries = 0 if self.live_arguments and plan.stream else self.rules.retries
        rules = self.rules._replace(grammars=setup.grammars, retries=retries)
        return reasoner.rules(plan.request, rules) if self.is_reasoner else rules


def _unforced(request: Request) -> Request:
    """A recording is a whole turn, so the prompt must not open a call for it."""
    choice = request.tool_choice
    if choice.mode in ("auto", "none") or not request.tools:
        return request
    takes_several = request.parallel_calls and choice.mode != "named"
    return replace(request, tool_choice=replace(choice, mode="auto"), parallel_calls=takes_several)
