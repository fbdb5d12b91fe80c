"""A Responses request: its prompt, its parser, its writer and its turn."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from typing_extensions import Unpack

from dsv4_stream.responses.reading import read_request
from dsv4_stream.responses.response import ResponseWriter
from dsv4_stream.serving.requests.sampling import sampling_with_defaults
from dsv4_stream.serving.requests.tools import OfferedTool
from dsv4_stream.serving.turns.turn import Answerable

_ECHOED_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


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

    _read = staticmethod(read_request)

    def writer(self, **options: Unpack[ResponseOptions]) -> ResponseWriter:
        """Make a writer for the reply. `options` are arguments of `ResponseWriter`."""
        echo, sampling = self.request.echo, sampling_with_defaults(self)
        own: ResponseOptions = {
            "model": self.model,
            "tools": self.request.tools,
            "settings": {**echo, **{key: sampling.get(key, 0) for key in _ECHOED_SAMPLING}},
            "as_summary": echo.get("reasoning", {}).get("summary") not in (None, "none"),
        }
        return ResponseWriter(**(own | options))
