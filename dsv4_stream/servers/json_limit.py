"""Refusing a body that is too costly to read as JSON."""

import re

from dsv4_stream.servers.errors import ApiError

# Each value costs a Python object, so tiny ones would turn megabytes into gigabytes.
_MOST_VALUES = 1_000_000
_BYTES_AT_ONCE = 1 << 20  # between two parts, the event loop can have the GIL
_STRING = re.compile(rb'"[^"]*"')


def check_json_size(body: bytes) -> None:
    """The values are counted by brackets and commas, without building them."""
    if _count_separators(body) > _MOST_VALUES:
        unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
        if _count_separators(_STRING.sub(b"", unescaped, count=2 * _MOST_VALUES)) > _MOST_VALUES:
            problem = f"the body has over {_MOST_VALUES:,} JSON values"
            raise ApiError(413, "request_too_large", problem)


def _count_separators(body: bytes) -> int:
    starts = range(0, len(body), _BYTES_AT_ONCE)
    return sum(body.count(mark, at, at + _BYTES_AT_ONCE) for at in starts for mark in b",[{")
