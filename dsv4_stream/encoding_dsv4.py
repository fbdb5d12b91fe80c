"""Every public name of DeepSeek's `encoding_dsv4.py`, so that one import swaps it.

The constants' values are the model's wire format: Copyright (c) 2023 DeepSeek,
MIT licence (see LICENSE).
"""

from copy import deepcopy as _deepcopy
from typing import Any

from dsv4_stream.errors import FormatError, PromptError
from dsv4_stream.events import ToolCallEnd
from dsv4_stream.format import dialects as _dialects
from dsv4_stream.format import json_text as _json_text
from dsv4_stream.format.dialects import V4 as _V4
from dsv4_stream.parsing.message import parse_message_from_completion_text
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State
from dsv4_stream.prompt import tidying as _tidying
from dsv4_stream.prompt.calls import CallWriter
from dsv4_stream.prompt.encode import encode_messages
from dsv4_stream.prompt.layout_v4 import V4Layout
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.reading import MessageReader
from dsv4_stream.prompt.style import Style
from dsv4_stream.prompt.tools import tools_section

__all__ = [
    "ASSISTANT_SP_TOKEN",
    "DS_TASK_SP_TOKENS",
    "LATEST_REMINDER_SP_TOKEN",
    "REASONING_EFFORT_MAX",
    "TOOLS_TEMPLATE",
    "USER_SP_TOKEN",
    "VALID_TASKS",
    "assistant_msg_template",
    "assistant_msg_wo_eos_template",
    "bos_token",
    "decode_dsml_to_arguments",
    "dsml_token",
    "encode_arguments_to_dsml",
    "encode_messages",
    "eos_token",
    "find_last_user_index",
    "latest_reminder_msg_template",
    "merge_tool_messages",
    "parse_message_from_completion_text",
    "parse_tool_calls",
    "render_message",
    "render_tools",
    "response_format_template",
    "sort_tool_results_by_call_order",
    "system_msg_template",
    "thinking_end_token",
    "thinking_start_token",
    "thinking_template",
    "to_json",
    "tool_call_template",
    "tool_calls_block_name",
    "tool_calls_from_openai_format",
    "tool_calls_template",
    "tool_calls_to_openai_format",
    "tool_output_template",
    "tools_from_openai_format",
    "user_msg_template",
]

_Objects = list[dict[str, Any]]
_READER = MessageReader(_V4, merged=True)
_KEYS_A_TURN_KEEPS = ("content", "task", "wo_eos", "mask")

bos_token = _dialects.BOS
"""Begins a prompt."""
eos_token = _dialects.EOS
"""Ends an answer."""
thinking_start_token = _dialects.THINK
"""Begins the reasoning."""
thinking_end_token = _dialects.THINK_END
"""Ends the reasoning."""
dsml_token = _dialects.DSML
"""The marker in each tag of a tool call."""
USER_SP_TOKEN = _dialects.USER
"""Begins a user's turn."""
ASSISTANT_SP_TOKEN = _dialects.ASSISTANT
"""Begins an answer."""
LATEST_REMINDER_SP_TOKEN = _dialects.REMINDER
"""Begins a `latest_reminder` message."""
DS_TASK_SP_TOKENS = dict(_dialects.TASKS)
"""The token of each `task`."""
VALID_TASKS = set(_dialects.TASKS)
"""The values that a message's `task` may have."""
REASONING_EFFORT_MAX = _dialects.EFFORT_ABSOLUTE
"""What the effort `max` writes at the start of a prompt."""
system_msg_template = "{content}"
"""The format string of a system message."""
user_msg_template = "{content}"
"""The format string of a user message."""
latest_reminder_msg_template = "{content}"
"""The format string of a reminder."""
assistant_msg_wo_eos_template = "{reasoning}{content}{tool_calls}"
"""The format string of an answer that is left open."""
assistant_msg_template = assistant_msg_wo_eos_template + eos_token
"""The format string of an answer."""
thinking_template = "{reasoning_content}"
"""The format string of the reasoning."""
response_format_template = _dialects.RESPONSE_FORMAT_HEAD + "{schema}"
"""The format string of a `response_format`."""
tool_call_template = '<{dsml_token}invoke name="{name}">\n{arguments}\n</{dsml_token}invoke>'
"""The format string of one call."""
tool_calls_template = "<{dsml_token}{tc_block_name}>\n{tool_calls}\n</{dsml_token}{tc_block_name}>"
"""The format string of a block of calls."""
tool_calls_block_name = _V4.tags.names[0].removeprefix(dsml_token)
"""The name of the tag around a block of calls."""
tool_output_template = _dialects.TOOL_RESULT + "{content}" + _dialects.TOOL_RESULT_END
"""The format string of a tool's result."""
TOOLS_TEMPLATE = (
    (_V4.tools_head + "{tool_schemas}" + _V4.tools_tail)
    .replace(dsml_token, "{dsml_token}")
    .replace(thinking_start_token, "{thinking_start_token}")
    .replace(thinking_end_token, "{thinking_end_token}")
)
"""The format string of the prompt's section on tools."""


def to_json(value: Any) -> str:
    """The JSON text of `value`, spelt as in a prompt."""
    return _json_text.to_json(value)


def tools_from_openai_format(tools: _Objects) -> _Objects:
    """The `function` of each tool."""
    return [tool["function"] for tool in tools]


def tool_calls_from_openai_format(tool_calls: _Objects) -> _Objects:
    """Each call as a flat dict of `name` and `arguments`."""
    return [_flat(call["function"]) for call in tool_calls]


def tool_calls_to_openai_format(tool_calls: _Objects) -> _Objects:
    """Each flat call as a call of Chat Completions, with no id."""
    return [{"type": "function", "function": _flat(call)} for call in tool_calls]


def _flat(call: dict[str, Any]) -> dict[str, Any]:
    return {"name": call["name"], "arguments": call["arguments"]}


def encode_arguments_to_dsml(tool_call: dict[str, Any]) -> str:
    """The parameter lines of a flat call. Raises `PromptError` for a value that is not JSON."""
    fragments: list[str] = []
    CallWriter(fragments, Style(_V4, "chat")).write_parameters(tool_call["arguments"])
    return "".join(fragments).removesuffix("\n")


def decode_dsml_to_arguments(
    tool_name: str, tool_args: dict[str, tuple[str, str]]
) -> dict[str, str]:
    """A flat call, from each parameter's text and its `string` attribute, "true" or "false"."""
    members = {
        key: _json_text.quote(value) if is_string == "true" else value
        for key, (value, is_string) in tool_args.items()
    }
    return {"name": tool_name, "arguments": _json_text.join_members(members)}


def render_tools(tools: _Objects) -> str:
    """The prompt's section on these bare functions. Raises `PromptError` for a bad one."""
    return "".join(tools_section(_READER.tools([{"function": t} for t in tools], "tools"), _V4))


def find_last_user_index(messages: _Objects) -> int:
    """The index of the last user or developer message, or -1. Raises `PromptError`."""
    return _tidying.last_round_start(_read(messages), _V4)


def merge_tool_messages(messages: _Objects) -> _Objects:
    """A copy with each run of user and tool messages as one turn. Raises `PromptError`."""
    merged: _Objects = []
    turn = Message("")
    for message, fields in zip(_read(messages), messages, strict=True):
        if message.role not in ("user", "tool"):
            turn = message
            merged.append(dict(fields))
        elif _tidying.joins(turn, message):
            merged[-1]["content_blocks"] += _blocks(fields)
        else:
            [turn] = _tidying.merge([message])
            keys = _KEYS_A_TURN_KEEPS if message.role == "user" else ()
            kept = {key: fields[key] for key in keys if key in fields}
            merged.append({"role": "user", **kept, "content_blocks": _blocks(fields)})
    return [_deepcopy(each) for each in merged]


def _blocks(fields: dict[str, Any]) -> _Objects:
    content = fields.get("content", "")
    if fields["role"] == "tool":
        call_id = fields.get("tool_call_id", "")
        return [{"type": "tool_result", "tool_use_id": call_id, "content": content}]
    if isinstance(content, (list, tuple)):
        return [dict(part) for part in content]
    return [{"type": "text", "text": content}]


def sort_tool_results_by_call_order(messages: _Objects) -> _Objects:
    """The merged `messages`, with results sorted in place by call. Raises `PromptError`."""
    turns = _read(messages)
    with_blocks = [
        (turn.parts, fields["content_blocks"])
        for turn, fields in zip(turns, messages, strict=True)
        if turn.parts and fields.get("content_blocks")
    ]
    block_of = {p: b for parts, blocks in with_blocks for p, b in zip(parts, blocks, strict=True)}
    _tidying.sort_results(turns)
    for parts, blocks in with_blocks:
        blocks[:] = [block_of[part] for part in parts]
    return messages


def render_message(
    index: int,
    messages: _Objects,
    thinking_mode: _dialects.ThinkingMode,
    drop_thinking: bool = True,
    reasoning_effort: str | None = None,
) -> str:
    """The prompt's text for one of the merged `messages`, without BOS. Raises `PromptError`."""
    if not 0 <= index < len(messages):
        raise PromptError("index", f"{index} is outside the {len(messages)} messages")
    style = Style(_V4, thinking_mode, reasoning_effort)
    layout = V4Layout(_read(messages), style, bool(drop_thinking))
    layout.write(index, index + 1)
    return "".join(layout.fragments)


def _read(messages: _Objects) -> list[Message]:
    return _READER.messages(messages, "messages")


def parse_tool_calls(index: int, text: str) -> tuple[int, str | None, _Objects]:
    """Parse the block whose opener's word ends at `index` of `text`.

    Returns the index after it, its closer and its flat calls. Raises `FormatError`.
    """
    opener, closer = f"\n\n{_V4.tags.wrapper[:-1]}", _V4.tags.wrapper_end
    if index >= len(text):
        return index, None, []
    parser = StreamParser("chat", strict=True)
    events = parser.feed(opener)
    start = index
    try:
        # A value may quote the closer, so only the parser can tell which one is the block's.
        while parser.state is not State.AFTER_CALLS and index < len(text):
            found = text.find(closer, index)
            end = len(text) if found < 0 else found + len(closer)
            events += parser.feed(text[index:end])
            index = end
        events += parser.finish()
    except FormatError as error:
        offset = error.offset - len(opener) + start
        raise FormatError(error.kind, offset, error.excerpt) from None
    ended = [event for event in events if isinstance(event, ToolCallEnd)]
    return index, closer, [{"name": call.name, "arguments": call.arguments} for call in ended]
