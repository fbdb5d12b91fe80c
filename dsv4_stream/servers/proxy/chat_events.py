"""A repaired Chat reply to events. There is no I/O here."""

from contextlib import suppress
from typing import Any

from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    Finish,
    ReasoningDelta,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.format.json_text import load_json, to_json
from dsv4_stream.prompt.messages import REASONING_PARTS, reasoning_in, text_of
from dsv4_stream.repair.choices import STOPPED
from dsv4_stream.repair.objects import fields_of
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.failures import host_refusal
from dsv4_stream.servers.protocols import Json
from dsv4_stream.serving.replies.frames import compact
from dsv4_stream.serving.requests.request import Request


class ChunkReader:
    """Reads chunks whose calls are whole, or a whole reply. A failure in them is an `ApiError`.

    `takes_any_text` says whether the client's protocol can carry arguments that are not JSON.
    """

    def __init__(self, request: Request, takes_any_text: bool) -> None:
        self.has_output = False
        self.reasoning: list[str] = []
        self.calls = 0
        self.usage: Json | None = None
        self._request = request
        self._takes_any_text = takes_any_text
        self._may_call = bool(request.tools) and request.tool_choice.mode != "none"
        self._last_choice: Json = {}  # that had a `finish_reason`

    def read(self, chunk: Any) -> list[AnyEvent]:
        if not isinstance(chunk, dict):
            return []
        choices = chunk.get("choices")
        choice = fields_of(choices[0] if choices and isinstance(choices, list) else None)
        if chunk.get("error") or choice.get("error"):
            raise host_refusal(compact(chunk.get("error") or choice["error"]))
        if usage := chunk.get("usage"):
            self.usage = _with_cached_tokens(fields_of(usage))
        if choice.get("finish_reason"):
            self._last_choice = choice
        part = fields_of(choice.get("delta") or choice.get("message"))
        events: list[AnyEvent] = []
        reasoning, text = reasoning_in(part), part.get("content") or part.get("refusal")
        if isinstance(text, list):
            reasoning, text = reasoning or _join(text, of_reasoning=True), _join(text)
        if reasoning and isinstance(reasoning, str):
            events.append(ReasoningDelta(reasoning))
            self.reasoning.append(reasoning)
        if text and isinstance(text, str):
            events.append(ContentDelta(text))
        if self._may_call and isinstance(calls := part.get("tool_calls"), list):
            for call in calls:
                events += self._call(fields_of(fields_of(call).get("function")))
        self.has_output |= bool(events)
        return events

    def finish(self) -> Finish:
        choice = self._last_choice
        reason = choice.get("finish_reason")
        if reason == "length":
            return Finish("length")
        if reason in STOPPED:
            said = choice.get("stop_reason") or choice.get("matched_stop")  # vLLM's, SGLang's
            stop = said if said in self._request.stop else None
            return Finish("tool_calls") if self.calls else Finish("stop", stop)
        if reason is None:
            raise ApiError(502, "backend_error", "the backend's reply ended before the turn")
        status = {"content_filter": 400, "insufficient_system_resource": 503}.get(f"{reason}", 502)
        raise ApiError(status, "backend_error", "the backend gave up", said=f"{reason}"[:40])

    def _call(self, function: Json) -> list[AnyEvent]:
        index, name, given = self.calls, function.get("name"), function.get("arguments") or {}
        if not (name and isinstance(name, str)):
            raise ApiError(502, "lost_call", "the host sent a tool call with no name")
        self.calls += 1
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
        if self._takes_any_text and not (tool and tool.is_search):
            return arguments
        return to_json({"__unparsedToolInput": {"raw": arguments, "len": len(arguments)}})


def _join(parts: list[Any], of_reasoning: bool = False) -> str:
    chosen = [
        p for p in map(fields_of, parts) if (p.get("type") in REASONING_PARTS) == of_reasoning
    ]
    return "".join([text_of(part) or "" for part in chosen])


def _with_cached_tokens(usage: Json) -> Json:
    """Some hosts have them only under DeepSeek's name, or beside the other counts."""
    cached = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    return {**usage, "prompt_tokens_details": {"cached_tokens": cached}} if cached else usage
