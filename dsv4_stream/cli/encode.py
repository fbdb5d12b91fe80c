"""`dsv4-stream encode`: a conversation, or a saved request, to its prompt."""

import argparse
import sys
from importlib import import_module
from typing import Any

from dsv4_stream.cli.files import InputError, name_of, read_json
from dsv4_stream.cli.terminal import complain, inert
from dsv4_stream.errors import PromptError
from dsv4_stream.prompt.encode import read_conversation
from dsv4_stream.prompt.render import lay_out

_PROTOCOLS = ("chat", "messages", "responses")
_UNSET: tuple[object, ...] = (None, "auto", "", [], {})
_LONGEST_NUMBER = 9  # digits


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--reasoning-effort", metavar="EFFORT", help="such as high or max; 1 to 100 in v4.1")
    add("--keep-thinking", action="store_true", help="keep the reasoning of earlier rounds")
    add("--no-bos", action="store_true", help="leave out the first token")
    add("--request", choices=_PROTOCOLS, help="FILE is a request of this API, with its own options")


def run(options: argparse.Namespace) -> int:
    name, given = name_of(options.file), read_json(options.file)
    try:
        prompt = (_serve if options.request else _encode)(given, options)
        exact = prompt.encode()
    except PromptError as error:
        if error.place == "reasoning_effort" and not options.request:
            raise InputError(f"--reasoning-effort: {error.problem}") from None
        raise InputError(f"{name}: {error}") from None
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end]
        raise InputError(f"{name}: half a surrogate pair is not text: {near!a}") from None
    if sys.stdout.isatty():
        print(inert(prompt))
    else:
        sys.stdout.buffer.write(exact)
    return 0


def _serve(body: Any, options: argparse.Namespace) -> str:
    flags = [options.reasoning_effort, options.keep_thinking, options.no_bos]
    if any(flags) or options.thinking_mode == "chat":
        raise InputError("with --request, the request sets every option but --dialect")
    # Imported late, here and below, so that the other commands start without pydantic.
    request = getattr(
        import_module(f"dsv4_stream.{options.request}"), f"{options.request.title()}Request"
    )
    return str(request.parse(body, options.dialect).prompt)


def _encode(given: Any, options: argparse.Namespace) -> str:
    from dsv4_stream.chat.body import PromptOptions

    name = name_of(options.file)
    given = _in_any_case(given) if isinstance(given, dict) else {"messages": given}
    of_a_request = [*PromptOptions.model_fields, "system", "output_config", "instructions", "input"]
    if keys := ", ".join(key for key in of_a_request if given.get(key) not in _UNSET):
        raise InputError(f"{name} is a request, with {keys}; add --request {'|'.join(_PROTOCOLS)}")
    if not isinstance(given.get("messages"), list):
        raise InputError(f'{name}: expected a list of messages, or an object with "messages"')
    effort = options.reasoning_effort
    is_number = effort and effort.isdecimal() and len(effort) <= _LONGEST_NUMBER
    conversation = read_conversation(
        [_in_any_case(each) if isinstance(each, dict) else each for each in given["messages"]],
        options.thinking_mode,
        drop_thinking=not options.keep_thinking,
        add_default_bos_token=not options.no_bos,
        reasoning_effort=int(effort) if is_number else effort,
        dialect=options.dialect,
        tools=given.get("tools"),
        as_text=True,
    )
    layout = lay_out(*conversation)
    written = set(layout.turns)
    for message in conversation.messages:
        if message.role == "developer" and message not in written:
            problem = "a developer message lasts one round; --keep-thinking keeps it"
            complain(f"{name}: {message.place('')} is left out: {problem}")
    return "".join(layout.fragments)


def _in_any_case(fields: dict[str, Any]) -> dict[str, Any]:
    """People type keys and roles with capitals, and the encoder passes over an unknown key."""
    fields = {key.strip().lower(): value for key, value in fields.items()} | fields
    if isinstance(fields.get("role"), str):
        fields["role"] = fields["role"].strip().lower()
    return {key: value for key, value in fields.items() if key == key.strip().lower()}
