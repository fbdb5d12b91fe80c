"""Finding out how a backend's prompts must be written, where the operator has not said."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from dsv4_stream.format.dialects import IMAGE, REMINDER, SYSTEM, dialects_with, find_dialect
from dsv4_stream.prompt.encode import encode_segments
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.gateway.backends import weights
from dsv4_stream.servers.gateway.backends.catalog import ModelList
from dsv4_stream.servers.gateway.backends.engines import UNKNOWN, Engine
from dsv4_stream.servers.gateway.backends.interface import BackendSetup
from dsv4_stream.servers.log import log, warn_once

# A path under the server's root, and a body to post, to its answer: `{}` if it has no such route.
Ask = Callable[[str, dict[str, Any] | None], Awaitable[dict[str, Any]]]
HasRoute = Callable[[str], Awaitable[bool]]


@dataclass(frozen=True)
class OperatorSettings:
    """The operator's word, which goes before the backend's own."""

    model: str | None
    engine: Engine | None
    dialect: str | None
    tokenizer: PromptTokenizer | None
    cache_bytes: int


def load_tokenizer(path: str | Path, cache_bytes: int) -> PromptTokenizer:
    return _load_once(path, os.path.getmtime(path), cache_bytes)


@lru_cache(maxsize=1)
def _load_once(path: str | Path, _changed_at: float, cache_bytes: int) -> PromptTokenizer:
    tokenizer = PromptTokenizer(path, cache_bytes=cache_bytes)
    _ = tokenizer.vocabulary.eos_id, tokenizer.vocabulary.think_end_id  # now, not in a request
    return tokenizer


def check_tokenizer(tokenizer: PromptTokenizer, dialect: str) -> None:
    """Raises `ValueError` if it lacks one of the dialect's tokens."""
    question, name = [{"role": "user", "content": "?"}], find_dialect(dialect).name
    tokenizer.encode(encode_segments(question, "thinking", dialect=name, tools=[{"name": "f"}]))


async def discover(
    catalog: ModelList, given: OperatorSettings, ask: Ask
) -> BackendSetup | ApiError:
    """The error is for every request, until the backend lists other models."""
    if catalog.wrapper and given.engine is None:
        problem = f"{catalog.wrapper} wraps prompts in a chat template, so it cannot be a backend"
        return ApiError(502, "backend_changed_prompt", problem)
    engine = given.engine or catalog.engine
    models = [each for each in catalog.models if given.model in (None, each["id"])]
    models = [each for each in models if not each.get("parent")] or models  # not their adapters
    paths: list[Path] = []
    if len(models) > 1:
        told = {weights.narrow(map(weights.clue_in_name, _names(each)))[:1] for each in models}
        clues = [*told - {()}] if len(told - {()}) == 1 else []
    else:
        clues, paths = await _examine(models[0] if models else {"id": given.model}, engine, ask)
    if given.tokenizer is not None:
        clues.append(dialects_with(given.tokenizer.controls))
    possible = weights.narrow(clues)
    if given.dialect is None and not possible:
        problem = "cannot tell the dialect of the backend's model; start the gateway with --dialect"
        return ApiError(503, "unknown_dialect", problem)
    dialect = given.dialect or possible[0]
    if possible and dialect not in possible:
        warn_once(f"the model seems to need --dialect {possible[0]}, but it is set to {dialect}")
    try:
        tokenizer = await asyncio.to_thread(_find_tokenizer, given, paths, dialect)
    except ValueError as error:
        return ApiError(503, "unknown_dialect", f"--tokenizer does not fit {dialect}: {error}")
    log.info(
        "writing %s prompts for %s, as %s", dialect, engine.name, "ids" if tokenizer else "text"
    )
    return BackendSetup(
        find_dialect(dialect), tokenizer, engine.name, engine.grammars, engine.refused_options
    )


async def find_image_obstacle(
    engine: Engine, tokenizer: PromptTokenizer | None, ask: Ask, has_route: HasRoute
) -> str:
    """Why a model that can see cannot be sent images and what would help, or `""`."""
    route = engine.image_route
    if route is None:
        return f"{engine.name} cannot be sent images; use vLLM or SGLang"
    if tokenizer is None or IMAGE not in tokenizer.controls:
        return "images need the model's tokenizer; start the gateway with --tokenizer"
    info = await ask("model_info", None) if engine.name == "sglang" else {}
    sees = info.get("has_image_understanding", True) and await has_route(route.path)
    return "" if sees else route.refusal


async def _examine(
    model: dict[str, Any], engine: Engine, ask: Ask
) -> tuple[list[weights.Clue], list[Path]]:
    """One model's clues, the surest first, and the folders here that may hold its tokenizer."""
    info = await ask("model_info", None) if engine.name == "sglang" else {}
    single_tokens = []
    for token in () if engine is UNKNOWN else (SYSTEM, REMINDER):
        # llama-server reads `content`, and the others `prompt`.
        body = {
            "model": model["id"],
            "prompt": token,
            "content": token,
            "add_special_tokens": False,
        }
        match await ask("tokenize", body):
            case {"tokens": [_]}:
                single_tokens.append(token)
    names = [info.get("tokenizer_path"), info.get("model_path"), *_names(model)]
    folders = [Path(name) for name in map(str, names) if os.path.isabs(name)]
    clues = [dialects_with(single_tokens), weights.clue_in_name(info.get("model_type"))]
    for folder in folders:
        clues += await asyncio.to_thread(weights.clues_in_folder, folder)
    # LMDeploy cannot read ids. Nor can mlx-lm, whose models have a folder as their id.
    takes_ids = engine is not UNKNOWN or (model.get("root") and model.get("owned_by") != "lmdeploy")
    return [*clues, *map(weights.clue_in_name, names[1:])], folders if takes_ids else []


def _names(model: dict[str, Any]) -> list[object]:
    return [model.get("root"), model["id"]]


def _find_tokenizer(
    given: OperatorSettings, folders: list[Path], dialect: str
) -> PromptTokenizer | None:
    if given.tokenizer is not None:
        check_tokenizer(given.tokenizer, dialect)
        return given.tokenizer
    for path in filter(os.path.isfile, [folder / "tokenizer.json" for folder in folders]):
        try:
            tokenizer = load_tokenizer(path, given.cache_bytes)
            check_tokenizer(tokenizer, dialect)
            return tokenizer
        except (OSError, ValueError) as error:
            log.warning("not using %a: %a", str(path), str(error))
    return None
