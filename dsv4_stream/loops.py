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

# Lengths are in characters. A loop fills a window at most `_WINDOW + _STRIDE` after its start.
_STRIDE: Final = 3072
_WINDOW: Final = 4 * _STRIDE
_SAMPLE: Final = 256
_COPIES: Final = 4  # more than three drafts of one file
_LARGEST_POOL: Final = 64
_STRAYS: Final = 4  # sentences that a window may hold just once, by the luck of the draw
_FOLLOWERS: Final = 2.5  # of a sentence, on average. A case that goes one of two ways has fewer.

# The dot in `3.14` or `os.path` ends nothing.
_SENTENCE_END: Final = re.compile(r"[\n。！？.!?](?<![.!?](?=[a-z0-9_]))")
_NUMBER: Final = re.compile(r"\d+")
# No letter at all, the end of a line of code or JSON, or the cells of a row.
_DATA: Final = re.compile(r"""^[\W\d_]*$|[,;"'(){}\[\]>|]$|\S[,;|\t]\S| \| """)


@mypyc_attr(serializable=True)
class LoopWatch:
    """Tells when reasoning has begun to repeat itself without end.

    Feed it one turn's reasoning, in pieces of any size. It holds a bounded part of the text, and
    can be copied and pickled.
    """

    def __init__(self) -> None:
        self._window = ""
        self._unread: list[str] = []
        self._until_look = _WINDOW
        self._has_looped = False

    def feed(self, text: str) -> bool:
        """Take the next piece, and say whether the text so far has fallen into a loop.

        Once that is true, it stays true.
        """
        if text and not self._has_looped:
            self._unread.append(text)
            self._until_look -= len(text)
            if self._until_look <= 0:
                self._look()
        return self._has_looped

    def __copy__(self) -> "LoopWatch":
        return copy.deepcopy(self)

    def _look(self) -> None:
        text = self._window + "".join(self._unread)
        self._unread.clear()
        while self._until_look <= 0 and not self._has_looped:
            end = len(text) + self._until_look
            self._has_looped = _is_loop(text[end - _WINDOW : end])
            self._until_look += _STRIDE
        self._window = text[-_WINDOW:]


def _is_loop(window: str) -> bool:
    return not _ends_in_news(window) and (_has_period(window) or _draws_on_a_pool(window))


def _ends_in_news(window: str) -> bool:
    """The cheap test, which rules out most windows. In a loop, one sentence may be new by luck."""
    sentences = _SENTENCE_END.split(window[-_SAMPLE:])
    allowed = 1 if len(sentences) > 1 else 0
    for sentence in sentences:
        if window.find(sentence, 0, -_SAMPLE) < 0:
            if not allowed:
                return True
            allowed -= 1
    return False


def _has_period(window: str) -> bool:
    period = window.find(window[: -(len(window) // _COPIES)], 1)
    return period > 0 and window.startswith(window[period:])


def _draws_on_a_pool(window: str) -> bool:
    """Whether a few sentences of prose make up the window, with nothing new among them."""
    whole = _SENTENCE_END.split(window)[1:-1]
    sentences = list(filter(None, map(str.strip, whole)))
    pool = Counter(sentences)
    return (
        0 < len(pool) <= _LARGEST_POOL
        and sum(map(len, pool)) * _COPIES <= sum(map(len, sentences))
        and list(pool.values()).count(1) <= _STRAYS
        and sum(pool[sentence] for sentence in pool if _DATA.search(sentence)) * 2 < len(sentences)
        and not _works_through_cases(sentences)
    )


def _works_through_cases(sentences: list[str]) -> bool:
    """Cases can be made of few sentences too, as in a truth table.

    But those keep their order, whatever their numbers, and one case differs from the next.
    """
    forms = {sentence: _NUMBER.sub("0", sentence) for sentence in set(sentences)}
    form_count = len(set(forms.values()))
    steps = set(pairwise(forms[sentence] for sentence in sentences))
    if len(steps) >= form_count * min(_FOLLOWERS, form_count):
        return False
    starts = range(len(sentences) - len(forms))
    runs = {tuple(sentences[start : start + len(forms)]) for start in starts}
    return len(runs) * _COPIES > len(starts)
