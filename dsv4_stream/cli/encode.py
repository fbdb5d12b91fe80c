"""`dsv4-stream encode`: a conversation to its prompt."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from dsv4_stream.cli.files import InputError, name_of, read_json
from dsv4_stream.cli.terminal import complain, inert
from dsv4_stream.errors import PromptError
from dsv4_stream.format.dialects import Dialect, find_dialect
from dsv4_stream.prompt.encode import read_conversation
from dsv4_stream.prompt.fields import unknown_role
from dsv4_stream.prompt.render import lay_out

# In a saved request, these would change the prompt.
_REQUEST_OPTIONS = (
    "system",
    "instructions",
    "thinking",
    "reasoning_effort",
    "chat_template_kwargs",
    "response_format",
    "tool_choice",
    "functions",
)
_UNSET: tuple[object, ...] = (None, "auto", "", [], {})
_WAYS_TO_SAY = ("content", "content_blocks", "tool_calls", "reasoning_content", "reasoning")
_SAY_NOTHING = ("role", "name", "tool_call_id", "tools", "response_format", "task", "wo_eos")
_LONGEST_NUMBER = 9  # digits


def run(options: argparse.Namespace) -> int:
    name, given = name_of(options.file), read_json(options.file)
    if isinstance(given, list):
        given = {"messages": given}
    if not isinstance(given, dict) or "messages" not in given:
        raise InputError(f'{name}: expected a list of messages, or an object with "messages"')
    effort = options.reasoning_effort
    is_number = effort and effort.isdecimal() and len(effort) <= _LONGEST_NUMBER
    try:
        conversation = read_conversation(
            _with_known_roles(given["messages"], find_dialect(options.dialect)),
            options.thinking_mode,
            drop_thinking=not options.keep_thinking,
            add_default_bos_token=not options.no_bos,
            reasoning_effort=int(effort) if is_number else effort,
            dialect=options.dialect,
            tools=given.get("tools"),
            as_text=True,
        )
        layout = lay_out(*conversation)
        prompt = "".join(layout.fragments)
        exact = prompt.encode()
    except PromptError as error:
        if error.place == "reasoning_effort":
            raise InputError(f"--reasoning-effort: {error.problem}") from None
        raise InputError(f"{name}: {error}") from None
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end]
        raise InputError(f"{name}: half a surrogate pair is not text: {near!a}") from None
    for note in _unread(given):
        complain(f"{name}: {note}")
    written = set(layout.turns)
    for message in conversation.messages:
        if message.role == "developer" and message not in written:
            problem = "a developer message lasts one round; --keep-thinking keeps it"
            complain(f"{name}: {message.place('')} is left out: {problem}")
    if sys.stdout.isatty():
        print(inert(prompt))
    else:
        sys.stdout.buffer.write(exact)
    return 0


def _unread(request: dict[str, Any]) -> Iterator[str]:
    """What the encoder passes over without a word, as the reference does."""
    if keys := [key for key in _REQUEST_OPTIONS if request.get(key) not in _UNSET]:
        yield f'only "messages" and "tools" are read, not {", ".join(keys)}'
    for index, message in enumerate(request["messages"]):
        content = message.get("content")
        for position, part in enumerate(content if isinstance(content, list) else ()):
            if (kind := part.get("type")) not in ("text", "tool_result"):
                yield f"messages[{index}].content[{position}] is not read: its type is {kind!r}"
        keys = [key for key, value in message.items() if value and key not in _SAY_NOTHING]
        if "function_call" in keys:
            yield f'messages[{index}].function_call is not read; use "tool_calls"'
        elif keys and all(message.get(key) is None for key in _WAYS_TO_SAY):
            yield f'messages[{index}] has no "content", and {", ".join(keys)} is not read'


def _with_known_roles(messages: Any, dialect: Dialect) -> Any:
    """Read roles in any case. The encoder would drop an early one that it does not know."""
    for index, message in enumerate(messages if isinstance(messages, list) else ()):
        match message:
            case {"role": str(role)} if role.strip().lower() in dialect.roles:
                message["role"] = role.strip().lower()
            case {"role": str(role)}:
                raise unknown_role(f"messages[{index}].role", role, dialect)
    return messages
