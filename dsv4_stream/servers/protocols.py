"""The APIs that the servers offer. Nothing else in the gateway knows their fields."""

import time
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from aiohttp import web

from dsv4_stream import chat, messages, responses
from dsv4_stream.chat import reading as chat_reading
from dsv4_stream.chat import response as chat_response
from dsv4_stream.events import AnyEvent
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.messages import reading as messages_reading
from dsv4_stream.responses import reading as responses_reading
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.serving import Turn
from dsv4_stream.serving.replies.ids import random_suffix
from dsv4_stream.serving.requests.bodies import RawBody
from dsv4_stream.serving.requests.request import Request

Json = dict[str, Any]


class ReplyWriter(typing.Protocol):
    usage: Any
    unique: str

    def sse(self, events: Iterable[AnyEvent]) -> bytes: ...

    def completion(self, events: Iterable[AnyEvent]) -> Json: ...

    def keep_alive(self) -> bytes: ...

    def error(self, status: int, code: str, message: str) -> bytes: ...


class WriterOptions(NamedTuple):
    """Each protocol takes those that it has a use for."""

    model: str
    whole_calls: bool
    reasoning_key: str
    knows_custom: bool
    logprobs: Sequence[Any] = ()  # for each choice, a queue with those of each delta


class ApiProtocol(NamedTuple):
    name: str
    paths: tuple[str, ...]
    read: Callable[[RawBody, Dialect], Request]
    plan: type[chat.ChatRequest | messages.MessagesRequest | responses.ResponsesRequest]
    writers: Callable[[list[Turn[Any]], WriterOptions], list[ReplyWriter]]  # one for each choice
    error_body: Callable[[ApiError], Json]  # before a stream; during one it is the writer's job
    merge: Callable[[list[Json]], Json] = lambda choices: choices[0]
    counting_paths: tuple[str, ...] = ()
    count_body: Callable[[int], Json] = lambda tokens: {"input_tokens": tokens}

    def answer_count(self, tokens: int, is_exact: bool) -> web.Response:
        # In a header, since neither protocol's body has a field for it.
        headers = {"X-Token-Count": "exact" if is_exact else "estimate"}
        return web.json_response(self.count_body(tokens), headers=headers)


def _chat_writers(turns: list[Turn[chat.ChatRequest]], options: WriterOptions) -> list[ReplyWriter]:
    plan, reply_id, created = turns[0].request, f"chatcmpl-{random_suffix()}", int(time.time())
    custom = [tool.shown.name for tool in plan.tools if tool.is_custom and options.knows_custom]
    return [
        plan.writer(
            model=options.model,
            custom_tools=custom,
            whole_calls=options.whole_calls,
            reasoning_key=options.reasoning_key,
            id=reply_id,
            created=created,
            choice=(index, len(turns)),
            logprobs=options.logprobs[index] if options.logprobs else None,
        )
        for index, turn in enumerate(turns)
    ]


def _one_writer(turns: list[Turn[Any]], options: WriterOptions) -> list[ReplyWriter]:
    return [turns[0].request.writer(model=options.model, whole_calls=options.whole_calls)]


def _openai_error(error: ApiError) -> Json:
    return chat.error_body(error.status, error.code, error.message, error.param)


# DeepSeek's clients use no prefix, and `/beta` for prefix continuation.
PREFIXES = ("/v1", "", "/beta")
_ANTHROPIC_PREFIXES = ("/v1", "/anthropic/v1")

CHAT = ApiProtocol(
    "chat",
    paths=tuple(f"{prefix}/chat/completions" for prefix in PREFIXES),
    read=chat_reading.read_request,
    plan=chat.ChatRequest,
    writers=_chat_writers,
    error_body=_openai_error,
    merge=chat_response.merge_choices,
)
MESSAGES = ApiProtocol(
    "messages",
    paths=tuple(f"{prefix}/messages" for prefix in _ANTHROPIC_PREFIXES),
    read=messages_reading.read_request,
    plan=messages.MessagesRequest,
    writers=_one_writer,
    error_body=lambda error: messages.error_body(error.status, error.code, error.message),
    counting_paths=tuple(f"{prefix}/messages/count_tokens" for prefix in _ANTHROPIC_PREFIXES),
)
RESPONSES = ApiProtocol(
    "responses",
    paths=("/v1/responses", "/responses"),
    read=responses_reading.read_request,
    plan=responses.ResponsesRequest,
    writers=_one_writer,
    error_body=_openai_error,
    counting_paths=("/v1/responses/input_tokens", "/responses/input_tokens"),
    count_body=lambda tokens: {"object": "response.input_tokens", "input_tokens": tokens},
)
PROTOCOLS = (CHAT, MESSAGES, RESPONSES)


def protocol_at(path: str) -> ApiProtocol:
    """Whose shape an error on this path takes."""
    usual = MESSAGES if path.startswith("/anthropic/") else CHAT
    return next((each for each in PROTOCOLS if path.startswith(each.paths)), usual)
