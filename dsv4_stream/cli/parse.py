"""`dsv4-stream parse`: one completion as it arrives, or a log of them."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from dsv4_stream.cli.files import InputError, name_of, read_completion, read_tools
from dsv4_stream.cli.logs import parse_log
from dsv4_stream.cli.terminal import complain, print_json
from dsv4_stream.cli.view import View, describe_fault
from dsv4_stream.errors import FormatError
from dsv4_stream.events import AnyEvent, Fault, fields_of
from dsv4_stream.format.dialects import EOS, DialectName
from dsv4_stream.parsing.message import collect
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State


def run(options: argparse.Namespace) -> int:
    if options.tools == options.file == "-":
        raise InputError("--tools: standard input is already the completion; name a file")
    tools = None if options.tools is None else read_tools(options.tools)
    if options.jsonl:
        return parse_log(options, tools)
    output = options.format or ("view" if sys.stdout.isatty() else "message")
    batches = _read_events(options, tools)
    try:
        if output == "message":
            _print_message([event for batch in batches for event in batch], options.dialect)
        else:
            show = _live_output(output, options.dialect)
            for batch in batches:
                show(batch)
    except FormatError as error:
        raise InputError(f"{name_of(options.file)}: {error}") from None
    return 0


def _read_events(options: argparse.Namespace, tools: list[Any] | None) -> Iterator[list[AnyEvent]]:
    mode, dialect = options.thinking_mode, options.dialect
    parser = StreamParser(mode, dialect=dialect, tools=tools, strict=options.strict)
    line_breaks, goes_on = 0, False
    for piece in _cut_after_eos(read_completion(options.file, is_cut=options.finish == "length")):
        goes_on |= parser.state is State.EOS and piece.strip() not in ("", EOS)
        if text := piece.rstrip("\n"):
            yield parser.feed("\n" * line_breaks + text)
            line_breaks = 0
        line_breaks += len(piece) - len(text)
    # Line breaks that follow a turn's last tag are the editor's, not the model's.
    if parser.state not in (State.EOS, State.AFTER_CALLS):
        yield parser.feed("\n" * line_breaks)
    yield parser.finish(options.finish)
    if goes_on:
        complain(f"{name_of(options.file)}: what follows EOS is not read; for a log, use --jsonl")


def _cut_after_eos(pieces: Iterator[str]) -> Iterator[str]:
    """The parser ignores what follows the turn, so that must come as a piece of its own."""
    before = ""
    for piece in pieces:
        text, start = before + piece, len(before)
        for found in re.finditer(re.escape(EOS), text):
            yield text[start : found.end()]
            start = found.end()
        yield text[start:]
        before = text[1 - len(EOS) :]


def _print_message(events: list[AnyEvent], dialect: DialectName) -> None:
    print_json(collect(events, dialect))
    for event in events:
        if isinstance(event, Fault):
            complain(f"fault: {describe_fault(event)}")


def _live_output(output: str, dialect: str) -> Callable[[list[AnyEvent]], None]:
    if output == "view":
        return View().show
    if output == "events":
        return _print_events
    from dsv4_stream.chat import ChunkWriter  # here, as the package takes a while to import

    writer = ChunkWriter(f"deepseek-{dialect}")
    return lambda events: print(writer.sse(events).decode(), end="", flush=True)


def _print_events(events: list[AnyEvent]) -> None:
    for event in events:
        print_json({"type": type(event).__name__, **fields_of(event)})
