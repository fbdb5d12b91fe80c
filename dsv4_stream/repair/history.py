"""Earlier answers without their leaked markup, which the model would imitate."""

from collections.abc import Iterable
from typing import Any, TypeVar

from dsv4_stream.events import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.repair.objects import changed, get
from dsv4_stream.repair.texts import REASONING_KEYS, Text

_T = TypeVar("_T")


def repair_history(messages: Iterable[_T]) -> list[_T]:
    """Remove leaked markup from the content and the reasoning of assistant messages.

    A leaked call is removed and not restored, since it never ran and has no result. Quotations
    stay, and so do `tool_calls` and a message with `prefix`, which the model is to continue.

    Args:
        messages: Dicts, or an SDK's message objects. None of them is modified.

    Returns:
        A new list. It has a copy of each message that changed, and the others themselves.
    """
    return [
        _clean_message(each)
        if get(each, "role") == "assistant" and not get(each, "prefix")
        else each
        for each in messages
    ]


def _clean_message(message: _T) -> _T:
    is_answered = bool(get(message, "tool_calls") or str(get(message, "content") or "").strip())
    changes = {}
    for key in (*REASONING_KEYS, "content"):
        given = get(message, key)
        cleaned = _clean(given, key != "content", is_answered)
        if cleaned != given:
            changes[key] = cleaned
    return changed(message, changes)


def _clean(given: Any, is_reasoning: bool, is_answered: bool) -> Any:
    if isinstance(given, list):
        texts = [_clean(get(part, "text"), is_reasoning, is_answered) for part in given]
        return [
            part if text == get(part, "text") else changed(part, {"text": text})
            for part, text in zip(given, texts, strict=True)
        ]
    if not (isinstance(given, str) and DSML in given):
        return given
    text = Text(None, is_reasoning)
    cleaned = text.feed(given)
    cleaned += text.end_as_draft() if is_reasoning and is_answered else text.finish("stop")
    # With no tools to tell by, a block that prose follows may be an example.
    is_example = any(fault.kind is FaultKind.TEXT_AFTER_BLOCK for fault in text.faults)
    return given if is_example else cleaned
