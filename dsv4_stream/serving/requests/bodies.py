"""Checking the shape of a request body, with errors that name the field."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    model_validator,
    with_config,
)
from pydantic_core import from_json
from typing_extensions import Required, TypedDict

from dsv4_stream.errors import RequestError
from dsv4_stream.format.json_text import load_json
from dsv4_stream.format.names import spelling_problem
from dsv4_stream.format.sdk_objects import dump_model
from dsv4_stream.prompt.messages import IS_NOT_READ, JSON_MODE, misplaced_text

RawBody = Mapping[str, Any] | str | bytes

_T = TypeVar("_T")
_ShapeT = TypeVar("_ShapeT", bound="Shape")

_DEEPEST_SCHEMA = 200
_DEEPEST_OBJECT = 8
# In place of pydantic's words, where those speak of Python.
_PROBLEMS = {
    **dict.fromkeys(["model_type", "dict_type"], "Input should be an object"),
    "extra_forbidden": "is not supported",
}


class Shape(BaseModel):
    """An object in a body. SDKs send back keys of their own, and null for what is not set."""

    model_config = ConfigDict(strict=True, extra="ignore", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        if isinstance(fields, dict) and None in fields.values():
            return {key: value for key, value in fields.items() if value is not None}
        return fields


# For a TypedDict, which is checked several times as fast as a `Shape`. Its fields must allow null.
strict_fields = with_config(ConfigDict(strict=True))


def only(*accepted: object, because: str) -> AfterValidator:
    def check(value: object) -> object:
        if value not in accepted:
            raise ValueError(because)
        return value

    return AfterValidator(check)


def never(refused: str, because: str) -> AfterValidator:
    def check(value: str) -> str:
        if value == refused:
            raise ValueError(because)
        return value

    return AfterValidator(check)


def if_text(convert: Callable[[str], object]) -> BeforeValidator:
    """Where a string is short for a longer form. Unlike a union, it keeps error paths plain."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def _check_name(name: str) -> str:
    if problem := spelling_problem(name):
        raise ValueError(problem)
    return name


def _check_depth(schema: dict[str, Any]) -> dict[str, Any]:
    """Python can read JSON that is too deep for it to write again, inside a backend's request."""
    level: list[Any] = [schema]
    for _ in range(_DEEPEST_SCHEMA):
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [each for each in chain.from_iterable(members) if isinstance(each, (dict, list))]
        if not level:
            return schema
    raise ValueError(f"is nested over {_DEEPEST_SCHEMA} deep")


def _pass_text(value: object, check: Callable[[object], object]) -> object:
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise ValueError("Input should be a string or a list")
    return check(value)


# Only the first error is reported, and a million more would cost gigabytes.
Items = Annotated[list[_T], Field(fail_fast=True)]
# A string as it is, or a list. Check for `str` before using it as a list.
TextOrItems = Annotated[Items[_T], WrapValidator(_pass_text)]
JsonSchema = Annotated[dict[str, Any], AfterValidator(_check_depth)]
ToolName = Annotated[str, AfterValidator(_check_name)]
TokenCount = Annotated[int, Field(ge=1)]
Stops = Annotated[
    Items[Annotated[str, Field(min_length=1, max_length=1024)]],
    Field(max_length=64),
    if_text(lambda stop: [stop]),
]
_NoGrammar = Annotated[Any, only(because="ask for a JSON schema or for strict tools instead")]


@with_config(ConfigDict(strict=True, extra="allow"))
class ContentPart(TypedDict, total=False):
    """A content part. Its other keys are kept, since clients put text under many."""

    type: Required[str]
    text: str | None


_PARTS = TypeAdapter[Any](TextOrItems[ContentPart])


def check_message(fields: object) -> object:
    """For a protocol whose messages have only content. Any other is in another one's format."""
    if isinstance(fields, dict) and fields.get("role"):
        if fields.get("tool_calls"):
            raise ValueError("tool_calls belongs to Chat Completions")
        if not fields.get("content") and (key := misplaced_text(fields)):
            raise ValueError(f"{key} {IS_NOT_READ}")
    return fields


class AnswerFormat(Shape):
    type: Literal["text", "json_object", "json_schema"] = "json_schema"
    inner: JsonSchema | None = Field(default=None, alias="schema")
    description: str = ""

    def wanted(self, place: str) -> Mapping[str, Any] | None:
        """The schema that the model reads, which is where a description can reach it."""
        if self.type == "text":
            return None
        # Only Chat Completions' `json_schema`, which has no `type`, may lack one.
        if self.inner is None and self.type == "json_schema" and "type" in self.model_fields_set:
            raise RequestError(f"{place}.schema", "Field required")
        if not self.description:
            return self.inner or JSON_MODE
        schema = self.inner or {"type": "object"}
        said = dict.fromkeys(filter(None, [self.description, f"{schema.get('description') or ''}"]))
        return {**schema, "description": "\n".join(said)}


class Sampling(Shape):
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
    priority: int | None = None
    repetition_detection: Annotated[dict[str, int], Field(fail_fast=True)] | None = None  # vLLM's
    # The engines' own grammars would bind the reasoning and the markup too.
    structured_outputs: _NoGrammar = None
    structural_tag: _NoGrammar = None
    guided_json: _NoGrammar = None
    guided_regex: _NoGrammar = None
    guided_choice: _NoGrammar = None
    guided_grammar: _NoGrammar = None
    json_schema: _NoGrammar = None
    grammar: _NoGrammar = None
    regex: _NoGrammar = None
    ebnf: _NoGrammar = None

    def sampling(self) -> dict[str, Any]:
        given = vars(self)
        return {key: given[key] for key in _SAMPLING_KEYS if given[key] is not None}


_SAMPLING_KEYS = tuple(Sampling.model_fields)


def read_body(shape: type[_ShapeT], body: RawBody) -> _ShapeT:
    try:
        fields = _load(body) if isinstance(body, (str, bytes)) else body
    except ValueError as error:
        raise RequestError("body", f"is not valid JSON: {error}") from None
    return _validate(shape.model_validate, fields, "", is_json=fields is not body)


def read_parts(content: object, place: str) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = _validate(_PARTS.validate_python, content, place)
    return parts


def _validate(
    check: Callable[[object], _T], value: object, place: str, is_json: bool = False
) -> _T:
    if not is_json:
        with suppress(ValidationError):
            return check(value)
        value = _as_dicts(value, _DEEPEST_OBJECT)  # only now, since it costs more than the check
    try:
        return check(value)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"]]
        problem = _PROBLEMS.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise RequestError("".join([place, *steps]).lstrip(".") or "body", problem) from None


def _load(document: str | bytes) -> object:
    try:
        return from_json(document, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError):
        # Half as fast, but it reads UTF-16, a byte-order mark and half a surrogate pair.
        return load_json(document, allow_nan=False)


def _as_dicts(value: Any, depth: int) -> Any:
    """Any mapping, or an SDK's object, may stand for a message or for something in one."""
    value = dump_model(value)
    if depth and isinstance(value, list):
        return [_as_dicts(each, depth - 1) for each in value]
    if depth and isinstance(value, Mapping):
        return {key: _as_dicts(each, depth - 1) for key, each in value.items()}
    return value
