"""`dsv4-stream parse`: one completion as it arrives, or a log of them."""

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from dsv4_stream.cli.files import InputError, name_of, read_completion, read_log, read_tools
from dsv4_stream.cli.terminal import complain, print_json
from dsv4_stream.cli.view import View, describe_fault
from dsv4_stream.errors import FormatError
from dsv4_stream.events import AnyEvent, Fault, fields_of
from dsv4_stream.format.dialects import EOS, DialectName
from dsv4_stream.parsing.message import collect
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.states import State

_SECONDS_BETWEEN_PROGRESS = 0.2


def run(options: argparse.Namespace) -> int:
    if options.tools == options.file == "-":
        raise InputError("--tools: standard input is already the completion; name a file")
    tools = None if options.tools is None else read_tools(options.tools)
    if options.jsonl:
        return _parse_log(options, tools)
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


def _parse_log(options: argparse.Namespace, tools: list[Any] | None) -> int:
    if options.format not in (None, "message"):
        raise InputError("--jsonl writes one message a line; leave out --format")
    tally = _Tally()
    for place, record in read_log(options.file):
        if isinstance(record, InputError):
            tally.add_bad_line(str(record))
            continue
        mode = record.thinking_mode or options.thinking_mode
        dialect = record.dialect or options.dialect
        own_tools = tools if record.tools is None else record.tools
        try:
            parser = StreamParser(mode, dialect=dialect, tools=own_tools, strict=options.strict)
            events = parser.feed(record.text) + parser.finish(record.finish or options.finish)
        except FormatError as error:
            tally.add_bad_line(f"{place}: {error}")
            continue
        if sys.stdout.isatty():
            tally.erase_progress()
        print_json(collect(events, dialect))
        tally.add(events)
    tally.report()
    return 1 if tally.bad_lines else 0


class _Tally:
    """Counts a log's faults, and shows progress on a terminal."""

    def __init__(self) -> None:
        self.bad_lines = 0
        self._completions = 0
        self._faulty = 0
        self._faults: Counter[str] = Counter()
        self._completions_with: Counter[str] = Counter()
        self._progress = ""
        self._next_progress = 0.0

    def add(self, events: list[AnyEvent]) -> None:
        kinds = [event.kind.value for event in events if isinstance(event, Fault)]
        self._completions += 1
        self._faulty += bool(kinds)
        self._faults.update(kinds)
        self._completions_with.update(set(kinds))
        if time.monotonic() >= self._next_progress and sys.stderr.isatty():
            self._next_progress = time.monotonic() + _SECONDS_BETWEEN_PROGRESS
            self._progress = self._summary()
            print(f"\r{self._progress}", end="", file=sys.stderr, flush=True)

    def add_bad_line(self, message: str) -> None:
        self.bad_lines += 1
        self.erase_progress()
        complain(message)

    def erase_progress(self) -> None:
        if self._progress:
            print(f"\r{' ' * len(self._progress)}\r", end="", file=sys.stderr, flush=True)
            self._progress = ""

    def report(self) -> None:
        self.erase_progress()
        print(self._summary(), file=sys.stderr)
        if self._faults:
            print(f"{'kind':<20} {'faults':>8} {'completions':>12}", file=sys.stderr)
        for kind, count in self._faults.most_common():
            print(f"{kind:<20} {count:>8} {self._completions_with[kind]:>12}", file=sys.stderr)

    def _summary(self) -> str:
        counts = f"completions: {self._completions}, with faults: {self._faulty}"
        return f"{counts}, bad lines: {self.bad_lines}"
