"""`dsv4-stream serve`: check the options, and start the gateway."""

from __future__ import annotations

import argparse
import os
import socket
import tempfile
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dsv4_stream.cli.files import InputError, read_log
from dsv4_stream.cli.terminal import complain
from dsv4_stream.format.dialects import find_dialect
from dsv4_stream.format.records import Record
from dsv4_stream.format.vocabulary import Vocabulary
from dsv4_stream.prompt.encode import encode_segments
from dsv4_stream.prompt.ids import PromptTokenizer

# The gateway is imported late, since the other commands run without the `server` extra.
if TYPE_CHECKING:
    from dsv4_stream.gateway.backends.interface import Backend
    from dsv4_stream.gateway.service import Service
    from dsv4_stream.serving.meter import Tokenizer

API_KEY = "DSV4_STREAM_API_KEY"
BACKEND_KEY = "DSV4_STREAM_BACKEND_KEY"
_ABOVE_ZERO = ("max_tokens", "timeout", "keep_alive", "shutdown_timeout", "workers", "max_streams")


def run(options: argparse.Namespace) -> int:
    _check_options(options)
    # With one pool for all, the tokenizer would make a short prompt wait for a long one.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    if options.workers == 1:
        return _serve(options)
    with tempfile.TemporaryDirectory(prefix="dsv4-stream-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # read when that library is imported
        return _serve(options)


def _serve(options: argparse.Namespace) -> int:
    try:
        from dsv4_stream.gateway import server
        from dsv4_stream.gateway.app import Gateway
        from dsv4_stream.gateway.log import start_logging
        from dsv4_stream.gateway.reply import Patience
    except ModuleNotFoundError as error:
        raise InputError(f"serve needs {error.name}: pip install 'dsv4-stream[server]'") from None

    possible = server.streams_within_file_limit()
    if (options.max_streams or 0) > possible:
        problem = f"the limit of open files allows {possible}; raise it, or add --workers"
        raise InputError(f"--max-streams: {problem}")
    gateway = Gateway(
        _service(options),
        _key(API_KEY),
        Patience(options.keep_alive, options.timeout),
        options.max_streams or possible,
        options.shutdown_timeout,
    )
    start_logging()
    with _listen(options.host, options.port, server.BACKLOG) as listener:
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        guard = "with a key" if gateway.api_key else f"without a key (set {API_KEY} to demand one)"
        limit = f"up to {gateway.max_streams * options.workers} streams"
        complain(f"serving http://{address}:{port}/v1 {guard}, {limit}")
        if options.workers == 1:
            server.serve(gateway, listener)
        else:
            server.serve_in_workers(gateway, listener, options.workers)
    return 0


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
    url, engine = _backend_url(options.backend), ENGINES.get(options.engine)
    return HttpBackend(
        url, _key(BACKEND_KEY), options.timeout, options.dialect, options.model, engine
    )


def _check_options(options: argparse.Namespace) -> None:
    for name in _ABOVE_ZERO:
        value = getattr(options, name)
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} must be a number above 0")
    for name in ("prompt_cache", "retries", "thinking_budget"):
        if (getattr(options, name) or 0) < 0:
            raise InputError(f"--{name.replace('_', '-')} cannot be negative")
    if options.profile and options.reasoning_key != "reasoning_content":
        raise InputError(f"--reasoning-key: {options.profile} has only reasoning_content")
    if options.workers > 1 and not hasattr(os, "fork"):
        raise InputError("--workers: this system cannot fork; run several gateways instead")


def _listen(host: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=backlog)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # a token should not wait
    return listener


def _key(variable: str) -> str | None:
    key = os.environ.get(variable)
    if key is None:
        return None
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"{variable} must be printable ASCII and not empty; unset it for no key")
    return key


def _backend_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or parts.fragment:
        raise InputError("--backend must be a URL such as http://127.0.0.1:8000/v1")
    if parts.path.rstrip("/").endswith("/completions"):
        raise InputError("--backend must be the API's base URL, which usually ends in /v1")
    if parts.username is not None:
        raise InputError(f"--backend must hold no credentials; put the key in {BACKEND_KEY}")
    return url if parts.path.strip("/") else url.rstrip("/") + "/v1"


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
