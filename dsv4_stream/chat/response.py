"""Events to Chat Completions chunks, and to the whole completion."""

import json
import time
from collections import deque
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
from dsv4_stream.format.json_text import custom_input
from dsv4_stream.serving.replies.arguments import ArgumentStream
from dsv4_stream.serving.replies.errors import error_body
from dsv4_stream.serving.replies.frames import UNSET, Template, compact, quote_ascii, read_frames
from dsv4_stream.serving.replies.ids import random_suffix
from dsv4_stream.serving.replies.logprobs import Logprob
from dsv4_stream.serving.replies.usage import Usage
from dsv4_stream.serving.replies.whole import gather_reply

_DATA: Final = "data: "
_DONE: Final = "data: [DONE]\n\n"
_DELTA_END: Final = '},"logprobs":null,"finish_reason":null}]}\n\n'
_ARGUMENTS_END: Final = "}}]" + _DELTA_END


@final
class ChunkWriter:
    """Writes one Chat Completions reply. Use one of `sse`, `chunks` and `completion` on it.

    Args:
        model: The name in the reply.
        id: The reply's id. Default: a random one.
        created: Its Unix time. Default: now.
        reasoning_key: `"reasoning_content"` or `"reasoning"`.
        whole_calls: Send a call only once it has ended. If false, the first call's arguments
            are sent as they come. Those of an aborted call then never get their `}`, but some
            clients complete such JSON and run it.
        custom_tools: The names of tools that take free-form input. Their calls are sent whole.
        choice: This choice's index, and the number of choices. The last ends the stream.
        logprobs: A queue that holds those of each text delta by the time it is written.

    Attributes:
        usage: A `Usage`, or an engine's `usage` object. Set it before `Finish` is written.

    Raises:
        ValueError: For any other `reasoning_key`.
    """

    def __init__(
        self,
        model: str,
        *,
        id: str | None = None,
        created: int | None = None,
        reasoning_key: str = "reasoning_content",
        whole_calls: bool = True,
        custom_tools: Iterable[str] = (),
        choice: tuple[int, int] = (0, 1),
        logprobs: deque[list[Logprob]] | None = None,
    ) -> None:
        if reasoning_key not in ("reasoning_content", "reasoning"):
            raise ValueError('reasoning_key must be "reasoning_content" or "reasoning"')
        self.usage: Mapping[str, Any] | Usage | None = None
        self._index, self._choices = choice
        self._logprobs = logprobs
        self.unique = random_suffix()  # internal: the end of each call's id, and of no other
        self._id = id or f"chatcmpl-{random_suffix()}"
        self._created = int(time.time()) if created is None else created
        self._model = model
        self._reasoning_key = reasoning_key
        self._whole_calls = whole_calls
        self._custom_tools = frozenset(custom_tools)
        self._head = (
            f'{_DATA}{{"id":{quote_ascii(self._id)},"object":"chat.completion.chunk",'
            f'"created":{self._created},"model":{quote_ascii(model)},'
            f'"choices":[{{"index":{self._index},"delta":{{'
        )
        # Both keys are in every text delta, because clients read them without asking.
        self._reasoning_head = f'{self._head}"content":null,"{reasoning_key}":'
        self._content_head = f'{self._head}"{reasoning_key}":null,"content":'
        self._reasoning = Template(self._reasoning_head, _DELTA_END)
        self._content = Template(self._content_head, _DELTA_END)
        self._arguments = UNSET
        self._has_begun = False
        self._calls_sent = 0
        self._live = ArgumentStream()

    def sse(self, events: Iterable[Event]) -> bytes:
        """The server-sent events for `events`. `Finish` also writes `[DONE]`."""
        if not (self._has_begun and type(events) is list and len(events) <= 1):
            return self._write_each(events)
        if not events:
            return b""
        event = events[0]  # nearly every token makes one event, or none
        if isinstance(event, ReasoningDelta):
            if self._logprobs is None:
                return self._reasoning.fill(event.text)
            return self._with_logprobs(self._reasoning_head, event).fill(event.text)
        if isinstance(event, ContentDelta):
            if self._logprobs is None:
                return self._content.fill(event.text)
            return self._with_logprobs(self._content_head, event).fill(event.text)
        if arguments := self._live.spell(event):
            return self._arguments.fill(arguments)
        return self._frame(event)

    def chunks(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        """The `chat.completion.chunk` objects for `events`."""
        return read_frames(self.sse(events))

    def completion(self, events: Iterable[Event]) -> dict[str, Any]:
        """The `chat.completion` object for a whole turn. Raises `ValueError` without `Finish`."""
        turn = list(events)
        reply = gather_reply(turn)
        message: dict[str, Any] = {
            "role": "assistant",
            "content": reply.text,
            self._reasoning_key: reply.reasoning or None,
            "refusal": None,
            "annotations": [],
        }
        if reply.calls:
            calls = enumerate(reply.calls)
            message["tool_calls"] = [self._call(i, call.name, call.arguments) for i, call in calls]
        ending = {"logprobs": self._take_logprobs(turn), "finish_reason": reply.finish.reason}
        return {
            "id": self._id,
            "object": "chat.completion",
            "created": self._created,
            "model": self._model,
            "choices": [{"index": self._index, "message": message, **ending}],
            "usage": None if self.usage is None else _spell_usage(self.usage),
        }

    def keep_alive(self) -> bytes:
        """A comment, for a stream that has nothing to send."""
        return b": keep-alive\n\n"

    def error(self, status: int, code: str, message: str) -> bytes:
        """The frame that ends a stream which failed, as it would have with this HTTP status."""
        return f"{_DATA}{compact(error_body(status, code, message))}\n\n".encode()

    def _write_each(self, events: Iterable[Event]) -> bytes:
        frames: list[bytes] = []
        if not self._has_begun:
            self._has_begun = True
            frames.append(f'{self._content_head}"","role":"assistant"{_DELTA_END}'.encode())
        for event in events:
            frames.append(self.sse([event]))
        return b"".join(frames)

    def _frame(self, event: Event) -> bytes:
        """The frame, if any, of a call's start or end, or of `Finish`."""
        if isinstance(event, ToolCallStart):
            may_stream = not (self._whole_calls or event.name in self._custom_tools)
            if self._live.start(event.index, may_stream):
                head = f'{self._head}"tool_calls":[{{"index":{self._calls_sent},'
                self._arguments = Template(head + '"function":{"arguments":', _ARGUMENTS_END)
                return self._open_call(event.name, "{").encode()
        elif isinstance(event, ToolCallEnd):
            if self._live.end(event.index):
                return self._arguments.fill("}")
            return self._open_call(event.name, event.arguments).encode()
        elif isinstance(event, ToolCallAbort):
            self._live.end(event.index)
        elif isinstance(event, Finish):
            return self._finish(event).encode()
        return b""

    def _with_logprobs(self, head: str, event: Event) -> Template:
        return Template(head, _DELTA_END.replace("null", compact(self._take_logprobs([event])), 1))

    def _take_logprobs(self, events: list[Event]) -> dict[str, Any] | None:
        if self._logprobs is None:
            return None
        reasoning: list[dict[str, Any]] = []
        content: list[dict[str, Any]] = []
        for event in events:
            if isinstance(event, (ReasoningDelta, ContentDelta)):
                listed = content if isinstance(event, ContentDelta) else reasoning
                for each in self._logprobs.popleft():
                    rivals = [_spell_logprob(rival) for rival in each.rivals]
                    listed.append({**_spell_logprob(each), "top_logprobs": rivals})
        return {"content": content or None, self._reasoning_key: reasoning or None, "refusal": None}

    def _open_call(self, name: str, arguments: str) -> str:
        # Numbered as sent: a gap in the indexes crashes the `openai` SDK.
        index = self._calls_sent
        self._calls_sent += 1
        head = f'{self._head}"tool_calls":[{{"index":{index},'
        if name in self._custom_tools:
            return f"{head}{compact(self._call(index, name, arguments))[1:]}]{_DELTA_END}"
        return (
            f'{head}"id":"{self._call_id(index)}","type":"function","function":'
            f'{{"name":{quote_ascii(name)},"arguments":{quote_ascii(arguments)}{_ARGUMENTS_END}'
        )

    def _call_id(self, index: int) -> str:
        return f"call_{str(index).zfill(2)}_{self.unique}"

    def _call(self, index: int, name: str, arguments: str) -> dict[str, Any]:
        call_id = self._call_id(index)
        if name in self._custom_tools:
            custom = {"name": name, "input": custom_input(arguments)}
            return {"id": call_id, "type": "custom", "custom": custom}
        function = {"name": name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}

    def _finish(self, event: Finish) -> str:
        usage = "" if self.usage is None else ',"usage":' + json.dumps(_spell_usage(self.usage))
        ending = f'"logprobs":null,"finish_reason":"{event.reason}"}}]{usage}}}'
        done = _DONE if self._index == self._choices - 1 else ""
        return f'{self._content_head}""}},{ending}\n\n{done}'


def merge_choices(completions: list[dict[str, Any]]) -> dict[str, Any]:
    """One completion from that of each choice's writer. The last has the usage."""
    return {**completions[-1], "choices": [each["choices"][0] for each in completions]}


def _spell_logprob(logprob: Logprob) -> dict[str, Any]:
    return {"token": logprob.token, "logprob": logprob.value, "bytes": list(logprob.data)}


def _spell_usage(usage: Mapping[str, Any] | Usage) -> dict[str, Any]:
    if not isinstance(usage, Usage):
        return dict(usage)
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "prompt_cache_hit_tokens": usage.cached_tokens,
        "prompt_cache_miss_tokens": max(usage.prompt_tokens - usage.cached_tokens, 0),
    }
