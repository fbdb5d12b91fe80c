"""The fields that the gateway reads of a backend's frame."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from typing_extensions import Required, TypedDict

_Count = Annotated[int, Field(ge=0, le=1 << 22)]  # of tokens; four times the longest context


class _Choice(TypedDict, total=False):
    text: str | None
    token_ids: list[int] | None
    logprobs: dict[str, Any] | None
    finish_reason: str | None
    stop_reason: object  # vLLM
    matched_stop: object  # SGLang


class _PromptDetails(TypedDict, total=False):
    cached_tokens: _Count | None


class _EngineCounts(TypedDict, total=False):
    prompt_tokens: _Count | None
    completion_tokens: _Count | None
    prompt_tokens_details: _PromptDetails | None


class _Timings(TypedDict, total=False):
    """llama-server's running usage."""

    cache_n: _Count
    prompt_n: _Count
    predicted_n: _Count


class Frame(TypedDict, total=False):
    choices: list[_Choice] | None
    usage: _EngineCounts | None
    timings: _Timings | None
    error: Any
    object: Any


class GenerateEnding(TypedDict, total=False):
    type: Required[str]
    matched: object
    message: str | None
    status_code: int | None


class _GenerateFacts(TypedDict, total=False):
    finish_reason: GenerateEnding | None
    prompt_tokens: _Count | None
    completion_tokens: _Count | None
    cached_tokens: _Count | None
    output_token_logprobs: list[Any] | None
    output_top_logprobs: list[Any] | None


class GenerateFrame(TypedDict, total=False):
    """Of SGLang's `/generate`."""

    output_ids: list[int]
    meta_info: _GenerateFacts
    error: Any


# Quicker than reading all the JSON, since it builds only these fields.
read_frame = TypeAdapter(Frame).validator.validate_json
read_generate_frame = TypeAdapter(GenerateFrame).validator.validate_json
