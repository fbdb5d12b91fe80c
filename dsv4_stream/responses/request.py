"""A Responses request: its prompt, its parser and its writer."""

from __future__ import annotations

from typing import Any

from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.responses.reading import read_request
from dsv4_stream.responses.response import ResponseWriter
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.plan import Plan


class ResponsesRequest(Plan):
    """A checked request. Make one with `parse`."""

    @staticmethod
    def parse(body: RawBody, dialect: DialectName = "v4") -> ResponsesRequest:
        """Check a Responses body, given as an object or as JSON. Raises `RequestError`."""
        found = find_dialect(dialect)
        return ResponsesRequest(read_request(body, found), found)

    def writer(self, **options: Any) -> ResponseWriter:
        """A new writer for the reply. `options` are arguments of `ResponseWriter`."""
        echo = self.request.echo
        own: dict[str, Any] = {
            "model": self.model,
            "tools": self.request.tools,
            "settings": echo,
            "as_summary": echo.get("reasoning", {}).get("summary") not in (None, "none"),
        }
        return ResponseWriter(**(own | options))
