"""Reading and changing dicts and an SDK's pydantic objects alike."""

from typing import Any, TypeVar

_T = TypeVar("_T")


def fields_of(holder: object) -> dict[str, Any]:
    """All fields, those that the SDK does not know too. Its `getattr` is slow for a missing one."""
    if isinstance(holder, dict):
        return holder
    if holder is None:
        return {}
    known: dict[str, Any] = getattr(holder, "__dict__", {})
    unknown = getattr(holder, "__pydantic_extra__", None)
    return {**known, **unknown} if unknown else known


def delta_of(chunk: object) -> dict[str, Any]:
    """That of a chunk's first choice, if it has one."""
    choices = fields_of(chunk).get("choices")
    first = choices[0] if choices and isinstance(choices, list) else None
    return fields_of(fields_of(first).get("delta"))


def is_object(value: object) -> bool:
    return isinstance(value, dict) or hasattr(value, "model_copy")


def changed(holder: _T, changes: dict[str, Any]) -> _T:
    """A copy with `changes`, or `holder` itself if there are none. Calls are given as dicts."""
    given: Any = holder
    if not changes:
        return holder
    if isinstance(given, dict):
        kept = {**given, **changes}.items()
        given = {name: value for name, value in kept if value is not None or name not in changes}
    elif changes.get("tool_calls"):  # only the SDK knows its class for a call
        try:
            calls = type(given)(role="assistant", tool_calls=changes["tool_calls"]).tool_calls
        except ValueError:  # the SDK itself takes a host's odd call unchecked
            calls = type(given).model_construct(tool_calls=changes["tool_calls"]).tool_calls
        given = given.model_copy(update={**changes, "tool_calls": calls})
    else:
        given = given.model_copy(update=changes)
    return given  # type: ignore[no-any-return]
