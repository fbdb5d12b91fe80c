"""`dsv4-stream parse --jsonl`: a log of raw completions, or of a host's Chat replies."""

import argparse
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from typing import Any, NamedTuple

from dsv4_stream.cli.files import InputError, read_log
from dsv4_stream.cli.terminal import complain, print_json
from dsv4_stream.cli.view import describe_fault
from dsv4_stream.errors import EXCERPT_LENGTH
from dsv4_stream.events import Fault, FaultKind
from dsv4_stream.format.json_text import load_json
from dsv4_stream.format.records import as_record
from dsv4_stream.parsing.message import collect
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.repair.objects import changed, delta_of, fields_of
from dsv4_stream.repair.texts import Offer, tools_named_in
from dsv4_stream.repair.tries import Try

_SECONDS_BETWEEN_PROGRESS = 0.2
_NOT_OF_A_PARSER = (FaultKind.LEAKED_CALL, FaultKind.REASONING_LOOP)


class _Outcome(NamedTuple):
    message: object
    kinds: list[FaultKind]
    model: str = ""


def parse_log(options: argparse.Namespace, tools: list[Any] | None) -> int:
    if options.format not in (None, "message"):
        raise InputError("--jsonl writes one message a line; leave out --format")
    tally = _Tally()
    for _place, outcome in read_log(options.file, partial(_parse_line, options, tools)):
        if isinstance(outcome, InputError):
            tally.add_bad_line(str(outcome))
            continue
        if sys.stdout.isatty():
            tally.erase_progress()
        print_json(outcome.message)
        tally.add(outcome)
    tally.report()
    return 1 if tally.bad_lines else 0


def _parse_line(options: argparse.Namespace, tools: list[Any] | None, line: str) -> _Outcome:
    match value := load_json(line):
        case {"choices": [{"message": dict()}, *_]}:
            return _repair([value], False, tools, options.strict)
        case [dict(), *_] if any(map(delta_of, value)):
            return _repair(value, True, tools, options.strict)
        case [*_]:
            raise ValueError("a list must be the chunks of a stream; give each reply its own line")
        case {"choices": [{"delta": _}, *_]}:
            raise ValueError("this is one chunk; put a stream's chunks on one line, as a list")
    record = as_record(value)
    mode, dialect = record.thinking_mode or options.thinking_mode, record.dialect or options.dialect
    tools = tools if record.tools is None else record.tools
    parser = StreamParser(mode, dialect=dialect, tools=tools, strict=options.strict)
    events = parser.feed(record.text) + parser.finish(record.finish or options.finish)
    kinds = [event.kind for event in events if isinstance(event, Fault)]
    if isinstance(noted := fields_of(value).get("faults"), list):  # by `--record-faults`
        kinds += [kind for kind in _NOT_OF_A_PARSER if kind in noted]
    return _Outcome(collect(events, dialect), kinds)


def _repair(parts: list[Any], is_stream: bool, tools: Any, is_strict: bool) -> _Outcome:
    def read(offered: list[object]) -> Try:
        answer = Try(Offer(offered), is_stream, end_loops=True)
        for part in parts:
            answer.read(part)
        answer.repairer.rest()
        return answer

    if (unchanged := read([]).choice()) is None:
        raise ValueError("the reply must have one choice; give each a line of its own")
    if not isinstance(tools := parts[0].get("tools") or tools or [], list):
        raise ValueError("tools must be a list")
    answer = read(tools or tools_named_in(unchanged.record().text))
    choice = answer.repairer.choices[0]
    if (faults := answer.faults(choice)) and is_strict:
        raise ValueError(describe_fault(faults[0]))
    message = {
        "role": "assistant",
        "content": "".join(choice.content.shown),
        "reasoning_content": "".join(choice.reasoning.main.shown),
        "tool_calls": [changed(call, {"id": None}) for call in choice.calls],  # some are random
    }
    model = str(next(filter(None, (fields_of(part).get("model") for part in parts)), ""))
    return _Outcome(message, [fault.kind for fault in faults], model)


class _Counts:
    def __init__(self) -> None:
        self._completions = self._faulty = 0
        self._faults: Counter[FaultKind] = Counter()
        self._completions_with: Counter[FaultKind] = Counter()

    def add(self, kinds: list[FaultKind]) -> None:
        self._completions += 1
        self._faulty += bool(kinds)
        self._faults.update(kinds)
        self._completions_with.update(set(kinds))

    def __str__(self) -> str:
        return f"completions: {self._completions}, with faults: {self._faulty}"

    def report(self, heading: str) -> None:
        print(heading, file=sys.stderr)
        if self._faults:
            print(f"{'kind':<20} {'faults':>8} {'completions':>12}", file=sys.stderr)
        for kind, count in self._faults.most_common():
            print(f"{kind!s:<20} {count:>8} {self._completions_with[kind]:>12}", file=sys.stderr)


class _Tally:
    """Counts a log's faults, and shows progress on a terminal."""

    def __init__(self) -> None:
        self.bad_lines = 0
        self._all = _Counts()
        self._by_model: defaultdict[str, _Counts] = defaultdict(_Counts)
        self._progress = ""
        self._next_progress = 0.0

    def add(self, outcome: _Outcome) -> None:
        self._all.add(outcome.kinds)
        if outcome.model:
            self._by_model[outcome.model].add(outcome.kinds)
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
        self._all.report(self._summary())
        for model, counts in sorted(self._by_model.items()):
            counts.report(f"\nmodel {model[:EXCERPT_LENGTH]!r}: {counts}")  # quoted, and so inert

    def _summary(self) -> str:
        return f"{self._all}, bad lines: {self.bad_lines}"
