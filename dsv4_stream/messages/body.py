"""The shape of a Messages body, and what in it cannot be honoured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from dsv4_stream.serving.requests.bodies import (
    AnswerFormat,
    Items,
    JsonSchema,
    Sampling,
    Shape,
    Stops,
    TextOrItems,
    check_message,
    if_text,
    never,
    only,
)
from dsv4_stream.serving.requests.thinking import ThinkingOptions

_READABLE_BLOCKS = (
    "text",
    "thinking",
    "tool_use",
    "tool_result",
    "tool_reference",
    "document",
    "search_result",
    "compaction",
    "tool_addition",
    "tool_removal",
)
_OF_CHAT = "that is a tool of Chat Completions; give a name and an input_schema"


class MessagesTool(Shape):
    # Any other type is defined by Anthropic, and comes without a schema.
    type: Annotated[str, never("function", _OF_CHAT)] = "custom"
    name: str = ""
    description: str = ""
    input_schema: JsonSchema | None = None
    input_examples: Items[Any] | None = None
    strict: bool = False
    defer_loading: bool = False


class ChangedTool(Shape):
    type: str
    name: str = ""
    definition: MessagesTool | None = None


class BlockSource(Shape):
    type: str = ""
    data: str = ""
    url: str = ""
    content: TextOrItems[ContentBlock] | None = None


class ContentBlock(Shape):
    type: str
    text: str = ""
    thinking: str = ""
    # A call.
    id: str = ""
    name: str = ""
    input: Any = None
    # A result.
    tool_use_id: str = ""
    content: TextOrItems[ContentBlock] | None = None
    is_error: bool = False
    status: str = ""
    tool_name: str = ""
    # A document, or a search result.
    title: str = ""
    context: str = ""
    source: Annotated[BlockSource, if_text(lambda url: {"url": url})] | None = None
    # A change of tools, or those that a compaction stands for.
    tool: ChangedTool | None = None
    tool_changes: Items[ContentBlock] | None = None
    unknown: dict[str, Any] | None = None  # all the fields of a block of another type

    @model_validator(mode="before")
    @classmethod
    def _set_others_aside(cls, fields: object) -> object:
        """Other blocks use the same keys for other things, and a history is never refused."""
        if isinstance(fields, Mapping) and fields.get("type", "text") not in _READABLE_BLOCKS:
            return {"type": fields["type"], "unknown": dict(fields)}
        return fields


class MessagesToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class OutputConfig(Shape):
    effort: Any = None
    format: AnswerFormat | None = None


class InputMessage(Shape):
    role: Literal["user", "assistant", "system"]
    content: TextOrItems[ContentBlock] | None = None
    # Of a system message.
    clear_at: str = "never"
    output_config: OutputConfig = OutputConfig()

    _check = model_validator(mode="before")(check_message)


class MessagesBody(Sampling, ThinkingOptions):
    model: str = ""
    system: TextOrItems[ContentBlock] | None = None
    messages: Annotated[Items[InputMessage], Field(min_length=1)]
    stream: bool = False
    # A request to count tokens has none, and 0 only warms the cache.
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    stop_sequences: Stops = Field(default_factory=list)
    tools: Items[MessagesTool] | None = None
    tool_choice: MessagesToolChoice = MessagesToolChoice(type="auto")
    mcp_servers: Items[Any] | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: AnswerFormat | None = None  # the older place of `output_config.format`

    thread: Annotated[Any, only(because="no state is kept; send the whole conversation")] = None
    compaction: Annotated[Any, only(because="ask for a summary in a message instead")] = None
