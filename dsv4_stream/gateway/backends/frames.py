"""The server-sent events of a completion, to chunks. This runs for every token."""

from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from dsv4_stream.gateway.backends.failures import refusal
from dsv4_stream.gateway.backends.interface import Chunk
from dsv4_stream.gateway.errors import ApiError

_LONGEST_LINE = 64 << 20  # vLLM's first chunk may repeat all the prompt's ids
_FINISHES: dict[str, Any] = {"stop": "stop", "length": "length", "repetition": "length"}
_NUMERICAL_FAILURE = "NaN happened"  # SGLang reports it as a stop string


class _Choice(TypedDict, total=False):
    text: str | None
    token_ids: list[int] | None
    finish_reason: str | None
    stop_reason: object  # vLLM
    matched_stop: object  # SGLang


class _PromptDetails(TypedDict, total=False):
    cached_tokens: int | None


class _Usage(TypedDict, total=False):
    prompt_tokens: int | None
    completion_tokens: int | None
    prompt_tokens_details: _PromptDetails | None


class _Timings(TypedDict, total=False):
    """llama-server's running usage."""

    cache_n: int
    prompt_n: int
    predicted_n: int


class _Frame(TypedDict, total=False):
    choices: list[_Choice] | None
    usage: _Usage | None
    timings: _Timings | None
    error: Any
    object: Any


# Quicker than reading all the JSON, since it builds only these fields.
_read_frame = TypeAdapter(_Frame).validator.validate_json


class FrameReader:
    def __init__(self, key: str | None) -> None:
        self._key = key
        self._unfinished = bytearray()

    def read(self, data: bytes, chunks: list[Chunk]) -> None:
        """Add to `chunks`, which so keeps those that came before an error."""
        lines, line_end, rest = data.rpartition(b"\n")
        if line_end and self._unfinished:
            lines = bytes(self._unfinished + lines)
            self._unfinished.clear()
        if rest:
            self._unfinished += rest
            if len(self._unfinished) > _LONGEST_LINE:
                raise ValueError("a line without end")
        for line in lines.decode(errors="replace").split("\n"):
            if not line:
                continue
            field, _, value = line.partition(":")
            if field == "data" and value.strip() not in ("", "[DONE]"):
                frame = _read_frame(value)
                if frame.get("error") or frame.get("object") == "error":
                    raise refusal(value, self._key)
                chunks.append(_chunk(frame))
            elif field == "error":
                raise refusal(value, self._key)


def _chunk(frame: _Frame) -> Chunk:
    text, finish, ids = "", None, None
    if choices := frame.get("choices"):
        choice = choices[0]
        text, ids = choice.get("text") or "", choice.get("token_ids")
        if reason := choice.get("finish_reason"):
            finish = _finish(reason, choice.get("stop_reason") or choice.get("matched_stop"))
    if usage := frame.get("usage"):
        details = usage.get("prompt_tokens_details")
        cached = details.get("cached_tokens") if details else None
        prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
        return Chunk(text, finish, ids, prompt, completion, cached)
    if timings := frame.get("timings"):
        cached = timings.get("cache_n", 0)
        prompt = cached + timings.get("prompt_n", 0)
        return Chunk(text, finish, ids, prompt, timings.get("predicted_n"), cached)
    return Chunk(text, finish, ids)


def _finish(reason: str, matched: object) -> Any:
    if matched == _NUMERICAL_FAILURE:
        reason = _NUMERICAL_FAILURE
    if reason not in _FINISHES:
        raise ApiError(502, "backend_error", "the backend gave up", said=reason[:40])
    return "matched" if reason == "stop" and isinstance(matched, str) else _FINISHES[reason]
