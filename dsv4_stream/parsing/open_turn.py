"""Finding the assistant turn that a prompt leaves open."""

import codecs
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from dsv4_stream._support.arrays import as_list
from dsv4_stream.format.dialects import (
    ASSISTANT,
    EOS,
    TASKS,
    THINK,
    THINK_END,
    USER,
    V32_RESULTS_END,
    ThinkingMode,
)
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.vocabulary import TokenTable, Vocabulary, checked
from dsv4_stream.parsing import masking

_THINK_TAGS = (THINK, THINK_END)
_TASK_TOKENS = tuple(TASKS.values())
_MARKERS = re.compile(
    "(" + "|".join(map(re.escape, (ASSISTANT, USER, EOS, *_THINK_TAGS, *_TASK_TOKENS))) + ")"
)


def find_open_turn(
    prompt: str | Iterable[Any], vocabulary: Vocabulary | None
) -> tuple[ThinkingMode, list[Segment], bytes]:
    """The thinking mode of the open turn, the part that is written, and any half character.

    With no turn open the model has to write its own header, which chat mode accepts.
    """
    if isinstance(prompt, str):
        return (*_last_turn(_split(prompt)), b"")
    items = as_list(prompt)
    if not items or isinstance(items[0], (tuple, list)):
        return (*_last_turn([Segment(*each) for each in _from_last(items, (ASSISTANT, True))]), b"")
    if vocabulary is None:
        raise ValueError("a prompt of token ids needs vocabulary=Vocabulary...")
    segments, undecoded = _decode(items, checked(vocabulary).table)
    return (*_last_turn(segments), undecoded)


def read_prefill(
    prompt: str | Iterable[Any], vocabulary: Vocabulary | None
) -> tuple[ThinkingMode, str, bytes]:
    """`find_open_turn`, with the part that is written as the machine is to read it."""
    given = prompt if isinstance(prompt, str) else as_list(prompt)
    thinking_mode, segments, undecoded = find_open_turn(given, vocabulary)
    # A client's prefix may begin a call, though its segments hold no control token.
    is_ids = isinstance(given, list) and bool(given) and not isinstance(given[0], (tuple, list))
    texts = [
        text if is_control else masking.mask(text, "", not is_ids) for text, is_control in segments
    ]
    return thinking_mode, "".join(texts), undecoded


def _from_last(items: list[Any], header: object) -> list[Any]:
    """Earlier turns cannot matter, and may be long."""
    start = next((at for at in reversed(range(len(items))) if items[at] == header), 0)
    return items[start:]


def _decode(ids: list[int], table: TokenTable) -> tuple[list[Segment], bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    segments: list[Segment] = []
    ids = _from_last(ids, table.ids_of_controls.get(ASSISTANT.encode()))
    for is_control, run in groupby(ids, table.control_ids.__contains__):
        tokens = [table.bytes_of(token_id) for token_id in run]
        if is_control:
            segments += [Segment(decoder.decode(token), True) for token in tokens]
        else:
            segments.append(Segment(decoder.decode(b"".join(tokens)), False))
    return segments, decoder.getstate()[0]


def _last_turn(segments: list[Segment]) -> tuple[ThinkingMode, list[Segment]]:
    for index in reversed(range(len(segments))):
        text, is_control = segments[index]
        if not is_control:
            continue
        if text in (EOS, USER):
            break
        follows_header = index > 0 and _is_header(segments[index - 1])
        if text in (ASSISTANT, *_TASK_TOKENS) or (text in _THINK_TAGS and follows_header):
            return "thinking" if text == THINK else "chat", segments[index + 1 :]
    return "chat", []


def _is_header(segment: Segment) -> bool:
    return segment == (ASSISTANT, True) or segment.text.endswith(V32_RESULTS_END)


def _split(prompt: str) -> list[Segment]:
    parts = _MARKERS.split(prompt[max(0, prompt.rfind(ASSISTANT)) :])
    return [Segment(text, index % 2 == 1) for index, text in enumerate(parts) if text]
