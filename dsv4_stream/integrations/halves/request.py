"""What both halves need to know of a request and of its reply's end."""

from collections.abc import Iterable
from typing import Any, Literal

Tools = list[object] | None
# How a reply ended if no EOS closes its text, as `StreamParser.finish` takes it.
Ending = Literal["stop", "length"] | None


def declared(tools: Iterable[Any]) -> Tools:
    """An engine's tools, of Chat Completions or Responses, or None if there are none."""
    functions = [getattr(tool, "function", None) or tool for tool in tools]
    return [
        {"name": function.name, "parameters": getattr(function, "parameters", None)}
        for function in functions
        if getattr(function, "name", None)
    ] or None
