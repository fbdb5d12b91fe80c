"""The shape of a request body, and what in it cannot be honoured."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json

from dsv4_stream.errors import PromptError

_T = TypeVar("_T")
# Only the first error is reported, and a million more would cost gigabytes.
_List = Annotated[list[_T], Field(fail_fast=True)]

# In place of pydantic's words, where those speak of Python or of a pattern.
_PROBLEMS = {
    "model_type": "Input should be an object",
    "string_pattern_mismatch": 'must not be empty, or hold ", <, > or a line break',
    "extra_forbidden": "is not supported",
}


class RequestError(PromptError):
    """A request is invalid, or asks for what cannot be done. `place` names the field."""


def _only(*accepted: object, because: str) -> AfterValidator:
    def check(value: object) -> object:
        if value not in accepted:
            raise ValueError(because)
        return value

    return AfterValidator(check)


def _if_text(convert: Callable[[str], object]) -> BeforeValidator:
    """Where a string is short for a longer form. Unlike a union, it keeps error paths plain."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


class _Object(BaseModel):
    """SDKs send back keys of their own, and null for whatever is not set."""

    model_config = ConfigDict(strict=True, extra="ignore", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        if isinstance(fields, Mapping):
            return {key: value for key, value in fields.items() if value is not None}
        return fields


Name = Annotated[str, Field(pattern=r'^[^"<>\r\n]+$')]  # it stands inside a tag
Namespace = str | dict[str, Any] | None


class Part(_Object):
    type: Annotated[str, _only("text", because="only text is supported, not images or files")]
    text: str


class CalledFunction(_Object):
    name: Name
    # Some clients send an empty string for a call without arguments.
    arguments: Annotated[Any, _if_text(lambda text: text if text.strip() else None)] = None


class ToolCall(_Object):
    id: str = ""
    function: CalledFunction
    namespace: Namespace = None


class Message(_Object):
    role: Literal["system", "developer", "user", "assistant", "tool", "latest_reminder"]
    content: Annotated[_List[Part], _if_text(lambda text: [{"type": "text", "text": text}])] = []
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: _List[ToolCall] = []
    tool_call_id: str = ""
    prefix: bool = False
    function_call: Annotated[Any, _only(because="use tool_calls instead")] = None


class Function(_Object):
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    namespace: Namespace = None


class Tool(_Object):
    type: Literal["function"] = "function"
    function: Function
    namespace: Namespace = None


class ToolChoice(_Object):
    type: Literal["none", "auto", "required", "function"]
    function: Function | None = None


class Thinking(_Object):
    type: Literal["enabled", "disabled"]


class TemplateOptions(_Object):
    """How the clients of vLLM and SGLang turn thinking on and off."""

    model_config = ConfigDict(extra="forbid")

    thinking: bool | None = None
    enable_thinking: bool | None = None


class JsonSchema(_Object):
    inner: dict[str, Any] = Field(alias="schema")


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class Sampling(_Object):
    """The options that are the backend's business."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    repeat_penalty: float | None = None  # llama-server's name for it
    logit_bias: Annotated[dict[str, float], Field(fail_fast=True)] | None = None
    seed: int | None = None
    min_tokens: int | None = None
    cache_salt: str | None = None


_Stop = Annotated[str, Field(min_length=1, max_length=1024)]
_TokenCount = Annotated[int, Field(ge=1)]
_NO_LOGPROBS = "log probabilities are not supported"
_NoGrammar = Annotated[Any, _only(because="constrained decoding is not supported")]


class Body(Sampling):
    model: str = ""
    messages: Annotated[_List[Message], Field(min_length=1)]
    stream: bool = False
    max_tokens: _TokenCount | None = None
    max_completion_tokens: _TokenCount | None = None
    stop: Annotated[_List[_Stop], Field(max_length=64), _if_text(lambda stop: [stop])] = []
    tools: _List[Tool] = []
    tool_choice: Annotated[ToolChoice, _if_text(lambda kind: {"type": kind})] | None = None
    parallel_tool_calls: bool = True
    thinking: Thinking | None = None
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    reasoning_effort: Any = None
    response_format: ResponseFormat | None = None

    n: Annotated[int, _only(1, because="only one choice is supported; send more requests")] = 1
    logprobs: Annotated[Any, _only(False, because=_NO_LOGPROBS)] = False
    top_logprobs: Annotated[Any, _only(0, because=_NO_LOGPROBS)] = 0
    functions: Annotated[Any, _only([], because="use tools instead")] = None
    function_call: Annotated[Any, _only("none", "auto", because="use tool_choice instead")] = None
    modalities: Annotated[Any, _only(["text"], because="only text is supported")] = None
    audio: Annotated[Any, _only(because="only text is supported")] = None
    web_search_options: Annotated[Any, _only(because="there is no built-in search")] = None
    # The engines' own options.
    prompt_logprobs: Annotated[Any, _only(because=_NO_LOGPROBS)] = None
    continue_final_message: Annotated[Any, _only(False, because="use prefix: true instead")] = None
    ignore_eos: Annotated[Any, _only(False, because="the turn always ends at EOS")] = None
    stop_token_ids: Annotated[Any, _only([], because="use stop instead")] = None
    structured_outputs: _NoGrammar = None
    grammar: _NoGrammar = None
    regex: _NoGrammar = None
    ebnf: _NoGrammar = None


def read_body(body: Mapping[str, Any] | str | bytes) -> Body:
    try:
        text = body.decode(json.detect_encoding(body)) if isinstance(body, bytes) else body
        # This JSON reader refuses deep nesting and lone surrogates by itself.
        fields = from_json(text.encode(), allow_inf_nan=False) if isinstance(text, str) else text
    except ValueError as error:
        raise RequestError("body", f"is not valid JSON: {error}") from None
    try:
        return Body.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"]]
        problem = _PROBLEMS.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise RequestError("".join(steps).lstrip(".") or "body", problem) from None
