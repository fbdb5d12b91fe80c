"""The fields that the gateway reads of a backend's frame."""

from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict


class _Choice(TypedDict, total=False):
    text: str | None
    token_ids: list[int] | None
    logprobs: dict[str, Any] | None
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


class Frame(TypedDict, total=False):
    choices: list[_Choice] | None
    usage: _Usage | None
    timings: _Timings | None
    error: Any
    object: Any


# Quicker than reading all the JSON, since it builds only these fields.
read_frame = TypeAdapter(Frame).validator.validate_json
