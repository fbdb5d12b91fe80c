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
from dsv4_stream.prompt.ids import PromptTokenizer

# The gateway is imported late, since the other commands run without the `server` extra.
if TYPE_CHECKING:
    from dsv4_stream.servers.gateway.app import Gateway
    from dsv4_stream.servers.gateway.backends.interface import Backend
    from dsv4_stream.servers.site import Site

BACKEND_KEY = "DSV4_STREAM_BACKEND_KEY"


def run(options: argparse.Namespace) -> int:
    listening.check_numbers(options, 1, "max_tokens")
    listening.check_numbers(
        options, 0, "prompt_cache", "reasoning_memory", "retries", "thinking_budget"
    )
    if options.profile and options.reasoning_key != "reasoning_content":
        raise InputError(f"--reasoning-key: {options.profile} has only reasoning_content")
    # With one pool for all, the tokenizer would make a short prompt wait for a long one.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    return listening.run(options, partial(_gateway, options), listening.read_key(listening.API_KEY))


def _gateway(options: argparse.Namespace, site: Site) -> Gateway:
    from dsv4_stream.memory import ReasoningMemory
    from dsv4_stream.servers.gateway.app import Gateway
    from dsv4_stream.servers.gateway.service import GatewayService
    from dsv4_stream.serving.turns.steering import TurnRules

    rules = TurnRules(
        options.thinking_budget,
        retries=options.retries,
        default_max_tokens=options.max_tokens,
        end_loops=not options.allow_loops,
        can_go_on=options.replay is None,
    )
    service = GatewayService(
        _backend(options),
        rules,
        is_reasoner=options.profile is not None,
        reasoning_key=options.reasoning_key,
        live_arguments=options.live_arguments,
        allows_image_urls=options.allow_image_urls,
        memory=ReasoningMemory(options.reasoning_memory << 20),
        recorder=site.recorder,
    )
    return Gateway(site, service)


def _backend(options: argparse.Namespace) -> Backend:
    from dsv4_stream.servers.gateway.backends.discovery import OperatorSettings
    from dsv4_stream.servers.gateway.backends.engines import ENGINES
    from dsv4_stream.servers.gateway.backends.http import HttpBackend
    from dsv4_stream.servers.gateway.backends.interface import BackendSetup
    from dsv4_stream.servers.gateway.backends.replay import ReplayBackend

    dialect = None if options.dialect == "auto" else options.dialect
    if options.replay is not None:
        records = _records(options.replay)
        dialect = dialect or records[0].dialect or "v4"
        setup = BackendSetup(find_dialect(dialect), _tokenizer(options, dialect), "--replay")
        return ReplayBackend(records, options.model, setup)
    url = listening.base_url("--backend", options.backend, f"put the key in {BACKEND_KEY}")
    engine, tokenizer = ENGINES.get(options.engine), _tokenizer(options, dialect)
    given = OperatorSettings(options.model, engine, dialect, tokenizer, options.prompt_cache << 20)
    return HttpBackend(url, listening.read_key(BACKEND_KEY), options.timeout, given)


def _records(path: str) -> list[Record]:
    records = []
    for _place, record in read_log(path):
        if isinstance(record, InputError):
            raise record
        records.append(record)
    if not records:
        raise InputError(f"{path}: holds no completion")
    return records


def _tokenizer(options: argparse.Namespace, dialect: str | None) -> PromptTokenizer | None:
    from dsv4_stream.servers.gateway.backends.discovery import check_tokenizer, load_tokenizer

    if options.tokenizer is None:
        return None
    try:
        tokenizer = load_tokenizer(options.tokenizer, options.prompt_cache << 20)
        if dialect is not None:
            check_tokenizer(tokenizer, dialect)
    except (ValueError, ImportError) as error:
        raise InputError(f"--tokenizer: {error}") from None
    return tokenizer
