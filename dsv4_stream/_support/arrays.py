"""Token ids, in whatever container an engine holds them."""

from typing import Any


def as_list(ids: Any) -> list[Any]:
    """An array's own numbers are slow to read one by one, and JSON cannot write them."""
    if isinstance(ids, tuple):
        return list(ids)
    try:
        listed: list[Any] = ids.tolist()
    except AttributeError:
        return list(ids)
    return listed
