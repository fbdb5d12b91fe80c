"""Which message each token of a prompt comes from, and whether the model wrote it."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from typing import Final, final

from dsv4_stream.format.json_text import mend_surrogates
from dsv4_stream.format.segments import Segment

NO_MESSAGE: Final = -1


@final
class Origin:
    """Where the fragments come from, from the one at `start` until the next origin's."""

    def __init__(self, start: int, message_index: int, is_sampled: bool) -> None:
        self.start = start
        self.message_index = message_index
        self.is_sampled = is_sampled


def label_tokens(origins: list[Origin], ends: list[int]) -> tuple[list[int], list[bool]]:
    """Each token's message, and whether it is sampled. `ends` are those of `token_ends`."""
    indices: list[int] = []
    sampled: list[bool] = []
    for origin, end in zip(origins, ends, strict=True):
        count = end - len(indices)
        indices.extend([origin.message_index] * count)
        sampled.extend([origin.is_sampled] * count)
    return indices, sampled


def token_ends(
    origins: list[Origin],
    fragments: list[str],
    segments: list[Segment],
    token_counts: list[int],
    token_sizes: Callable[[int, int], list[int]],
) -> list[int]:
    """For each origin, how many tokens start before the next one does.

    `token_counts` are those of the segments. `token_sizes` gives the length in bytes of
    each token in a range, and is only asked about a segment that has several origins.
    """
    offsets: list[int] = [0, *accumulate(map(len, fragments))]
    cuts = [offsets[origin.start] for origin in origins[1:]] + [offsets[-1]]
    ends: list[int] = []
    offset = tokens = 0
    for segment, count in zip(segments, token_counts, strict=True):
        text = segment[0]
        inside: list[int] = []
        while cuts[len(ends) + len(inside)] < offset + len(text):
            cut = cuts[len(ends) + len(inside)] - offset
            if cut:
                inside.append(cut)
            else:
                ends.append(tokens)
        if inside:
            sizes = token_sizes(tokens, tokens + count)
            ends.extend([tokens + each for each in _tokens_before(inside, text, sizes)])
        offset += len(text)
        tokens += count
    return ends + [tokens] * (len(cuts) - len(ends))


def _tokens_before(cuts: list[int], text: str, sizes: list[int]) -> list[int]:
    starts = [0, *accumulate(sizes)]
    counts: list[int] = []
    last_cut = size = 0
    for cut in cuts:
        size += len(mend_surrogates(text[last_cut:cut]).encode())
        counts.append(bisect_left(starts, size))
        last_cut = cut
    return counts
