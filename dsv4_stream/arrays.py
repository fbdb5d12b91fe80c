"""Token ids, in whatever container an engine holds them."""

from typing import Any


def as_list(ids: Any) -> list[Any]:
    """An array's own numbers are slow to read one by one, and JSON cannot write them."""
    to_list = None if isinstance(ids, tuple) else getattr(ids, "tolist", None)
    return list(ids) if to_list is None else to_list()
