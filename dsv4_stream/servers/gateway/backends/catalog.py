"""What a backend's model list tells: its models, their context and the engine."""

from typing import Any

from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.gateway.backends.engines import ENGINES, UNKNOWN

# Whatever the prompt, these put a chat template round it. Ollama's models belong to "library".
_OWNERS_THAT_WRAP = {"ds4.c": "ds4", "library": "Ollama"}


class ModelList:
    def __init__(self, models: list[dict[str, Any]]) -> None:
        self.models = [{**model, "id": str(model["id"])} for model in models]
        self.contexts = {model["id"]: _context(model) for model in self.models}
        self.identity = [(each["id"], each.get("root")) for each in self.models]
        owners = [model.get("owned_by") for model in models]
        self.engine = next((each for each in ENGINES.values() if each.owner in owners), UNKNOWN)
        self.wrapper = next((n for owner, n in _OWNERS_THAT_WRAP.items() if owner in owners), None)

    def model_for(self, name: str) -> str:
        """Among several models, an unknown name stays as it is, for the backend to refuse."""
        if self.models and (len(self.models) == 1 or not name):
            return str(self.models[0]["id"])
        if not name:
            raise ApiError(502, "backend_error", "the backend lists no model")
        return name


def _context(model: dict[str, Any]) -> int | None:
    length = model.get("max_model_len") or (model.get("meta") or {}).get("n_ctx")
    return length if isinstance(length, int) and length > 0 else None
