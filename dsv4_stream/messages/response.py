"""Events to the stream of a Messages reply, and to the whole message.

A block stays open until the next one starts or the turn ends. So while the parser or this
writer holds something back, there is a block to which a keep-alive can add nothing.

Frames are spelt as text: for a short turn, a JSON encoder would add a third to the time.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Final, final

from dsv4_stream.events import (
    ContentDelta,
    Event,
    Finish,
    ReasoningDelta,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.messages.errors import error_body
from dsv4_stream.serving.replies.arguments import ArgumentStream
from dsv4_stream.serving.replies.frames import (
    UNSET,
    Template,
    compact,
    load_arguments,
    quote_ascii,
    read_frames,
)
from dsv4_stream.serving.replies.ids import random_suffix
from dsv4_stream.serving.replies.usage import Usage, read_usage
from dsv4_stream.serving.replies.whole import gather_reply

# The block that is open.
_NONE: Final = 0
_THINKING: Final = 1
_TEXT: Final = 2
_UNENDED_CALL: Final = 3
_ENDED_CALL: Final = 4

_DELTA_END: Final = "}}\n\n"
_PING: Final = b'event: ping\ndata: {"type":"ping"}\n\n'
_STOP: Final = b'event: message_stop\ndata: {"type":"message_stop"}\n\n'
_NO_DETAILS: Final = '"stop_details":null,"container":null'
_NO_ENDING: Final = '"stop_reason":null,"stop_sequence":null'
_STOP_REASONS: Final = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


@final
class MessageWriter:
    """Writes one Messages reply. Use one of `sse`, `chunks` and `message` on it.

    Args:
        model: The name in the reply.
        id: The reply's id. Default: a random one.
        thinking: Whether the reply starts with reasoning, so that an early keep-alive opens the
            right block.
        whole_calls: Send a call only once it has ended. If false, the first call's arguments
            are sent as they come, and the block of an aborted call is never closed.

    Attributes:
        usage: A `Usage`, or an engine's `usage` object. Set it before `Finish` is written.
    """

    def __init__(
        self, model: str, *, id: str | None = None, thinking: bool = False, whole_calls: bool = True
    ) -> None:
        self.usage: Mapping[str, Any] | Usage | None = None
        self.unique = random_suffix()  # internal: the end of each call's id, and of no other
        self._id = id or f"msg_{random_suffix()}"
        self._model = model
        self._thinking = thinking
        self._whole_calls = whole_calls
        self._has_begun = False
        self._has_ended = False
        self._open = _NONE
        self._index = -1
        self._calls_sent = 0
        self._delta = UNSET
        self._live = ArgumentStream()

    def sse(self, events: Iterable[Event]) -> bytes:
        """The server-sent events for `events`. The first call also writes `message_start`."""
        if self._has_begun and isinstance(events, list) and len(events) <= 1:
            return self._frames(events[0]) if events else b""
        return self._begin() + b"".join([self._frames(event) for event in events])

    def chunks(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        """The stream's events for `events`, as objects."""
        return read_frames(self.sse(events))

    def message(self, events: Iterable[Event]) -> dict[str, Any]:
        """The `message` object for a whole turn. Raises `ValueError` without `Finish`."""
        reply = gather_reply(events)
        content: list[dict[str, Any]] = []
        if reply.reasoning:
            content.append({"type": "thinking", "thinking": reply.reasoning, "signature": self._id})
        if reply.text:
            content.append({"type": "text", "text": reply.text, "citations": None})
        for call in reply.calls:
            named = {"type": "tool_use", "id": self._next_call_id(), "name": call.name}
            arguments = load_arguments(call.arguments)
            content.append({**named, "input": arguments, "caller": {"type": "direct"}})
        message: dict[str, Any] = json.loads(self._envelope(_ending(reply.finish)))
        return {**message, "content": content}

    def completion(self, events: Iterable[Event]) -> dict[str, Any]:
        """`message`, under the name that every protocol's writer has."""
        return self.message(events)

    def keep_alive(self) -> bytes:
        """An empty delta. Claude Code gives up on a stream that has only pings and comments."""
        if self._has_ended:
            return b""
        frames = self._begin()
        if self._open == _NONE:
            frames += self._start_thinking() if self._thinking else self._start_text()
        return frames + self._delta.fill("")

    def error(self, status: int, code: str, message: str) -> bytes:
        """The event that ends a stream which failed. Only a call that ended is closed first."""
        frames = self._stop() if self._open == _ENDED_CALL else b""
        self._has_ended = True
        body = compact(error_body(status, code, message))
        return frames + f"event: error\ndata: {body}\n\n".encode()

    def _frames(self, event: Event) -> bytes:
        if isinstance(event, ReasoningDelta):
            if self._open == _THINKING:
                return self._delta.fill(event.text)
            return self._start_thinking() + self._delta.fill(event.text)
        if isinstance(event, ContentDelta):
            if self._open == _TEXT:
                return self._delta.fill(event.text)
            return self._start_text() + self._delta.fill(event.text)
        if arguments := self._live.spell(event):
            return self._delta.fill(arguments)
        if isinstance(event, ToolCallStart):
            if self._live.start(event.index, not self._whole_calls):
                return self._start_call(event.name) + self._delta.fill("{")
        elif isinstance(event, ToolCallEnd):
            is_live = self._live.end(event.index)
            start = b"" if is_live else self._start_call(event.name)
            self._open = _ENDED_CALL
            return start + self._delta.fill("}" if is_live else event.arguments)
        elif isinstance(event, ToolCallAbort):
            self._live.end(event.index)
        elif isinstance(event, Finish):
            return self._finish(event)
        return b""

    def _begin(self) -> bytes:
        if self._has_begun:
            return b""
        self._has_begun = True
        return _frame("message_start", f'"message":{self._envelope(_NO_ENDING)}')

    def _start_thinking(self) -> bytes:
        block = '"type":"thinking","thinking":"","signature":""'
        return self._start(_THINKING, block, "thinking_delta", "thinking")

    def _start_text(self) -> bytes:
        self._live.leave()
        return self._start(_TEXT, '"type":"text","text":"","citations":null', "text_delta", "text")

    def _start_call(self, name: str) -> bytes:
        block = f'"type":"tool_use","id":"{self._next_call_id()}","name":{quote_ascii(name)}'
        block += ',"input":{},"caller":{"type":"direct"}'
        return self._start(_UNENDED_CALL, block, "input_json_delta", "partial_json")

    def _start(self, kind: int, members: str, delta_type: str, key: str) -> bytes:
        stop = self._stop()
        self._open = kind
        self._index += 1
        self._aim_deltas(delta_type, key)
        start = _frame(
            "content_block_start", f'"index":{self._index},"content_block":{{{members}}}'
        )
        return stop + start + (_PING if self._index == 0 else b"")

    def _stop(self) -> bytes:
        """Clients take a call's `content_block_stop` as leave to run it, and some mend its JSON."""
        kind, self._open = self._open, _NONE
        if kind in (_NONE, _UNENDED_CALL):
            return b""
        stop = _frame("content_block_stop", f'"index":{self._index}')
        if kind == _THINKING:
            self._aim_deltas("signature_delta", "signature")
            return self._delta.fill(self._id, stop)
        return stop

    def _aim_deltas(self, delta_type: str, key: str) -> None:
        head = f'{_head("content_block_delta")}"index":{self._index}'
        self._delta = Template(f'{head},"delta":{{"type":"{delta_type}","{key}":', _DELTA_END)

    def _finish(self, event: Finish) -> bytes:
        self._has_ended = True
        delta = f'"delta":{{{_ending(event)},{_NO_DETAILS}}},"usage":{{{self._usage()}}}'
        return self._stop() + _frame("message_delta", delta) + _STOP

    def _envelope(self, ending: str) -> str:
        return (
            f'{{"id":{quote_ascii(self._id)},"type":"message","role":"assistant",'
            f'"model":{quote_ascii(self._model)},"content":[],{ending},{_NO_DETAILS},"usage":'
            f'{{{self._usage()},"cache_creation":null,"inference_geo":null,"service_tier":null}}}}'
        )

    def _next_call_id(self) -> str:
        self._calls_sent += 1
        return f"toolu_{str(self._calls_sent - 1).zfill(2)}_{self.unique}"

    def _usage(self) -> str:
        usage = read_usage(self.usage)
        return (
            f'"input_tokens":{max(usage.prompt_tokens - usage.cached_tokens, 0)},'
            f'"cache_creation_input_tokens":0,"cache_read_input_tokens":{usage.cached_tokens},'
            f'"output_tokens":{usage.completion_tokens},'
            f'"output_tokens_details":{{"thinking_tokens":{usage.reasoning_tokens}}},'
            '"server_tool_use":null'
        )


def _head(name: str) -> str:
    return f'event: {name}\ndata: {{"type":"{name}",'


def _frame(name: str, members: str) -> bytes:
    return f"{_head(name)}{members}}}\n\n".encode()


def _ending(finish: Finish) -> str:
    if finish.reason == "stop" and finish.stop is not None:
        return f'"stop_reason":"stop_sequence","stop_sequence":{quote_ascii(finish.stop)}'
    return f'"stop_reason":"{_STOP_REASONS[finish.reason]}","stop_sequence":null'
