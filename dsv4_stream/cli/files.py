"""Reading the files and pipes that commands are given."""

import codecs
import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from dsv4_stream.format.json_text import load_json, mend_surrogates
from dsv4_stream.format.records import read_record

_READ_SIZE = 1 << 16
_NOT_UNICODE = "is not UTF-8 text; save it as UTF-8"


class InputError(Exception):
    """Bad input. The message names the place."""


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def _open(path: str) -> Iterator[io.BufferedReader]:
    if path == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed; name a file")
        yield cast(io.BufferedReader, sys.stdin.buffer)
    else:
        with open(path, "rb") as file:
            yield file


def _read_text(path: str, errors: str = "strict", is_cut: bool = False) -> Iterator[str]:
    """The text of any input, as it arrives. If it `is_cut`, it may end in half a character."""
    with _open(path) as file:
        decoder = codecs.getincrementaldecoder(json.detect_encoding(file.peek(4)))(errors)
        size = 0
        try:
            while data := file.read1(_READ_SIZE):
                size += len(data)
                yield decoder.decode(data)
            yield decoder.decode(b"", final=not is_cut)
        except UnicodeDecodeError as error:
            offset = size - len(error.object) + error.start
            raise InputError(f"{name_of(path)}, byte {offset}: {_NOT_UNICODE}") from None


def read_json(path: str) -> Any:
    try:
        return load_json("".join(_read_text(path)))
    except ValueError as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{name_of(path)}{line}: {_describe(error)}") from None


def read_tools(path: str) -> list[Any]:
    match read_json(path):
        case list(tools) | {"tools": list(tools)} if all(map(_is_tool, tools)):
            return tools
    raise InputError(f'{name_of(path)}: expected a list of tools, or an object with "tools"')


def _is_tool(value: object) -> bool:
    return isinstance(value, dict) and "role" not in value


def read_completion(path: str, is_cut: bool) -> Iterator[str]:
    """A model's text as it arrives.

    A model ends its lines with LF. So if the first line ends in CRLF, an editor or a
    shell has converted them all, and that is undone. Otherwise every CR is data.
    """
    was_converted: bool | None = None
    held = ""
    for arrived in _read_text(path, is_cut=is_cut):
        text = held + arrived
        if was_converted is None and "\n" in text:
            was_converted = text[: text.index("\n")].endswith("\r")
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(held)
        yield text.replace("\r\n", "\n") if was_converted else text
    yield held


def read_log(path: str, read: Callable[[str], object] = read_record) -> Iterator[tuple[str, Any]]:
    """For each line that is not blank: its place, and what `read` gives or an `InputError`."""
    # Bytes that are no text become surrogates, and so spoil only their own line.
    for number, line in enumerate(_lines(_read_text(path, "surrogateescape")), start=1):
        # Logs that were joined end to end have a byte-order mark each.
        if document := line.removeprefix("\ufeff").rstrip():
            place = f"{name_of(path)}, line {number}"
            yield place, _read_line(read, document, place)


def _lines(texts: Iterator[str]) -> Iterator[str]:
    line_breaks = io.IncrementalNewlineDecoder(None, translate=True)
    begun: list[str] = []
    for text in texts:
        *ends, rest = line_breaks.decode(text).split("\n")
        for end in ends:
            yield "".join([*begun, end])
            begun.clear()
        begun.append(rest)
    yield "".join(begun)


def _read_line(read: Callable[[str], object], document: str, place: str) -> object:
    if mend_surrogates(document) != document:
        return InputError(f"{place}: {_NOT_UNICODE}")
    try:
        return read(document)
    except json.JSONDecodeError as error:
        return InputError(f"{place}: {_describe(error)}; a log has one JSON value a line")
    except ValueError as error:
        return InputError(f"{place}: {error}")


def _describe(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    problem = error.msg if error.doc.strip() else "it is empty"
    if found := error.doc[error.pos : error.pos + 20].partition("\n")[0]:
        problem += f" (found {found!r})"
    return f"not valid JSON at column {error.colno}: {problem}"
