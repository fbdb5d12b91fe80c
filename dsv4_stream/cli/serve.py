"""`dsv4-stream serve`: check the options, and start the gateway."""

import argparse
import logging
import os
import socket
from urllib.parse import urlsplit

from dsv4_stream.cli.files import InputError, read_log
from dsv4_stream.cli.terminal import complain
from dsv4_stream.dialects import DialectName, find_dialect
from dsv4_stream.gateway.meter import Tokenizer
from dsv4_stream.prompt.encode import encode_segments
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.records import Record
from dsv4_stream.vocabulary import Vocabulary

API_KEY = "DSV4_STREAM_API_KEY"
BACKEND_KEY = "DSV4_STREAM_BACKEND_KEY"


def run(options: argparse.Namespace) -> int:
    try:
        import uvicorn

        from dsv4_stream.gateway.app import create_app
        from dsv4_stream.gateway.backends.http import HttpBackend
        from dsv4_stream.gateway.backends.replay import ReplayBackend
        from dsv4_stream.gateway.service import Service
    except ModuleNotFoundError as error:
        raise InputError(f"serve needs {error.name}: pip install 'dsv4-stream[server]'") from None

    _check_numbers(options)
    if options.profile and options.reasoning_key != "reasoning_content":
        raise InputError(f"--reasoning-key: {options.profile} has only reasoning_content")
    service = Service(
        backend=HttpBackend(_backend_url(options.backend), _key(BACKEND_KEY), options.timeout)
        if options.replay is None
        else ReplayBackend(_records(options.replay)),
        dialect=find_dialect(options.dialect),
        max_tokens=options.max_tokens,
        model=options.model,
        tokenizer=_tokenizer(options.tokenizer, options.dialect) if options.tokenizer else None,
        is_reasoner=options.profile is not None,
        reasoning_key=options.reasoning_key,
        live_arguments=options.live_arguments,
    )
    api_key = _key(API_KEY)
    app = create_app(service, api_key, options.keep_alive)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # No access log: some clients put their key into the URL.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=options.shutdown_timeout
    )
    with _listen(options.host, options.port, config.backlog) as listener:
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        guard = "with a key" if api_key else f"without a key (set {API_KEY} to demand one)"
        complain(f"serving http://{address}:{port}/v1 {guard}")
        uvicorn.Server(config).run([listener])
    return 0


def _check_numbers(options: argparse.Namespace) -> None:
    for name in ("max_tokens", "timeout", "keep_alive", "shutdown_timeout"):
        if not 0 < getattr(options, name) < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} must be a number above 0")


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


def _tokenizer(path: str, dialect: DialectName) -> Tokenizer:
    try:
        encoder = PromptTokenizer(path)
        # Find out now, not at the first request, whether it has the dialect's tokens.
        question = [{"role": "user", "content": "?"}]
        encoder.encode(
            encode_segments(question, "thinking", dialect=dialect, tools=[{"name": "f"}])
        )
        return Tokenizer(encoder, Vocabulary.from_file(path))
    except (ValueError, ImportError) as error:
        raise InputError(f"--tokenizer: {error}") from None
