"""`dsv4-stream serve`: check the options, and start the gateway."""

from __future__ import annotations

import argparse
import os
from functools import partial
from typing import TYPE_CHECKING

from dsv4_stream.cli import listening
from dsv4_stream.cli.files import InputError, read_log
from dsv4_stream.format.dialects import find_dialect
from dsv4_stream.format.records import Record
from dsv4_stream.format.vocabulary import Vocabulary
from dsv4_stream.prompt.encode import encode_segments
from dsv4_stream.prompt.ids import PromptTokenizer

# The gateway is imported late, since the other commands run without the `server` extra.
if TYPE_CHECKING:
    from dsv4_stream.gateway.app import Gateway
    from dsv4_stream.gateway.backends.interface import Backend
    from dsv4_stream.gateway.service import Service
    from dsv4_stream.gateway.site import Site
    from dsv4_stream.serving.meter import Tokenizer

BACKEND_KEY = "DSV4_STREAM_BACKEND_KEY"


def run(options: argparse.Namespace) -> int:
    listening.check_numbers(options, 1, "max_tokens")
    listening.check_numbers(options, 0, "prompt_cache", "retries", "thinking_budget")
    if options.profile and options.reasoning_key != "reasoning_content":
        raise InputError(f"--reasoning-key: {options.profile} has only reasoning_content")
    # With one pool for all, the tokenizer would make a short prompt wait for a long one.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    return listening.run(options, partial(_gateway, options), listening.read_key(listening.API_KEY))


def _gateway(options: argparse.Namespace, site: Site) -> Gateway:
    from dsv4_stream.gateway.app import Gateway

    return Gateway(site, _service(options))


def _service(options: argparse.Namespace) -> Service:
    from dsv4_stream.gateway.service import Service

    return Service(
        backend=_backend(options),
        dialect=find_dialect(options.dialect),
        max_tokens=options.max_tokens,
        thinking_budget=options.thinking_budget,
        retries=options.retries,
        tokenizer=None if options.tokenizer is None else _tokenizer(options),
        is_reasoner=options.profile is not None,
        reasoning_key=options.reasoning_key,
        live_arguments=options.live_arguments,
    )


def _backend(options: argparse.Namespace) -> Backend:
    from dsv4_stream.gateway.backends.engines import ENGINES
    from dsv4_stream.gateway.backends.http import HttpBackend
    from dsv4_stream.gateway.backends.replay import ReplayBackend

    if options.replay is not None:
        return ReplayBackend(_records(options.replay), options.model)
    url = listening.base_url("--backend", options.backend, f"put the key in {BACKEND_KEY}")
    engine = ENGINES.get(options.engine)
    return HttpBackend(
        url,
        listening.read_key(BACKEND_KEY),
        options.timeout,
        options.dialect,
        options.model,
        engine,
    )


def _records(path: str) -> list[Record]:
    records = []
    for _place, record in read_log(path):
        if isinstance(record, InputError):
            raise record
        records.append(record)
    if not records:
        raise InputError(f"{path}: holds no completion")
    return records


def _tokenizer(options: argparse.Namespace) -> Tokenizer:
    from dsv4_stream.serving.meter import Tokenizer

    path, dialect = options.tokenizer, options.dialect
    try:
        encoder = PromptTokenizer(path, cache_bytes=options.prompt_cache << 20)
        # Find out now, not at the first request, whether it has the dialect's tokens.
        question = [{"role": "user", "content": "?"}]
        encoder.encode(
            encode_segments(question, "thinking", dialect=dialect, tools=[{"name": "f"}])
        )
        return Tokenizer(encoder, Vocabulary.from_file(path))
    except (ValueError, ImportError) as error:
        raise InputError(f"--tokenizer: {error}") from None
