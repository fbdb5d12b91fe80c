"""Messages to a prompt, as text or as segments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dsv4_stream.dialects import find_dialect
from dsv4_stream.errors import PromptError
from dsv4_stream.prompt import conversation
from dsv4_stream.prompt.conversation import Entry
from dsv4_stream.prompt.pieces import to_segments
from dsv4_stream.prompt.render import BOS, Renderer, Style
from dsv4_stream.segments import Segment

Objects = Sequence[Mapping[str, Any]]


def encode_messages(
    messages: Objects,
    thinking_mode: str,
    context: Objects | None = None,
    drop_thinking: bool = True,
    add_default_bos_token: bool = True,
    reasoning_effort: str | int | None = None,
    *,
    dialect: str = "v4",
    tools: Objects | None = None,
    keep_json_spelling: bool = False,
) -> str:
    """The prompt for `messages`, byte for byte as DeepSeek's reference writes it.

    `context` holds earlier messages that shape the result but are not written.
    `tools` goes on the leading system message, which is added if there is none.
    With `keep_json_spelling`, the arguments of earlier calls are not respelt.
    """
    style = _style(dialect, thinking_mode, reasoning_effort, keep_json_spelling)
    return "".join(write(messages, style, context, drop_thinking, add_default_bos_token, tools))


def encode_segments(
    messages: Objects,
    thinking_mode: str,
    context: Objects | None = None,
    drop_thinking: bool = True,
    add_default_bos_token: bool = True,
    reasoning_effort: str | int | None = None,
    *,
    dialect: str = "v4",
    tools: Objects | None = None,
    keep_json_spelling: bool = False,
) -> list[Segment]:
    """The same prompt as `encode_messages`, with its control tokens told from its text."""
    style = _style(dialect, thinking_mode, reasoning_effort, keep_json_spelling)
    return to_segments(write(messages, style, context, drop_thinking, add_default_bos_token, tools))


def _style(dialect: str, thinking_mode: object, effort: object, keep_json_spelling: bool) -> Style:
    try:
        return Style(find_dialect(dialect), thinking_mode, effort, bool(keep_json_spelling))
    except ValueError as error:
        raise PromptError("dialect", str(error)) from None


def write(
    messages: object,
    style: Style,
    context: object = None,
    drop_thinking: object = True,
    add_bos: object = True,
    tools: object = None,
    response_format: object = None,
) -> list[str]:
    dialect = style.dialect
    earlier = conversation.check(context or [], "context", dialect)
    later = conversation.check(messages, "messages", dialect)
    if tools or response_format:
        _extend_system(earlier or later, tools, response_format)
    if not dialect.is_v32:
        earlier, later = conversation.merge(earlier, dialect), conversation.merge(later, dialect)
    entries = earlier + later
    if not dialect.is_v32:
        conversation.sort_results(entries)
    start = [BOS] if add_bos and not earlier else []
    drop = bool(drop_thinking) and not any(entry.message.get("tools") for entry in entries)
    if drop and style.thinking_mode == "thinking" and not dialect.is_v32:
        entries = conversation.drop_old_instructions(entries, dialect)
        earlier = conversation.drop_old_instructions(earlier, dialect)
    if len(entries) <= len(earlier):
        return start
    renderer = Renderer(entries, style, drop)
    renderer.write_from(len(earlier), len(entries))
    return start + renderer.pieces


def _extend_system(entries: list[Entry], tools: object, response_format: object) -> None:
    if not entries or entries[0].role != "system":
        entries.insert(0, Entry({"role": "system"}, "system", ""))
    system = entries[0]
    if tools:
        system.message = {**system.message, "tools": tools}
        system.tools_place = "tools"
    if response_format:
        system.message = {**system.message, "response_format": response_format}
