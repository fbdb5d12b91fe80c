"""The server-sent events of a completion, to chunks. This runs for every token."""

from collections.abc import Sequence
from typing import Any, Final, final

from dsv4_stream.gateway.backends.failures import refusal
from dsv4_stream.gateway.backends.fields import Frame, read_frame
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.serving.chunks import Chunk, Ending, Logprob

_LONGEST_LINE: Final = 64 << 20  # vLLM's first chunk may repeat all the prompt's ids
_ENDINGS: Final[dict[str, Ending]] = {"stop": "stop", "length": "length", "repetition": "length"}
_NUMERICAL_FAILURE: Final = "NaN happened"  # SGLang reports it as a stop string
_LEAST_LOGPROB: Final = -9999.0  # as at OpenAI, since JSON has no infinity


@final
class FrameReader:
    def __init__(self, key: str | None, rivals: int) -> None:
        self._key = key
        self._rivals = rivals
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
                frame = read_frame(value)
                if frame.get("error") or frame.get("object") == "error":
                    raise refusal(value, self._key)
                chunks.append(_chunk(frame, self._rivals))
            elif field == "error":
                raise refusal(value, self._key)


def _chunk(frame: Frame, rivals: int) -> Chunk:
    text, ending, ids = "", None, None
    logprobs: Sequence[Logprob] = ()
    if choices := frame.get("choices"):
        choice = choices[0]
        text, ids = choice.get("text") or "", choice.get("token_ids")
        if reason := choice.get("finish_reason"):
            ending = _ending(reason, choice.get("stop_reason") or choice.get("matched_stop"))
        if listed := choice.get("logprobs"):
            logprobs = _logprobs(listed, rivals)
    if usage := frame.get("usage"):
        details = usage.get("prompt_tokens_details")
        cached = details.get("cached_tokens") if details else None
        prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
        return Chunk(text, ending, ids, logprobs, prompt, completion, cached)
    if timings := frame.get("timings"):
        cached = timings.get("cache_n", 0)
        prompt = cached + timings.get("prompt_n", 0)
        return Chunk(text, ending, ids, logprobs, prompt, timings.get("predicted_n"), cached)
    return Chunk(text, ending, ids, logprobs)


def _ending(reason: str, matched: object) -> Ending:
    if matched == _NUMERICAL_FAILURE:
        reason = _NUMERICAL_FAILURE
    if reason not in _ENDINGS:
        raise ApiError(502, "backend_error", "the backend gave up", said=reason[:40])
    return "matched" if reason == "stop" and isinstance(matched, str) else _ENDINGS[reason]


def _logprobs(listed: dict[str, Any], rivals: int) -> list[Logprob]:
    if "content" in listed:  # llama-server has the shape of Chat Completions
        tokens = [
            (_with_bytes(each), [_with_bytes(rival) for rival in each["top_logprobs"]])
            for each in listed["content"]
        ]
    else:
        tops = listed.get("top_logprobs") or [None] * len(listed["tokens"])
        tokens = [
            (_logprob(token, value), [_logprob(*rival) for rival in (top or {}).items()])
            for token, value, top in zip(
                listed["tokens"], listed["token_logprobs"], tops, strict=True
            )
        ]
    return [
        own._replace(rivals=sorted(top, key=lambda rival: -rival.value)[:rivals])
        for own, top in tokens
    ]


def _with_bytes(entry: dict[str, Any]) -> Logprob:
    return _logprob(entry["token"], entry["logprob"])._replace(data=bytes(entry["bytes"]))


def _logprob(token: str, value: float | None) -> Logprob:
    is_known = value is not None and value > _LEAST_LOGPROB
    return Logprob(token, float(value or 0) if is_known else _LEAST_LOGPROB, token.encode())
