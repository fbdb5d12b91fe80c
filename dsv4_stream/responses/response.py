"""Events to a stream of Responses events, and to the whole response."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any, Final, final

from dsv4_stream.events import (
    ContentDelta,
    Event,
    Finish,
    ReasoningDelta,
    ReasoningEnd,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.responses import items
from dsv4_stream.responses.items import ItemKind, OutputItem, UnnumberedEvent
from dsv4_stream.serving.replies.arguments import ArgumentStream
from dsv4_stream.serving.replies.frames import UNSET, Template, compact, read_frames
from dsv4_stream.serving.replies.ids import random_suffix
from dsv4_stream.serving.replies.usage import Usage, read_usage
from dsv4_stream.serving.requests.tools import OfferedTool

# What the deltas of the open item carry.
_NOTHING: Final = 0
_REASONING: Final = 1
_CONTENT: Final = 2
_ARGUMENTS: Final = 3

_FINAL_ANSWER: Final = '"role":"assistant","phase":"final_answer"'
_COMMENTARY: Final = '"role":"assistant","phase":"commentary"'
# Looking these up is faster than spelling a sequence number for each token.
_LAST_DIGITS: Final = [f"{digits:02d}}}\n\n".encode() for digits in range(100)]
# The protocol requires every one. Null stands for what is not known, or not used.
_DEFAULT_SETTINGS: Final[dict[str, object]] = {
    "instructions": None,
    "reasoning": None,
    "text": {"format": {"type": "text"}},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "temperature": None,
    "top_p": None,
    "presence_penalty": None,
    "frequency_penalty": None,
    "top_logprobs": 0,
    "truncation": "disabled",
    "store": False,
    "background": False,
    "previous_response_id": None,
    "service_tier": "default",
    "prompt_cache_key": None,
    "safety_identifier": None,
    "metadata": {},
}
_IN_PROGRESS: Final = (
    '"status":"in_progress","completed_at":null,"error":null,"incomplete_details":null,"usage":null'
)


@final
class ResponseWriter:
    """Writes one Responses reply. Use one of `sse`, `chunks` and `response` on it.

    Args:
        model: The name in the reply.
        id: The reply's id. Default: a random one.
        created: Its Unix time. Default: now.
        whole_calls: Send a call only once it has ended. If false, the arguments of the first
            call are sent as they come, if it is a function's. An aborted one is `incomplete`.
        as_summary: Send the reasoning as its item's summary.
        tools: The request's tools, which give each call its type and namespace.
        settings: Fields to repeat in every response object.

    Attributes:
        usage: A `Usage`, or an engine's `usage` object. Set it before `Finish` is written.
    """

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        created: int | None = None,
        whole_calls: bool = True,
        as_summary: bool = False,
        tools: Iterable[OfferedTool] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.usage: Usage | Mapping[str, Any] | None = None
        self.unique = random_suffix()  # internal: the end of each call's id, and of no other
        self._suffix = random_suffix()
        fixed = {
            "id": id or f"resp_{self._suffix}",
            "object": "response",
            "created_at": int(time.time()) if created is None else created,
            "model": model,
            **_DEFAULT_SETTINGS,
            **(settings or {}),
        }
        self._fixed = _members(fixed)
        self._state = _IN_PROGRESS
        self._whole_calls = whole_calls
        self._as_summary = as_summary
        self._tools = {tool.shown.name: tool for tool in tools}
        self._items: list[OutputItem] = []
        self._is_over = False
        self._sequence = 0
        self._live = ArgumentStream()
        # Of the open item, which is the last.
        self._carries = _NOTHING
        self._pieces: list[str] = []
        self._delta_head = ""
        self._template = UNSET  # of a delta, up to the last two digits of its number
        self._template_end = 0  # the first number that it does not fit

    def sse(self, events: Iterable[Event]) -> bytes:
        """The server-sent events for `events`. The first use also begins the stream."""
        if self._sequence and isinstance(events, list) and len(events) <= 1:
            return self._frame(events[0]) if events else b""
        return self._begin() + b"".join([self._frame(event) for event in events])

    def chunks(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        """The same events as dicts."""
        return read_frames(self.sse(events))

    def response(self, events: Iterable[Event]) -> dict[str, Any]:
        """The `response` object for a whole turn. Raises `ValueError` without `Finish`."""
        self.sse(events)
        if not self._is_over:
            raise ValueError("a whole response needs the whole turn: add the events of finish()")
        return dict(json.loads(self._snapshot()))

    def completion(self, events: Iterable[Event]) -> dict[str, Any]:
        """`response`, by the name that the writers of all protocols share."""
        return self.response(events)

    def keep_alive(self) -> bytes:
        """An event that changes nothing. Codex does not count a comment as a sign of life."""
        if self._is_over:
            return b""
        return self._begin() or self._announce("in_progress")

    def error(self, status: int, code: str, message: str) -> bytes:
        """End the stream with a failure that would have had this HTTP status.

        The open item is not closed, so that a client which tries again leaves it out.
        """
        if self._is_over:
            return b""
        error = {"code": _error_code(status, code), "message": message}
        return self._begin() + self._end("failed", error)

    def _frame(self, event: Event) -> bytes:
        if isinstance(event, ReasoningDelta):
            if self._carries == _REASONING:
                return self._delta(event.text)
            return self._open_reasoning() + self._delta(event.text)
        if isinstance(event, ContentDelta):
            if self._carries == _CONTENT:
                return self._delta(event.text)
            return self._open_message() + self._delta(event.text)
        if arguments := self._live.spell(event):
            return self._delta(arguments)
        if isinstance(event, ToolCallStart):
            return self._start_call(event)
        if isinstance(event, ToolCallEnd):
            is_live = self._live.end(event.index)
            return (self._delta("}") if is_live else self._whole_call(event)) + self._close()
        if isinstance(event, ToolCallAbort):
            return self._close("incomplete") if self._live.end(event.index) else b""
        if isinstance(event, ReasoningEnd):
            return self._close()
        return self._finish(event) if isinstance(event, Finish) else b""

    def _delta(self, text: str) -> bytes:
        self._pieces.append(text)
        number = self._sequence
        self._sequence = number + 1
        if number >= self._template_end:
            hundreds = number // 100
            self._template = Template(self._delta_head, f',"sequence_number":{hundreds or ""}')
            self._template_end = (hundreds + 1) * 100
        end = _LAST_DIGITS[number % 100]
        return self._template.fill(text, end if number >= 10 else end.removeprefix(b"0"))

    def _open_reasoning(self) -> bytes:
        if self._as_summary:
            return self._open(items.SUMMARY, _REASONING, '"content":[]')
        return self._open(items.REASONING, _REASONING, '"summary":[]')

    def _open_message(self) -> bytes:
        self._live.leave()
        return self._open(items.MESSAGE, _CONTENT, _FINAL_ANSWER)

    def _open_call(self, name: str) -> bytes:
        tool = self._tools.get(name)
        call_id = f'"call_id":"call_{len(self._items)}_{self.unique}",'
        members = call_id + items.call_members(name, tool)
        return self._open(items.call_kind(tool), _ARGUMENTS, members)

    def _start_call(self, call: ToolCallStart) -> bytes:
        if self._carries == _CONTENT:
            self._items[-1].members = _COMMENTARY
        is_function = items.call_kind(self._tools.get(call.name)) is items.FUNCTION_CALL
        if self._live.start(call.index, is_function and not self._whole_calls):
            return self._open_call(call.name) + self._delta("{")
        return b"" if self._carries == _ARGUMENTS else self._close()

    def _whole_call(self, call: ToolCallEnd) -> bytes:
        frames = self._open_call(call.name)
        item = self._items[-1]
        text = items.call_text(item.kind, call.arguments)
        if item.kind.text_event:
            frames += self._delta(text)
        else:
            item.pieces.append(text)
        return frames

    def _open(self, kind: ItemKind, carries: int, members: str) -> bytes:
        frames = self._close("incomplete" if self._carries == _ARGUMENTS else "completed")
        item = OutputItem(kind, len(self._items), self._suffix, members)
        self._items.append(item)
        self._carries, self._pieces = carries, item.pieces
        name, place = item.delta()
        self._delta_head = f'{_head(name)}{place},"delta":'
        self._template_end = 0
        return frames + self._write(item.open())

    def _close(self, status: str = "completed") -> bytes:
        if self._carries == _NOTHING:
            return b""
        self._carries = _NOTHING
        return self._write(self._items[-1].close(status))

    def _begin(self) -> bytes:
        return b"" if self._sequence else self._announce("created") + self._announce("in_progress")

    def _finish(self, event: Finish) -> bytes:
        status = "incomplete" if event.reason == "length" else "completed"
        return self._close(status) + self._end(status, None)

    def _end(self, status: str, error: dict[str, str] | None) -> bytes:
        details = {"reason": "max_output_tokens"} if status == "incomplete" else None
        state = {
            "status": status,
            "completed_at": int(time.time()) if status == "completed" else None,
            "error": error,
            "incomplete_details": details,
            "usage": None if self.usage is None else _spell_usage(read_usage(self.usage)),
        }
        self._state, self._is_over = _members(state), True
        return self._announce(status)

    def _announce(self, name: str) -> bytes:
        return self._write([(name, f'"response":{self._snapshot()}')])

    def _snapshot(self) -> str:
        # A cut call keeps its place for as long as events refer to items by their index.
        kept = [item.json() for item in self._items if not (self._is_over and item.is_cut_call())]
        return f'{{{self._fixed},{self._state},"output":[{",".join(kept)}]}}'

    def _write(self, notices: list[UnnumberedEvent]) -> bytes:
        frames: list[str] = []
        for name, members in notices:
            frames.append(f'{_head(name)}{members},"sequence_number":{self._sequence}}}\n\n')
            self._sequence += 1
        return "".join(frames).encode()


def _head(name: str) -> str:
    return f'event: response.{name}\ndata: {{"type":"response.{name}",'


def _members(fields: Mapping[str, object]) -> str:
    return compact(fields)[1:-1]


def _error_code(status: int, code: str) -> str:
    """Codex compacts after the first of these, gives up at `invalid_prompt`, and else retries."""
    if code == "context_length_exceeded":
        return code
    if status == 429:
        return "rate_limit_exceeded"
    return "invalid_prompt" if status < 500 and status != 408 else "server_error"


def _spell_usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
