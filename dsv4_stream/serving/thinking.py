"""Whether a request thinks, and how hard."""

from collections.abc import Mapping
from typing import Final

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect

_EFFORTS: Final = {
    **dict.fromkeys(["none", "minimal", "low"], "low"),
    **dict.fromkeys(["medium", "high", "xhigh"], "high"),
    **dict.fromkeys(["max", "ultra"], "max"),
}


def is_thinking(options: Mapping[str, object], switch: bool | None = None) -> bool:
    """Decide by the effort `none`, then the protocol's own `switch`, then a template's.

    `options` are a chat template's, and are read as vLLM reads them: it thinks if either
    of `thinking` and `enable_thinking` says so, or if neither is there.
    """
    if options.get("reasoning_effort") == "none":
        return False
    if switch is not None:
        return switch
    switches = [options[key] for key in ("thinking", "enable_thinking") if key in options]
    return not switches or any(switches)


def effort_in(dialect: Dialect, effort: object, place: str) -> str | int | None:
    """The dialect's level for an effort. None, which writes nothing, if it has no such level."""
    effort = "high" if effort is None else effort
    if isinstance(effort, str) and effort in _EFFORTS:
        return _EFFORTS[effort] if _EFFORTS[effort] in dialect.efforts else None
    if type(effort) is int and min(effort, 100) in dialect.efforts:
        return min(effort, 100)
    numbers = ", or 1 to 100" if 1 in dialect.efforts else ""
    raise RequestError(place, f"must be one of {', '.join(_EFFORTS)}{numbers}")
