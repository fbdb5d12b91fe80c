"""The shape of a Chat Completions body, and what in it cannot be honoured."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, with_config
from typing_extensions import Required, TypedDict

from dsv4_stream.serving.requests.bodies import (
    AnswerFormat,
    Items,
    JsonSchema,
    Sampling,
    Shape,
    Stops,
    TokenCount,
    ToolName,
    if_text,
    only,
    strict_fields,
)
from dsv4_stream.serving.requests.thinking import ThinkingOptions

MOST_CHOICES = 16

Namespace = str | dict[str, Any] | None


@strict_fields
class CalledFunction(TypedDict, total=False):
    name: str | None
    arguments: Any
    input: str | None  # of a custom tool
    namespace: Namespace


@strict_fields
class ChatToolCall(TypedDict, total=False):
    id: str | None
    function: CalledFunction | None
    custom: CalledFunction | None
    namespace: Namespace
    # A flat call, as LangChain keeps it.
    name: Any
    args: Any
    arguments: Any


@with_config(ConfigDict(strict=True, extra="allow"))  # clients keep text under keys of their own
class ChatMessage(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool", "latest_reminder"]]
    content: Any  # checked as it is read, since a validator in Python would take longer
    refusal: Any
    reasoning_content: str | None
    reasoning: str | None
    tool_calls: Items[ChatToolCall] | None
    tool_call_id: str | None
    prefix: bool | None
    function_call: Annotated[Any, only(None, because="use tool_calls instead")]
    tools: Annotated[Any, only(None, [], because="use the request's tools instead")]


class InputGrammar(Shape):
    syntax: str = ""
    definition: str = ""


class ChatInputFormat(Shape):
    grammar: InputGrammar = InputGrammar()


class ChatFunction(Shape):
    name: ToolName
    description: str = ""
    parameters: JsonSchema | None = None
    strict: Any = False
    namespace: Namespace = None


class CustomFunction(ChatFunction):
    format: ChatInputFormat = ChatInputFormat()


class ChatTool(Shape):
    type: Literal["function", "custom"] = "function"
    function: ChatFunction | None = None
    custom: CustomFunction | None = None
    namespace: Namespace = None


class AllowedTools(Shape):
    mode: Literal["auto", "required"] = "auto"
    tools: Items[ChatTool]


class ChatToolChoice(Shape):
    type: Literal["none", "auto", "required", "function", "custom", "allowed_tools"]
    function: ChatFunction | None = None
    custom: ChatFunction | None = None
    namespace: Namespace = None
    allowed_tools: AllowedTools | None = None


class ResponseFormat(AnswerFormat):
    """llama-server's clients put the schema here, beside the type."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: AnswerFormat | None = None


class PromptOptions(ThinkingOptions):
    """What shapes the prompt, besides the messages and the tools."""

    tool_choice: Annotated[ChatToolChoice, if_text(lambda kind: {"type": kind})] | None = None
    response_format: ResponseFormat | None = None
    functions: Annotated[Any, only([], because="use tools instead")] = None
    # The engines' own options.
    continue_final_message: Annotated[Any, only(False, because="use prefix: true instead")] = None
    add_generation_prompt: Annotated[Any, only(True, because="use prefix: true instead")] = None
    chat_template: Annotated[Any, only(because="the model's own format is used")] = None
    documents: Annotated[Any, only([], because="put them in a message instead")] = None


class ChatBody(Sampling, PromptOptions):
    model: str = ""
    messages: Annotated[Items[ChatMessage], Field(min_length=1)]
    stream: bool = False
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    stop: Stops = Field(default_factory=list)
    tools: Items[ChatTool] | None = None
    parallel_tool_calls: bool = True
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0

    function_call: Annotated[Any, only("none", "auto", because="use tool_choice instead")] = None
    modalities: Annotated[Any, only(["text"], because="only text is supported")] = None
    audio: Annotated[Any, only(because="only text is supported")] = None
    web_search_options: Annotated[Any, only(because="there is no built-in search")] = None
    # The engines' own options.
    prompt_logprobs: Annotated[Any, only(because="only the reply has log probabilities")] = None
    ignore_eos: Annotated[Any, only(False, because="the turn always ends at EOS")] = None
    stop_token_ids: Annotated[Any, only([], because="use stop instead")] = None
    bad_words: Annotated[Any, only([], because="use logit_bias instead")] = None
    allowed_token_ids: Annotated[Any, only(because="use logit_bias instead")] = None
