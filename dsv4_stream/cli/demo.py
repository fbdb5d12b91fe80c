"""`dsv4-stream demo`: the real encoder and parser on a bundled example."""

import argparse
import json
import sys
import time
from importlib.resources import files

import dsv4_stream
from dsv4_stream._support.builds import BUILD_NAME
from dsv4_stream.cli.view import View

_CHUNK_LENGTH = 4
_SECONDS_PER_CHUNK = 0.02


def run(_options: argparse.Namespace) -> int:
    example = json.loads(files("dsv4_stream.cli").joinpath("example.json").read_bytes())
    tools, completion = example["tools"], example["completion"]
    view = View()
    prompt = dsv4_stream.encode_messages(example["messages"], "thinking", tools=tools)
    view.heading("the prompt for an example conversation")
    print(prompt)
    view.heading("an example completion, written for this demo and not by a model")
    print(completion)
    view.heading(f"the {BUILD_NAME} parser, fed {_CHUNK_LENGTH} characters at a time")
    parser = dsv4_stream.StreamParser.after(prompt, tools=tools)
    for start in range(0, len(completion), _CHUNK_LENGTH):
        view.show(parser.feed(completion[start : start + _CHUNK_LENGTH]))
        if sys.stdout.isatty():
            time.sleep(_SECONDS_PER_CHUNK)
    view.show(parser.finish())
    return 0
