"""`dsv4-stream proxy`: check the options, and start the proxy."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from dsv4_stream.cli import listening
from dsv4_stream.cli.files import InputError

if TYPE_CHECKING:
    from dsv4_stream.servers.site import Service, Site


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `run` reads."""
    add = parser.add_argument
    add("--upstream", action=listening.Once, required=True, metavar="URL", help="the base URL")
    add("--model", metavar="NAME", help="the host's model for Messages and Responses requests")
    add("--retries", type=int, default=1, metavar="N", help="for one turn; default: 1")
    add("--allow-loops", action="store_true", help="do not cancel reasoning that repeats itself")
    described = "for reasoning that clients do not send back; default: 64"
    add("--reasoning-memory", type=int, default=64, metavar="MIB", help=described)
    listening.describe_options(parser, port=8401, body_mib=65)  # DeepSeek takes a file of 64 MiB


def run(options: argparse.Namespace) -> int:
    """Serve until a signal to stop."""
    listening.check_numbers(options, 0, "retries", "reasoning_memory")
    url = listening.base_url("--upstream", options.upstream, "clients send their own key")

    def make_proxy(site: Site) -> Service:
        # Late, since the other commands run without the `server` extra.
        from dsv4_stream.memory import ReasoningMemory
        from dsv4_stream.servers.proxy.app import Proxy
        from dsv4_stream.servers.proxy.upstream import Upstream

        upstream = Upstream(url, options.timeout)
        if options.model and not upstream.has_chat:
            raise InputError("--model needs the host's Chat API as --upstream, and not /anthropic")
        memory = ReasoningMemory(options.reasoning_memory << 20)
        end_loops = not options.allow_loops
        return Proxy(site, upstream, options.model, options.retries, end_loops, memory)

    return listening.run(options, make_proxy, api_key=None)
