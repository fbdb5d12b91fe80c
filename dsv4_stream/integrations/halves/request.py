"""What both halves need to know of a request."""

from collections.abc import Iterable
from typing import Any

Tools = list[object] | None


def declared(tools: Iterable[Any]) -> Tools:
    """An engine's tools, of Chat Completions or Responses. With none, nothing is a call."""
    functions = [getattr(tool, "function", None) or tool for tool in tools]
    return [
        {"name": function.name, "parameters": getattr(function, "parameters", None)}
        for function in functions
        if getattr(function, "name", None)
    ]
