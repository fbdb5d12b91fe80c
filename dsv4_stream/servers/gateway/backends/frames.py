"""The server-sent events of a completion, to chunks. This runs for every token."""

import re
from collections.abc import Sequence
from typing import Any, Final, final

from dsv4_stream.format.sse import EventSplitter, read_field
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.failures import refusal
from dsv4_stream.servers.gateway.backends.fields import (
    Frame,
    GenerateEnding,
    read_frame,
    read_generate_frame,
)
from dsv4_stream.servers.gateway.chunks import Chunk, Ending
from dsv4_stream.serving.replies.logprobs import Logprob

_ENDINGS: Final[dict[str, Ending]] = {"stop": "stop", "length": "length", "repetition": "length"}
_NUMERICAL_FAILURE: Final = "NaN happened"  # SGLang reports it as a stop string
_LEAST_LOGPROB: Final = -9999.0  # as at OpenAI, since JSON has no infinity
_LATIN_1: Final = re.compile("[\0-\x7f]*[\x80-\xff][\0-\xff]*")
# No real text has these: a control character, or a lead byte and the next.
_BYTES: Final = re.compile("[\x80-\x9f]|[\xe0-\xf4][\xa0-\xbf]")


class FrameReader:
    """For `/v1/completions`."""

    def __init__(self, key: str | None, rivals: int, has_latin_1: bool) -> None:
        self._key = key
        self._rivals = rivals
        self._has_latin_1 = has_latin_1
        self._splitter = EventSplitter()

    def read(self, data: bytes, chunks: list[Chunk]) -> None:
        """Add to `chunks`, which so keeps those that came before an error."""
        for event in self._splitter.feed(data):
            value = read_field(event)
            if value.strip() not in ("", "[DONE]"):
                chunks.append(self._read_data(value))
            elif error := read_field(event, "error"):  # llama-server's own field
                raise refusal(error, self._key)

    def _read_data(self, value: str) -> Chunk:
        frame = read_frame(value)
        if frame.get("error") or frame.get("object") == "error":
            raise refusal(value, self._key)
        chunk = _chunk(frame, self._rivals)
        if chunk.logprobs and self._has_latin_1:
            chunk.logprobs = [_from_latin_1(each, chunk.text) for each in chunk.logprobs]
        return chunk


@final
class GenerateReader(FrameReader):
    """For SGLang's `/generate`, whose frames repeat all the tokens so far unless told not to."""

    _count = 0

    def _read_data(self, value: str) -> Chunk:
        frame = read_generate_frame(value)
        if frame.get("error"):
            raise refusal(value, self._key)
        ids, facts = frame.get("output_ids", []), frame["meta_info"]
        # A list that repeats may have grown since it was counted.
        start = self._count if len(ids) >= (facts.get("completion_tokens") or 0) else 0
        ids = ids[start:]
        self._count += len(ids)
        sampled = (facts.get("output_token_logprobs") or [])[start:]
        tops = (facts.get("output_top_logprobs") or [])[start:] or [None] * len(sampled)
        logprobs = [
            _ranked(_from_triple(own), [_from_triple(each) for each in top or ()], self._rivals)
            for own, top in zip(sampled, tops, strict=True)
        ]
        prompt, cached = facts.get("prompt_tokens"), facts.get("cached_tokens")
        ending = self._ending(facts.get("finish_reason"))
        return Chunk("", ending, ids, logprobs, prompt, self._count, cached)

    def _ending(self, given: GenerateEnding | None) -> Ending | None:
        if given is None:
            return None
        if given["type"] == "abort":
            raise refusal(given.get("message") or "", self._key, given.get("status_code"))
        return _ending(given["type"], given.get("matched"))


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
    if "content" in listed:  # the shape of Chat Completions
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
    return [_ranked(own, top, rivals) for own, top in tokens]


def _ranked(own: Logprob, top: list[Logprob], rivals: int) -> Logprob:
    return own._replace(rivals=sorted(top, key=lambda rival: -rival.value)[:rivals])


def _from_latin_1(logprob: Logprob, text: str) -> Logprob:
    """SGLang spells the byte E9 as it does `é`. Only a real `é` is also in the chunk's text."""
    is_part = _LATIN_1.fullmatch(logprob.token) is not None and logprob.token not in text
    rivals = [
        _as_bytes(each) if (is_part and each.token == logprob.token) or _is_bytes(each) else each
        for each in logprob.rivals
    ]
    return (_as_bytes(logprob) if is_part else logprob)._replace(rivals=rivals)


def _is_bytes(logprob: Logprob) -> bool:
    return bool(_LATIN_1.fullmatch(logprob.token) and _BYTES.search(logprob.token))


def _as_bytes(logprob: Logprob) -> Logprob:
    return logprob._replace(token="", data=logprob.token.encode("latin-1"))


def _from_triple(entry: list[Any]) -> Logprob:
    value, _token_id, text = entry
    return _logprob(text, value)


def _with_bytes(entry: dict[str, Any]) -> Logprob:
    return _logprob(entry["token"], entry["logprob"])._replace(data=bytes(entry["bytes"]))


def _logprob(token: str, value: float | None) -> Logprob:
    is_known = value is not None and value > _LEAST_LOGPROB
    return Logprob(token, float(value or 0) if is_known else _LEAST_LOGPROB, token.encode())
