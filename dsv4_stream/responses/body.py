"""The shape of a Responses body, and what in it cannot be honoured."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, Literal

from pydantic import BeforeValidator, Field, WrapValidator

from dsv4_stream.serving.requests.bodies import (
    AnswerFormat,
    ContentPart,
    Items,
    JsonSchema,
    Sampling,
    Shape,
    TextOrItems,
    TokenCount,
    check_message,
    if_text,
    never,
    only,
)
from dsv4_stream.serving.requests.history import describe
from dsv4_stream.serving.requests.thinking import Reasoning, ThinkingOptions

CALLS: Final = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS: Final = ("function_call_output", "custom_tool_call_output")
MODES: Final = ("auto", "none", "required")

_KNOWN_TOOLS: Final = (None, "function", "custom", "namespace", "tool_search")
_BRING_TOOLS: Final = ("additional_tools", "tool_search_output")
_KNOWN_ITEMS = (None, "message", "agent_message", "reasoning", *CALLS, *RESULTS, *_BRING_TOOLS)
_NO_STATE: Final = "this server keeps no state; send the whole conversation in input"
_NO_ITEMS: Final = "this server keeps no state; set store: false, so that whole items are sent"
_NO_LOGPROBS: Final = "log probabilities are not supported"


def _keep_only_the_type_of_others(tool: object) -> object:
    """The fields of a tool of another type may have any shape."""
    kind = tool.get("type") if isinstance(tool, Mapping) else None
    return tool if kind in _KNOWN_TOOLS else {"type": kind}


def _mode_as_choice(mode: str) -> object:
    if mode not in MODES:
        raise ValueError(f"must be one of {', '.join(MODES)}, or an object")
    return {"type": mode}


class InputFormat(Shape):
    type: str = "text"
    syntax: str = ""
    definition: str = ""


class ToolDefinition(Shape):
    type: str
    name: str = ""
    description: str = ""
    parameters: JsonSchema | None = None
    strict: bool = False
    defer_loading: bool = False
    format: InputFormat = InputFormat()  # of a custom tool
    execution: str = "server"  # of a tool search


class ResponsesTool(ToolDefinition):
    tools: Items[ToolDefinition] = Field(default_factory=list)  # of a namespace


KnownTool = Annotated[ResponsesTool, BeforeValidator(_keep_only_the_type_of_others)]
Tools = Items[KnownTool]


class ToolReference(Shape):
    type: str
    name: str = ""
    namespace: str = ""


class ResponsesToolChoice(ToolReference):
    mode: Literal["auto", "required"] = "auto"
    tools: Items[ToolReference] = Field(default_factory=list)


class ToolEntry(Shape):
    reference: ToolReference | None = None
    definition: KnownTool | None = None


class ToolUpdate(Shape):
    add: Items[ToolEntry] = Field(default_factory=list)
    remove: Items[ToolReference] = Field(default_factory=list)
    replace: Items[ToolEntry] | None = None


class TextFormat(AnswerFormat):
    # Only for the reply to repeat.
    name: str = ""
    strict: bool = False


class TextOptions(Shape):
    format: TextFormat = TextFormat(type="text")


class ConfigurationUpdate(Shape):
    """A `configuration_update` item. Each setting holds until a later one changes it."""

    reasoning: Reasoning = Reasoning()
    text: TextOptions | None = None
    tools: ToolUpdate = ToolUpdate()


class InputItem(Shape):
    type: Annotated[str, never("item_reference", _NO_ITEMS)] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: TextOrItems[ContentPart] = Field(default_factory=list)
    summary: TextOrItems[ContentPart] = Field(default_factory=list)
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = None
    input: str = ""
    output: TextOrItems[ContentPart] = Field(default_factory=list)
    tools: Tools = Field(default_factory=list)
    note: str = ""  # what can be read in an item of another type


def _read_item(
    fields: object, check: Callable[[object], InputItem]
) -> InputItem | ConfigurationUpdate:
    if not isinstance(fields, Mapping):
        return check(fields)
    kind = fields.get("type")
    if kind == "configuration_update":
        return ConfigurationUpdate.model_validate(fields)
    if kind is None and fields.get("id") and not (fields.get("role") or fields.get("content")):
        return check({"type": "item_reference"})
    if kind in _KNOWN_ITEMS:
        return check(check_message(fields))
    return check({"type": kind, "note": describe(dict(fields))})


class ResponsesBody(Sampling, ThinkingOptions):
    # First, so that a request which relies on state hears of that before all else.
    previous_response_id: Annotated[Any, only("", because=_NO_STATE)] = None
    conversation: Annotated[Any, only(because=_NO_STATE)] = None
    prompt: Annotated[Any, only(because=_NO_STATE)] = None
    background: Annotated[Any, only(False, because="this server keeps no state")] = None

    model: str = ""
    instructions: str = ""
    input: Annotated[
        Items[Annotated[InputItem, WrapValidator(_read_item)]],
        if_text(lambda text: [{"role": "user", "content": text}]),
    ] = Field(default_factory=list)
    stream: bool = False
    max_output_tokens: TokenCount | None = None
    tools: Tools = Field(default_factory=list)
    tool_choice: Annotated[ResponsesToolChoice, if_text(_mode_as_choice)] = ResponsesToolChoice(
        type="auto"
    )
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] = Field(default_factory=dict)

    top_logprobs: Annotated[Any, only(0, because=_NO_LOGPROBS)] = None
    include: Items[Annotated[str, never("message.output_text.logprobs", _NO_LOGPROBS)]] = Field(
        default_factory=list
    )
