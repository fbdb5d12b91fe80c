"""Compares the length of our prompts with the counts that DeepSeek's own API reported.

    PYTHONPATH=tests python benchmarks/recorded_prompts.py RECORDING.jsonl

Each line has an `id`, a Chat Completions `request`, and the body of its `reply` as a string.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

from support import tokenizer_path

from dsv4_stream import PromptTokenizer
from dsv4_stream.chat import ChatRequest

# They differ only in the effort's text, which changed while the requests were recorded.
DIALECTS = ("v4", "v4-0731")
# The recorder sorted every object's keys. Schemas are usually written in one of these orders.
USUAL_ORDERS = (
    ("type", "properties", "required"),
    ("$schema", "title", "description", "type", "properties", "required"),
)


def reordered(value, first):
    if isinstance(value, list):
        return [reordered(each, first) for each in value]
    if not isinstance(value, dict):
        return value
    keys = [key for key in first if key in value] + list(value)
    return {key: reordered(value[key], first) for key in keys}


def difference(tokenizer, request, counted):
    """Our tokens less the host's, in the dialect that comes closest."""
    body = {**request, "logprobs": None, "top_logprobs": None}  # only the gateway has them
    ours = [len(tokenizer.encode(ChatRequest.parse(body, each).segments)) for each in DIALECTS]
    return min((count - counted for count in ours), key=abs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", type=Path)
    rows = [json.loads(line) for line in parser.parse_args().recording.read_bytes().splitlines()]
    tokenizer = PromptTokenizer(tokenizer_path())
    as_recorded, by_build = 0, defaultdict(list)
    for row in rows:
        counted = int(re.findall(r'"prompt_tokens":\s*(\d+)', row["reply"])[-1])
        build = re.search(r'"system_fingerprint":\s*"([^"]*)', row["reply"])
        requests = [reordered(row["request"], first) for first in ((), *USUAL_ORDERS)]
        differences = [difference(tokenizer, request, counted) for request in requests]
        as_recorded += differences[0] == 0
        by_build[build and build[1]].append(0 in differences)
        if 0 not in differences:
            print(f"{min(differences, key=abs):+4} tokens: {row['id']}")
    print(f"exact as recorded: {as_recorded} of {len(rows)}")
    print(f"exact so, or in a usual order: {sum(map(sum, by_build.values()))} of {len(rows)}")
    for build, are_exact in by_build.items():
        print(f"  with the fingerprint {build}: {sum(are_exact)} of {len(are_exact)}")


if __name__ == "__main__":
    main()
