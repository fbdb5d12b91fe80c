"""The APIs that the gateway offers. Nothing else in it knows their fields."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from dsv4_stream.chat.reading import read_request
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.dialects import Dialect
from dsv4_stream.events import AnyEvent
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.serving.request import Request

Writer = ChunkWriter


class Protocol(NamedTuple):
    name: str
    paths: tuple[str, ...]
    read: Callable[[bytes, Dialect], Request]
    whole: Callable[[Writer, list[AnyEvent]], object]
    error_body: Callable[[ApiError], object]  # before a stream
    error_frame: Callable[[Writer, ApiError], bytes]  # during one
    keep_alive: Callable[[Writer], bytes]


def _openai_error(error: ApiError) -> dict[str, Any]:
    usual = "invalid_request_error" if error.status < 500 else "server_error"
    kind = {401: "authentication_error", 429: "rate_limit_error"}.get(error.status, usual)
    fields = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": fields}


# DeepSeek's clients use no prefix, and `/beta` for prefix continuation.
PREFIXES = ("/v1", "", "/beta")
CHAT = Protocol(
    "chat",
    paths=tuple(f"{prefix}/chat/completions" for prefix in PREFIXES),
    read=read_request,
    whole=ChunkWriter.completion,
    error_body=_openai_error,
    error_frame=lambda _, error: f"data: {json.dumps(_openai_error(error))}\n\n".encode(),
    keep_alive=lambda _: b": keep-alive\n\n",
)
PROTOCOLS = (CHAT,)


def protocol_at(path: str) -> Protocol:
    """Whose shape an error on this path takes."""
    return next((each for each in PROTOCOLS if path.startswith(each.paths)), CHAT)
