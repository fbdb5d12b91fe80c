"""Prompts as a backend takes them: ids if there is a tokenizer, else text."""

import re
from typing import NamedTuple

from pydantic_core import to_json

from dsv4_stream.format.segments import Segment
from dsv4_stream.serving.meter import Tokenizer

# The first character of any added token of DeepSeek's tokenizers.
_MARKER_START = re.compile(r"<(?=｜|\|\w{1,64}\|>|/?think>|/?dsml:)|｜(?=DSML｜)")
_WORD_JOINER = "\u2060"  # invisible, and in no added token
_IDS_AT_ONCE = 20_000  # between two parts, the event loop can have the GIL


class Prompt(NamedTuple):
    """Already JSON, since writing a million ids on the event loop would stall every stream."""

    json: bytes  # a string, or an array of ids
    tokens: int | None = None  # known for ids

    def then(self, more: "Prompt") -> "Prompt":
        if self.tokens is None:
            return Prompt(self.json[:-1] + more.json[1:])
        if not more.tokens:
            return self
        return Prompt(b"%b,%b" % (self.json[:-1], more.json[1:]), self.tokens + more.tokens)


def write_prompt(segments: list[Segment], tokenizer: Tokenizer | None) -> Prompt:
    if tokenizer is None:
        return Prompt(to_json(_defuse(segments)))
    ids = tokenizer.encoder.encode(segments)
    parts = [to_json(ids[at : at + _IDS_AT_ONCE])[1:-1] for at in range(0, len(ids), _IDS_AT_ONCE)]
    return Prompt(b"[%b]" % b",".join(parts), len(ids))


def _defuse(segments: list[Segment]) -> str:
    """The backend will tokenize this, so each marker that is text gets a word joiner inside."""
    return "".join(
        text if is_control else _MARKER_START.sub(rf"\g<0>{_WORD_JOINER}", text)
        for text, is_control in segments
    )
