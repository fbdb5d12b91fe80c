"""A Messages request: its prompt, its parser and its writer."""

from __future__ import annotations

from typing import Any

from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.messages.reading import read_request
from dsv4_stream.messages.response import MessageWriter
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.plan import Plan


class MessagesRequest(Plan):
    """A checked request. Make one with `parse`."""

    @staticmethod
    def parse(body: RawBody, dialect: DialectName = "v4") -> MessagesRequest:
        """Check a request body, given as an object or as JSON. Raises `RequestError`."""
        found = find_dialect(dialect)
        return MessagesRequest(read_request(body, found), found)

    def writer(self, **options: Any) -> MessageWriter:
        """A new writer for the reply. `options` are arguments of `MessageWriter`."""
        return MessageWriter(**{"model": self.model, "thinking": self.is_reasoning, **options})
