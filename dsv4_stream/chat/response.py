"""Events to Chat Completions chunks, and to the whole completion."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from json.encoder import encode_basestring_ascii
from typing import Any, Final, final

from dsv4_stream.arguments import ArgumentSpeller
from dsv4_stream.events import (
    ContentDelta,
    Event,
    Finish,
    ReasoningDelta,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.serving.reply import gather_reply
from dsv4_stream.serving.tools import custom_input

# Frames are ASCII, since some clients also end a line at U+2028 or U+0085.
_quote_ascii: Final[Callable[[str], str]] = encode_basestring_ascii
_compact: Final[Callable[[object], str]] = json.JSONEncoder(separators=(",", ":")).encode

_DATA: Final = "data: "
_DONE: Final = "data: [DONE]\n\n"
_DELTA_END: Final = '},"logprobs":null,"finish_reason":null}]}\n\n'
_ARGUMENTS_END: Final = "}}]" + _DELTA_END


@final
class ChunkWriter:
    """Writes one response. Use one of `sse`, `chunks` and `completion` on it.

    `reasoning_key` is `"reasoning_content"` or `"reasoning"`. With `whole_calls`, a
    call is sent only once it has ended, so that no client ever sees an aborted one.
    A call of one of the `custom_tools` is always sent whole, with its free-form input.
    Set `usage` at any time before the `Finish` event is written.
    """

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        created: int | None = None,
        reasoning_key: str = "reasoning_content",
        whole_calls: bool = False,
        custom_tools: Iterable[str] = (),
    ) -> None:
        if reasoning_key not in ("reasoning_content", "reasoning"):
            raise ValueError('reasoning_key must be "reasoning_content" or "reasoning"')
        self.usage: Mapping[str, Any] | None = None
        self._unique = os.urandom(12).hex()
        self._id = id or f"chatcmpl-{self._unique}"
        self._created = int(time.time()) if created is None else created
        self._model = model
        self._reasoning_key = reasoning_key
        self._whole_calls = whole_calls
        self._custom_tools = frozenset(custom_tools)
        self._holds_call = whole_calls
        self._head = (
            f'{_DATA}{{"id":{_quote_ascii(self._id)},"object":"chat.completion.chunk",'
            f'"created":{self._created},"model":{_quote_ascii(model)},'
            '"choices":[{"index":0,"delta":{'
        )
        # Both keys are in every text delta, because clients read them without asking.
        self._reasoning_head = f'{self._head}"content":null,"{reasoning_key}":'
        self._content_head = f'{self._head}"{reasoning_key}":null,"content":'
        self._unsent = f'{self._content_head}"","role":"assistant"{_DELTA_END}'
        self._calls_sent = 0
        self._arguments_head = ""
        self._speller = ArgumentSpeller()

    def sse(self, events: Iterable[Event]) -> bytes:
        """The server-sent events for `events`. `Finish` also writes `[DONE]`."""
        frames = self._unsent
        if frames:
            self._unsent = ""
        elif isinstance(events, list) and len(events) <= 1:
            return self._frame(events[0]).encode() if events else b""
        return (frames + "".join([self._frame(event) for event in events])).encode()

    def chunks(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        """The `chat.completion.chunk` objects for `events`."""
        frames = self.sse(events).decode().removesuffix(_DONE).splitlines()
        return [json.loads(frame.removeprefix(_DATA)) for frame in frames if frame]

    def completion(self, events: Iterable[Event]) -> dict[str, Any]:
        """The `chat.completion` object for all the events of a turn."""
        reply = gather_reply(events)
        message: dict[str, Any] = {
            "role": "assistant",
            "content": reply.text,
            self._reasoning_key: reply.reasoning or None,
        }
        if reply.calls:
            calls = enumerate(reply.calls)
            message["tool_calls"] = [self._call(i, call.name, call.arguments) for i, call in calls]
        reason = reply.finish.reason
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
        return {
            "id": self._id,
            "object": "chat.completion",
            "created": self._created,
            "model": self._model,
            "choices": [choice],
            "usage": None if self.usage is None else dict(self.usage),
        }

    def _frame(self, event: Event) -> str:
        if isinstance(event, ReasoningDelta):
            return f"{self._reasoning_head}{_quote_ascii(event.text)}{_DELTA_END}"
        if isinstance(event, ContentDelta):
            return f"{self._content_head}{_quote_ascii(event.text)}{_DELTA_END}"
        if isinstance(event, ToolCallStart):
            self._holds_call = self._whole_calls or event.name in self._custom_tools
            return "" if self._holds_call else self._open_call(event.name, self._speller.open())
        if self._holds_call:
            if isinstance(event, ToolCallEnd):
                return self._open_call(event.name, event.arguments)
        elif arguments := self._speller.spell(event):
            return f"{self._arguments_head}{_quote_ascii(arguments)}{_ARGUMENTS_END}"
        return self._finish(event) if isinstance(event, Finish) else ""

    def _open_call(self, name: str, arguments: str) -> str:
        # Numbered as sent: a gap in the indexes crashes the `openai` SDK.
        index = self._calls_sent
        self._calls_sent += 1
        head = f'{self._head}"tool_calls":[{{"index":{index},'
        self._arguments_head = head + '"function":{"arguments":'
        return f"{head}{_compact(self._call(index, name, arguments))[1:]}]{_DELTA_END}"

    def _call(self, index: int, name: str, arguments: str) -> dict[str, Any]:
        call_id = f"call_{str(index).zfill(2)}_{self._unique}"
        if name in self._custom_tools:
            custom = {"name": name, "input": custom_input(arguments)}
            return {"id": call_id, "type": "custom", "custom": custom}
        function = {"name": name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}

    def _finish(self, event: Finish) -> str:
        usage = "" if self.usage is None else ',"usage":' + json.dumps(dict(self.usage))
        ending = f'"logprobs":null,"finish_reason":"{event.reason}"}}]{usage}}}'
        return f'{self._content_head}""}},{ending}\n\n{_DONE}'
