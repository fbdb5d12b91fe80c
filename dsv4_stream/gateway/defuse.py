"""Keeping users' text from becoming control tokens when the backend tokenizes the prompt."""

import re

from dsv4_stream.segments import Segment

# The first character of any added token of DeepSeek's tokenizers.
_MARKER_START = re.compile(r"<(?=｜|\|\w{1,64}\|>|/?think>|/?dsml:)|｜(?=DSML｜)")
_WORD_JOINER = "\u2060"  # invisible, and in no added token


def defuse(segments: list[Segment]) -> str:
    """The prompt, with a word joiner inside each marker that is not a control segment."""
    return "".join(
        text if is_control else _MARKER_START.sub(rf"\g<0>{_WORD_JOINER}", text)
        for text, is_control in segments
    )
