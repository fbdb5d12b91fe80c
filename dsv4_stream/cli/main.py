"""The options of `dsv4-stream`, and how it ends."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import dsv4_stream
from dsv4_stream._support.builds import BUILD_NAME
from dsv4_stream.cli import demo, encode, listening, parse, proxy, serve
from dsv4_stream.cli.files import InputError
from dsv4_stream.cli.terminal import complain, inert
from dsv4_stream.errors import PromptError
from dsv4_stream.format.dialects import DIALECTS, THINKING_MODES

Command = Callable[[argparse.Namespace], int]


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(inert(message))  # it quotes the arguments


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.stderr is None:  # `print` would write the notes into the output
        sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    if sys.stdout is None:
        complain("standard output is closed")
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A prompt must come out byte for byte, whatever the locale and the platform.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    options = _describe_options().parse_args(arguments)
    command: Command = options.command
    try:
        status = command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, PromptError) as error:
        complain(str(error))
        return 1
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _describe_options() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="dsv4-stream", description=dsv4_stream.__doc__, allow_abbrev=False
    )
    version = f"%(prog)s {dsv4_stream.__version__} ({BUILD_NAME})"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Command, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    add("demo", demo.run, "encode an example conversation and parse an example completion")
    _describe_parse(add("parse", parse.run, "parse a raw completion as it arrives"))
    _describe_encode(add("encode", encode.run, "write the prompt for a conversation"))
    _describe_serve(add("serve", serve.run, "serve the chat APIs in front of a raw backend"))
    proxy.add_options(add("proxy", proxy.run, "repair the replies of a hosted chat endpoint"))
    return parser


def _add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="default: standard input"
    )
    parser.add_argument(
        "--thinking-mode",
        "--mode",
        choices=THINKING_MODES,
        default="thinking",
        help="default: thinking",
    )
    parser.add_argument("--dialect", choices=DIALECTS, default="v4", help="default: v4")


def _describe_parse(parser: argparse.ArgumentParser) -> None:
    _add_input(parser)
    add = parser.add_argument
    add(
        "--format",
        choices=("view", "message", "events", "sse"),
        help="default: view on a terminal, else message",
    )
    add("--tools", metavar="FILE", help="the request's tools, as JSON; more faults can be repaired")
    add(
        "--finish",
        choices=("stop", "length"),
        help="why the text ended, if it has no EOS; without it, no open call is completed",
    )
    add("--strict", action="store_true", help="fail at the first fault")
    add(
        "--jsonl",
        action="store_true",
        help="read a log of completions or Chat replies; count faults",
    )


def _describe_encode(parser: argparse.ArgumentParser) -> None:
    _add_input(parser)
    encode.add_options(parser)


def _describe_serve(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Keys come from the environment: {listening.API_KEY} and {serve.BACKEND_KEY}."
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--backend", action=listening.Once, metavar="URL", help="such as http://127.0.0.1:8000/v1"
    )
    source.add_argument("--replay", metavar="FILE", help="serve this log of completions instead")
    add = parser.add_argument
    add("--dialect", choices=("auto", *DIALECTS), default="auto", help="default: ask the backend")
    add("--tokenizer", metavar="FILE", help="a tokenizer.json; default: that in the model's folder")
    add("--model", help="the backend's name for the model; default: its only one, or the client's")
    add("--engine", choices=("vllm", "sglang", "llama-server"), help="default: as its list says")
    add("--thinking-budget", type=int, metavar="N", help="tokens, if a request sets none")
    add("--retries", type=int, default=1, metavar="N", help="second tries in a turn; default: 1")
    add("--allow-loops", action="store_true", help="do not end reasoning that repeats itself")
    for flag, meaning in (
        ("--prompt-cache", "for the ids of recent prompts"),
        ("--reasoning-memory", "for reasoning that clients do not send back"),
    ):
        add(flag, type=int, default=64, metavar="MIB", help=f"{meaning}; default: 64")
    add("--profile", choices=("deepseek-reasoner",), help="behave like that API")
    add(
        "--max-tokens",
        type=int,
        default=65_536,
        metavar="N",
        help="the most tokens to ask for, if a request does not say; default: %(default)s",
    )
    add(
        "--reasoning-key",
        choices=("reasoning_content", "reasoning"),
        default="reasoning_content",
        help="the key that holds the reasoning; default: %(default)s",
    )
    add(
        "--live-arguments",
        action="store_true",
        help="stream a call's arguments as they come; a client may then see a cut call",
    )
    add(
        "--allow-image-urls",
        action="store_true",
        help="pass on http and https URLs of images, which the backend then fetches",
    )
    listening.describe_options(parser, port=8400, body_mib=48)  # as at DeepSeek, for images
