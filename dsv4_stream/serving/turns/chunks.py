"""What an engine streams, whichever engine it is."""

import re
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple, final

from dsv4_stream.format.dialects import DSML, EOS, THINK_END
from dsv4_stream.format.segments import Segment

# "matched" is a stop string that the engine was offered, and has left in the text.
Ending = Literal["stop", "length", "matched"]

_CONTROLS: Final = re.compile(f"({THINK_END}|{EOS}|(?:(?<=<)|(?<=</)){DSML})")


class Logprob(NamedTuple):
    token: str
    value: float
    data: bytes  # a token may be part of a character
    rivals: Sequence["Logprob"] = ()  # the likeliest tokens at its place


@final
class Chunk:
    """The next part of a completion. Its counts are the completion's so far, where known."""

    def __init__(
        self,
        text: str = "",
        ending: Ending | None = None,
        token_ids: list[int] | None = None,
        logprobs: Sequence[Logprob] = (),
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        cached_tokens: int | None = None,
    ) -> None:
        self.text = text
        self.ending = ending
        self.token_ids = token_ids
        self.logprobs = logprobs
        self.prompt_tokens = prompt_tokens
        self.completion_tokens = completion_tokens
        self.cached_tokens = cached_tokens


def sampled_segments(text: str) -> list[Segment]:
    """A model's own text, with the control tokens that a turn can hold."""
    parts = enumerate(_CONTROLS.split(text))
    return [Segment(part, index % 2 == 1) for index, part in parts if part]
