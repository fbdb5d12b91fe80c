"""Messages and tools may be given as an SDK's objects."""

from typing import Any


def dump_model(value: Any) -> Any:
    """An SDK's object as the dict that the SDK would send; anything else as it is."""
    if not hasattr(value, "model_dump"):
        return value
    return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
