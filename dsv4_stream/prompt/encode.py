"""Messages to a prompt, as text or as segments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dsv4_stream.dialects import DialectName, ThinkingMode, find_dialect
from dsv4_stream.errors import PromptError
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import with_instructions
from dsv4_stream.prompt.reading import Reader
from dsv4_stream.prompt.render import write_prompt
from dsv4_stream.prompt.style import Style
from dsv4_stream.segments import Segment

Objects = Sequence[Mapping[str, Any]]


def encode_messages(
    messages: Objects,
    thinking_mode: ThinkingMode,
    context: Objects | None = None,
    drop_thinking: bool = True,
    add_default_bos_token: bool = True,
    reasoning_effort: str | int | None = None,
    *,
    dialect: DialectName = "v4",
    tools: Objects | None = None,
    keep_json_spelling: bool = False,
) -> str:
    """The prompt for `messages`, byte for byte as DeepSeek's reference writes it.

    `context` holds earlier messages that shape the result but are not written.
    `tools` goes on the leading system message, which is added if there is none.
    With `keep_json_spelling`, the arguments of earlier calls are not respelt.
    """
    style = _style(dialect, thinking_mode, reasoning_effort, drop_thinking, keep_json_spelling)
    reader = Reader(style.dialect)
    return "".join(_write(reader, style, messages, context, tools, add_default_bos_token))


def encode_segments(
    messages: Objects,
    thinking_mode: ThinkingMode,
    context: Objects | None = None,
    drop_thinking: bool = True,
    add_default_bos_token: bool = True,
    reasoning_effort: str | int | None = None,
    *,
    dialect: DialectName = "v4",
    tools: Objects | None = None,
    keep_json_spelling: bool = False,
) -> list[Segment]:
    """The same prompt as `encode_messages`, with its control tokens told from its text."""
    style = _style(dialect, thinking_mode, reasoning_effort, drop_thinking, keep_json_spelling)
    reader = Reader(style.dialect, for_segments=True)
    return to_segments(_write(reader, style, messages, context, tools, add_default_bos_token))


def _style(
    dialect: str, mode: object, effort: object, drop: object, keep_spelling: object
) -> Style:
    try:
        return Style(find_dialect(dialect), mode, effort, bool(drop), bool(keep_spelling))
    except ValueError as error:
        raise PromptError("dialect", str(error)) from None


def _write(
    reader: Reader, style: Style, messages: object, context: object, tools: object, add_bos: object
) -> list[str]:
    earlier = reader.messages(context or [], "context")
    later = reader.messages(messages, "messages")
    if tools and earlier:
        earlier = with_instructions(earlier, reader.tools(tools, "tools"))
    elif tools:
        later = with_instructions(later, reader.tools(tools, "tools"))
    return write_prompt(later, style, earlier, bool(add_bos))
