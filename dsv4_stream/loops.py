"""Notices that reasoning has fallen into a loop.

The watch looks at fixed offsets of the text, so that its splits cannot matter. The last window is
a loop if it has an exact period, or if it only draws on a small pool of sentences. A false alarm
costs a good turn, so whatever might be data, or work on one case after another, is let go.
"""

import copy
import re
from collections import Counter
from itertools import pairwise
from typing import Final

from dsv4_stream._support.mypyc import mypyc_attr

# A window ends where a block does, so a loop fills one within five blocks of its start.
_BLOCK: Final = 3200  # characters
_WINDOW_BLOCKS: Final = 4
_KEPT_BLOCKS: Final = 16  # for periods too long to show in a window
_SAMPLE: Final = 256  # characters
_PLENTY: Final = 3  # new sentences in a sample
_COPIES: Final = 4  # more than three drafts of one file
_LARGEST_POOL: Final = 64
_DRAWS: Final = 3  # of each sentence in the pool, on average
_STRAYS: Final = 4  # sentences that a window may hold just once, by the luck of the draw
_FOLLOWERS: Final = 2.5  # of a sentence, on average. A case that goes one of two ways has fewer.

# A line or a sentence. The dot in `3.14` or `os.path` ends neither.
_WORDS: Final = r"[^\n.!?。！？]+"
_SENTENCE: Final = re.compile(rf"{_WORDS}(?:[.!?](?=[a-z0-9_]){_WORDS})*[。！？]?")
_NUMBER: Final = re.compile(r"\d+")
_DATA: Final = re.compile(
    r"""
      ^[\W\d_]*$                  # no letter
    | [,;"'(){}\[\]>|]$ | \w\(\w  # code or JSON
    | \S[,;|\t]\S | \s\|\s        # the cells of a row
    | ^\W*\w+\s?[:=]\s?\S+$       # a key and its value
    """,
    re.VERBOSE,
)


@mypyc_attr(serializable=True)
class LoopWatch:
    """Tells when reasoning has begun to repeat itself without end.

    Feed it one turn's reasoning, in pieces of any size. It holds a bounded part of the text, and
    can be copied and pickled.
    """

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._unread: list[str] = []
        self._unread_length = 0
        self._blocks_until_look = _WINDOW_BLOCKS
        self._has_looped = False

    def feed(self, text: str) -> bool:
        """Take the next piece, and say whether the text so far has fallen into a loop.

        Once that is true, it stays true.
        """
        if text and not self._has_looped:
            self._unread.append(text)
            self._unread_length += len(text)
            if self._unread_length >= _BLOCK:
                self._has_looped = self._read_blocks()
        return self._has_looped

    def __copy__(self) -> "LoopWatch":
        return copy.deepcopy(self)

    def _read_blocks(self) -> bool:
        text = "".join(self._unread)
        self._unread_length %= _BLOCK
        end = len(text) - self._unread_length
        self._unread = [text[end:]]
        for start in range(0, end, _BLOCK):
            self._blocks.append(text[start : start + _BLOCK])
            del self._blocks[:-_KEPT_BLOCKS]
            self._blocks_until_look -= 1
            if self._blocks_until_look == 0 and self._look():
                return True
        return False

    def _look(self) -> bool:
        """Most windows are ruled out by a sample from their end."""
        window = "".join(self._blocks[-_WINDOW_BLOCKS:])
        sample = _sentences(window[-_SAMPLE:])
        news = _count_news(sample, window)
        # Plenty of news comes too late in the next window for that to be a loop either.
        self._blocks_until_look = 2 if news == _PLENTY else 1
        if news > 1 or 0 < news == len(sample):  # one of several may be new by luck
            return False
        if _has_period(window) or _has_period("".join(self._blocks)):
            return True
        return not _is_data(Counter(sample[1:-1])) and _draws_on_a_pool(window)


def _sentences(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _SENTENCE.findall(text))))


def _count_news(sample: list[str], window: str) -> int:
    """How many of the sample's sentences stand nowhere before it, up to `_PLENTY`."""
    news = 0
    for sentence in sorted(sample, key=len, reverse=True):
        if news < _PLENTY and window.find(sentence, 0, -_SAMPLE) < 0:
            news += 1
    return news


def _is_data(counts: Counter[str]) -> bool:
    """One or two sentences that quote code do not make it so."""
    # Chinese has no space after a comma, so only its full stop tells a sentence from a row.
    unsure = [sentence for sentence in counts if sentence[-1] not in "。！？"]
    data = sum(counts[sentence] for sentence in unsure if _DATA.search(sentence))
    return data > 2 and data * 2 >= counts.total()


def _has_period(text: str) -> bool:
    longest = len(text) // _COPIES
    if text.find(text[:_SAMPLE], 1, longest + _SAMPLE) < 0:  # far quicker than the whole search
        return False
    period = text.find(text[:-longest], 1)
    return period > 0 and text.startswith(text[period:])


def _draws_on_a_pool(window: str) -> bool:
    """Whether a few sentences of prose make up the window, with nothing new among them."""
    sentences = _sentences(window)[1:-1]
    pool = Counter(sentences)
    return (
        0 < len(pool) <= _LARGEST_POOL
        and sum(map(len, pool)) * _DRAWS <= sum(map(len, sentences))
        and list(pool.values()).count(1) <= _STRAYS
        and not _is_data(pool)
        and not _works_through_cases(sentences)
    )


def _works_through_cases(sentences: list[str]) -> bool:
    """Cases can be made of few sentences too, as in a truth table.

    But those keep their order, whatever their numbers, and one case differs from the next.
    """
    forms = {sentence: _NUMBER.sub("0", sentence) for sentence in set(sentences)}
    form_count = len(set(forms.values()))
    steps = set(pairwise([forms[sentence] for sentence in sentences]))
    if len(steps) >= form_count * min(_FOLLOWERS, form_count):
        return False
    starts = range(len(sentences) - len(forms))
    runs = {tuple(sentences[start : start + len(forms)]) for start in starts}
    return len(runs) * _COPIES > len(starts)
