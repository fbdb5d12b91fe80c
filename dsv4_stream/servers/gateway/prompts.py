"""Prompts as a backend takes them: ids if there is a tokenizer, else text."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from dsv4_stream.servers.errors import ApiError
from dsv4_stream.serving.turns.completion import Completion

_IDS_AT_ONCE = 20_000  # between two parts, the event loop can have the GIL
# Only the engine reads an image's size. V4.1's configuration allows it this many tokens.
TOKENS_PER_IMAGE = 1024
_MOST_PER_IMAGE = 4 * TOKENS_PER_IMAGE  # an operator may raise that


class Prompt(NamedTuple):
    """Already JSON, since writing a million ids on the event loop would stall every stream."""

    json: bytes  # a string, or an array of ids
    # Its number of tokens. For ids with no images, the two are the same.
    least: int
    most: int
    images: Sequence[str] = ()

    def check_count(self, counted: int) -> None:
        """Raise if the backend's own count shows that it answered some other prompt."""
        if self.least <= counted <= self.most + 1:  # it may add a BOS
            return
        if counted < self.least and self.images:
            sent, cause = f"at least {self.least}", "it cuts prompts, or ignores images"
        elif counted < self.least:
            sent, cause = f"at least {self.least}", "it cuts prompts, or cannot read token ids"
        else:
            sent, cause = f"at most {self.most}", "it wraps prompts in a chat template of its own"
        problem = f"the backend counted {counted} tokens in a prompt of {sent}: {cause}"
        raise ApiError(502, "backend_changed_prompt", problem)


def write_prompt(completion: Completion, as_ids: bool) -> Prompt:
    if not as_ids:
        segments = completion.segments
        controls = sum(segment.is_control for segment in segments)
        size = sum(len(text.encode()) for text, is_control in segments if not is_control)
        return Prompt(to_json("".join([each.text for each in segments])), controls, controls + size)
    ids = completion.ids
    parts = [to_json(ids[at : at + _IDS_AT_ONCE])[1:-1] for at in range(0, len(ids), _IDS_AT_ONCE)]
    images = completion.images
    least, most = len(ids) + len(images), len(ids) + len(images) * _MOST_PER_IMAGE
    return Prompt(b"[%b]" % b",".join(parts), least, most, images)
