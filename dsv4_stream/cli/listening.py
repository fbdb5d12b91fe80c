"""What the commands that run a server share: their options, the checks of them, and the start."""

from __future__ import annotations

import argparse
import math
import os
import re
import socket
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from dsv4_stream.cli.files import InputError
from dsv4_stream.cli.terminal import complain

# The gateway is imported late, since the other commands run without the `server` extra.
if TYPE_CHECKING:
    from dsv4_stream.servers.site import Service, Site

API_KEY = "DSV4_STREAM_API_KEY"
_ORIGIN = re.compile(r"\*|null|[a-z][\w+.-]*://[^/\s*]*")


class Once(argparse.Action):
    """For an option whose second value would silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, given: Any, value: Any, *_: Any) -> None:
        if getattr(given, self.dest) is not None:
            parser.error(f"{self.option_strings[0]} may be given only once")
        setattr(given, self.dest, value)


def describe_options(parser: argparse.ArgumentParser, port: int, body_mib: int) -> None:
    """Add the options that `run` reads. A million tokens take 4 to 10 MB of a body."""
    add = parser.add_argument_group("the server").add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=int, default=port, help="default: %(default)s")
    add("--workers", type=int, default=1, metavar="N", help="processes; default: %(default)s")
    add("--max-streams", type=int, metavar="N", help="of each worker; default: what files allow")
    add("--max-body", type=int, default=body_mib, metavar="MIB", help="default: %(default)s")
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let pages of this site, such as https://app.example, use the server; repeatable",
    )
    add("--record-faults", metavar="FILE", help="append each faulty completion to this log")
    for flag, seconds, meaning in (
        ("--timeout", 300, "how long the backend or a client may stall"),
        ("--keep-alive", 5, "how often a silent stream gets a sign of life"),
        ("--shutdown-timeout", 30, "how long replies may go on after a signal to stop"),
    ):
        described = f"{meaning}; default: {seconds}"
        add(flag, type=float, default=seconds, metavar="SECONDS", help=described)


def run(
    options: argparse.Namespace, make_service: Callable[[Site], Service], api_key: str | None
) -> int:
    """Serve until a signal to stop. `make_service` may import the gateway's modules."""
    check_numbers(options, 1, "timeout", "keep_alive", "shutdown_timeout")
    check_numbers(options, 1, "workers", "max_streams", "max_body")
    if options.workers == 1:
        return _serve(options, make_service, api_key)
    if not hasattr(os, "fork"):
        raise InputError("--workers: this system cannot fork; run several servers instead")
    with tempfile.TemporaryDirectory(prefix="dsv4-stream-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # read when that library is imported
        return _serve(options, make_service, api_key)


def check_numbers(options: argparse.Namespace, least: int, *names: str) -> None:
    """Each of these options that is set must be above 0, or if `least` is 0, not below it."""
    for name in names:
        value = getattr(options, name)
        if value is not None and not (0 < value < math.inf or value == least):
            problem = "must be a number above 0" if least else "cannot be negative"
            raise InputError(f"--{name.replace('_', '-')} {problem}")


def read_key(variable: str) -> str | None:
    key = os.environ.get(variable)
    if key is None:
        return None
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"{variable} must be printable ASCII and not empty; unset it for no key")
    return key


def base_url(flag: str, url: str, key_advice: str) -> str:
    """An API's base URL, checked. One with no path gets `/v1`."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or parts.fragment:
        raise InputError(f"{flag} must be a URL such as http://127.0.0.1:8000/v1")
    if parts.path.rstrip("/").endswith("/completions"):
        raise InputError(f"{flag} must be the API's base URL, which usually ends in /v1")
    if parts.username is not None:
        raise InputError(f"{flag} must hold no credentials; {key_advice}")
    return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


def _serve(
    options: argparse.Namespace, make_service: Callable[[Site], Service], api_key: str | None
) -> int:
    try:
        from dsv4_stream.servers import server
        from dsv4_stream.servers.log import start_logging
        from dsv4_stream.servers.recorder import FaultRecorder
        from dsv4_stream.servers.responder import Timeouts
        from dsv4_stream.servers.site import Site
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {error.name}: pip install 'dsv4-stream[server]'") from None

    possible = server.streams_within_file_limit()
    if (options.max_streams or 0) > possible:
        problem = f"the limit of open files allows {possible}; raise it, or add --workers"
        raise InputError(f"--max-streams: {problem}")
    site = Site(
        api_key,
        [_origin(each) for each in options.allow_origin],
        Timeouts(options.keep_alive, options.timeout),
        options.max_streams or possible,
        options.max_body << 20,
        options.shutdown_timeout,
        FaultRecorder(options.record_faults),
    )
    service = make_service(site)
    start_logging()
    with _listen(options.host, options.port, server.BACKLOG) as listener:
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        guard = "with a key" if api_key else "with no key of its own"
        limit = f"up to {site.max_streams * options.workers} streams"
        complain(f"serving http://{address}:{port}/v1 {guard}, {limit}")
        server.serve(site, service, listener, options.workers)
    return 0


def _origin(given: str) -> str:
    origin = re.sub(r"(?<!/)/$", "", given.lower())
    if not _ORIGIN.fullmatch(origin):
        raise InputError("--allow-origin must be a scheme and a host, such as https://app.example")
    return origin


def _listen(host: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=backlog)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # a token should not wait
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):  # or megabytes of buffer hide a slow reader's progress
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1 << 15)
    return listener
