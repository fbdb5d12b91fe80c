"""Reading the files and pipes that commands are given."""

import codecs
import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from dsv4_stream.records import Record, read_record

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


def read_json(path: str) -> Any:
    with _open(path) as file:
        try:
            return json.loads(file.read())
        except (ValueError, RecursionError) as error:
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
    """The text as it arrives. If it `is_cut`, it may end in half a character.

    A model ends its lines with LF. So if the first line ends in CRLF, an editor or a
    shell has converted them all, and that is undone. Otherwise every CR is data.
    """
    was_converted: bool | None = None
    held = ""
    for piece in _decode(path, is_cut):
        text = held + piece
        if was_converted is None and "\n" in text:
            was_converted = text[: text.index("\n")].endswith("\r")
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix(held)
        yield text.replace("\r\n", "\n") if was_converted else text
    yield held


def _decode(path: str, is_cut: bool) -> Iterator[str]:
    with _open(path) as file:
        decoder = codecs.getincrementaldecoder(json.detect_encoding(file.peek(4)))()
        size = 0
        try:
            while data := file.read1(_READ_SIZE):
                size += len(data)
                yield decoder.decode(data)
            yield decoder.decode(b"", final=not is_cut)
        except UnicodeDecodeError as error:
            offset = size - len(error.object) + error.start
            raise InputError(f"{name_of(path)}, byte {offset}: {_NOT_UNICODE}") from None


def read_log(path: str) -> Iterator[tuple[str, Record | InputError]]:
    """For each line that is not blank: its place, and its record or what is wrong with it."""
    with _open(path) as file:
        lines = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "surrogateescape")
        for number, line in enumerate(_until_undecodable(lines, path), start=1):
            if line.isspace():
                continue
            place = f"{name_of(path)}, line {number}"
            try:
                # Encoding it again finds the bytes that were no text, in this line alone.
                record: Record | InputError = read_record(
                    line.encode().decode("utf-8-sig").rstrip()
                )
            except (ValueError, RecursionError) as error:
                is_syntax = isinstance(error, json.JSONDecodeError)
                hint = "; a log has one JSON value a line" if is_syntax else ""
                record = InputError(f"{place}: {_describe(error)}{hint}")
            yield place, record


def _until_undecodable(lines: Iterator[str], path: str) -> Iterator[str]:
    try:
        yield from lines
    except UnicodeDecodeError:
        raise InputError(f"{name_of(path)}: {_NOT_UNICODE}") from None


def _describe(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        problem = error.msg if error.doc.strip() else "it is empty"
        return f"not valid JSON at column {error.colno}: {problem}"
    if isinstance(error, UnicodeError):
        return _NOT_UNICODE
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)
