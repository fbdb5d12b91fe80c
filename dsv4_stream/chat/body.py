"""The shape of a Chat Completions body, and what in it cannot be honoured."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from typing_extensions import Required, TypedDict

from dsv4_stream.errors import RequestError as RequestError
from dsv4_stream.serving.bodies import (
    AnyMapping,
    Items,
    Sampling,
    Schema,
    Shape,
    Stops,
    TextOrItems,
    TokenCount,
    ToolName,
    if_text,
    only,
    strict_fields,
)

MOST_CHOICES = 16

Namespace = str | dict[str, Any] | None


class ContentPart(Shape):
    type: str
    text: str = ""
    refusal: str = ""


@strict_fields
class CalledFunction(TypedDict, total=False):
    name: str | None
    arguments: Any
    input: str | None  # of a custom tool
    namespace: Namespace


@strict_fields
class ChatCall(TypedDict, total=False):
    id: str | None
    function: AnyMapping[CalledFunction] | None
    custom: AnyMapping[CalledFunction] | None
    namespace: Namespace


@strict_fields
class ChatMessage(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool", "latest_reminder"]]
    content: TextOrItems[ContentPart] | None
    refusal: Any
    reasoning_content: str | None
    reasoning: str | None
    tool_calls: Items[AnyMapping[ChatCall]] | None
    tool_call_id: str | None
    prefix: bool | None
    function_call: Annotated[Any, only(None, because="use tool_calls instead")]


class Grammar(Shape):
    syntax: str = ""
    definition: str = ""


class InputFormat(Shape):
    grammar: Grammar = Grammar()


class Function(Shape):
    name: ToolName
    description: str = ""
    parameters: Schema | None = None
    strict: Any = False
    namespace: Namespace = None


class CustomFunction(Function):
    format: InputFormat = InputFormat()


class ChatTool(Shape):
    type: Literal["function", "custom"] = "function"
    function: Function | None = None
    custom: CustomFunction | None = None
    namespace: Namespace = None


class AllowedTools(Shape):
    mode: Literal["auto", "required"] = "auto"
    tools: Items[ChatTool]


class ChatToolChoice(Shape):
    type: Literal["none", "auto", "required", "function", "custom", "allowed_tools"]
    function: Function | None = None
    custom: Function | None = None
    namespace: Namespace = None
    allowed_tools: AllowedTools | None = None


class Thinking(Shape):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: Annotated[int, Field(ge=-1, strict=False)] = -1


class TemplateOptions(Shape):
    """What the clients of vLLM and SGLang tell a chat template."""

    model_config = ConfigDict(extra="forbid")

    thinking: bool | None = None
    enable_thinking: bool | None = None
    reasoning_effort: Any = None
    drop_thinking: bool = True


class JsonSchema(Shape):
    inner: Schema = Field(alias="schema")


class ResponseFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


_NoGrammar = Annotated[Any, only(because="use response_format or strict tools instead")]


class ChatBody(Sampling):
    model: str = ""
    messages: Annotated[Items[AnyMapping[ChatMessage]], Field(min_length=1)]
    stream: bool = False
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    stop: Stops = Field(default_factory=list)
    tools: Items[ChatTool] | None = None
    tool_choice: Annotated[ChatToolChoice, if_text(lambda kind: {"type": kind})] | None = None
    parallel_tool_calls: bool = True
    thinking: Thinking | None = None
    thinking_token_budget: Annotated[int, Field(ge=-1)] = -1  # vLLM's, where -1 is none
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    reasoning_effort: Any = None
    response_format: ResponseFormat | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0

    functions: Annotated[Any, only([], because="use tools instead")] = None
    function_call: Annotated[Any, only("none", "auto", because="use tool_choice instead")] = None
    modalities: Annotated[Any, only(["text"], because="only text is supported")] = None
    audio: Annotated[Any, only(because="only text is supported")] = None
    web_search_options: Annotated[Any, only(because="there is no built-in search")] = None
    # The engines' own options.
    prompt_logprobs: Annotated[Any, only(because="only the reply has log probabilities")] = None
    continue_final_message: Annotated[Any, only(False, because="use prefix: true instead")] = None
    ignore_eos: Annotated[Any, only(False, because="the turn always ends at EOS")] = None
    stop_token_ids: Annotated[Any, only([], because="use stop instead")] = None
    structured_outputs: _NoGrammar = None
    grammar: _NoGrammar = None
    regex: _NoGrammar = None
    ebnf: _NoGrammar = None
