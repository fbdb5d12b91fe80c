"""What a backend's model list tells: its models, their context and the engine."""

import re
from typing import Any

from dsv4_stream.gateway.backends.engines import ENGINES, UNKNOWN
from dsv4_stream.gateway.errors import ApiError

_GENERATION = re.compile(r"(?<![a-z0-9])v(4[._-]?1|3[._-]?2|4)(?![0-9]|\.[0-9]|b)")
_CHECKPOINT_DATE = re.compile(r"(?<![0-9])(?:0[1-9]|1[0-2])[0-3][0-9](?![0-9])")


class Catalog:
    def __init__(self, models: list[dict[str, Any]]) -> None:
        self.models = [{**model, "id": str(model["id"])} for model in models]
        self.contexts = {model["id"]: _context(model) for model in self.models}
        owners = [model.get("owned_by") for model in models]
        self.engine = next((each for each in ENGINES.values() if each.owner in owners), UNKNOWN)

    def model_for(self, name: str) -> str:
        """Among several models, an unknown name stays as it is, for the backend to refuse."""
        if self.models and (len(self.models) == 1 or not name):
            return str(self.models[0]["id"])
        if not name:
            raise ApiError(502, "backend_error", "the backend lists no model")
        return name

    def names(self, only: str | None) -> list[str]:
        """What the models, or `only` one, are called, and the paths of their weights."""
        models = [model for model in self.models if only in (None, model["id"])]
        return [str(model[key]) for model in models for key in ("id", "root") if model.get(key)]


def _context(model: dict[str, Any]) -> int | None:
    length = model.get("max_model_len") or (model.get("meta") or {}).get("n_ctx")
    return length if isinstance(length, int) and length > 0 else None


def dialects_suggested_by(name: str) -> tuple[str, ...]:
    """Those that a model of this name may have, the likeliest first. Empty if it tells nothing."""
    generation = _GENERATION.search(name.lower())
    if generation is None:
        return ()
    if generation[1] != "4":
        return (f"v{generation[1][0]}.{generation[1][-1]}",)
    date = _CHECKPOINT_DATE.search(name, generation.end())
    if date is None:
        return ("v4", "v4-0731")
    return ("v4-0731",) if date[0] >= "0731" else ("v4",)
