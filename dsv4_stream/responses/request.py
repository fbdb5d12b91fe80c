"""A Responses request: its prompt, its parser, its writer and its turn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from typing_extensions import Unpack

from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.responses.reading import read_request
from dsv4_stream.responses.response import ResponseWriter
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.tools import OfferedTool
from dsv4_stream.serving.turn import Answerable


class ResponseOptions(TypedDict, total=False):
    """The arguments of `ResponseWriter`."""

    model: str
    id: str | None
    created: int | None
    whole_calls: bool
    as_summary: bool
    tools: Iterable[OfferedTool]
    settings: Mapping[str, Any] | None


class ResponsesRequest(Answerable):
    """A checked request. Make one with `parse`."""

    @staticmethod
    def parse(body: RawBody, dialect: DialectName = "v4") -> ResponsesRequest:
        """Check a request, and write its prompt.

        Args:
            body: The request's body, as an object or as JSON.
            dialect: The model's generation.

        Raises:
            RequestError: If it is invalid, or asks for what cannot be done. Answer with a 400.
        """
        found = find_dialect(dialect)
        return ResponsesRequest(read_request(body, found), found)

    def writer(self, **options: Unpack[ResponseOptions]) -> ResponseWriter:
        """Make a writer for the reply. `options` are arguments of `ResponseWriter`."""
        echo = self.request.echo
        own: ResponseOptions = {
            "model": self.model,
            "tools": self.request.tools,
            "settings": echo,
            "as_summary": echo.get("reasoning", {}).get("summary") not in (None, "none"),
        }
        return ResponseWriter(**(own | options))
