"""The token counts of one reply."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """Token counts. The prompt's include the cached ones, and the completion's the reasoning."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0


def sum_choices(choices: Sequence[Usage]) -> Usage:
    """They share one prompt, which is as cached as it was for the first to reach the engine."""
    return Usage(
        max(each.prompt_tokens for each in choices),
        sum(each.completion_tokens for each in choices),
        sum(each.reasoning_tokens for each in choices),
        min(each.cached_tokens for each in choices),
    )


def read_usage(usage: Mapping[str, Any] | Usage | None) -> Usage:
    """Counts in the shape that engines report them in. What is not a count is 0."""
    if usage is None or isinstance(usage, Usage):
        return usage or Usage()
    return Usage(
        _count(usage, "prompt_tokens"),
        _count(usage, "completion_tokens"),
        _count(usage.get("completion_tokens_details"), "reasoning_tokens"),
        _count(usage.get("prompt_tokens_details"), "cached_tokens"),
    )


def _count(fields: object, key: str) -> int:
    count = fields.get(key) if isinstance(fields, Mapping) else None
    return count if type(count) is int else 0
