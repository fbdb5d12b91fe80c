"""Earlier answers without their leaked markup, which the model would imitate."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from dsv4_stream.format.tags import MARKER_WORD, STRING_ATTRIBUTE
from dsv4_stream.repair.objects import changed, fields_of
from dsv4_stream.repair.reasoning import DETAILS, REASONING_KEYS
from dsv4_stream.repair.texts import Offer, Text, tools_named_in

_T = TypeVar("_T")


def repair_history(messages: Iterable[_T], tools: Sequence[object] | None = None) -> list[_T]:
    """Remove leaked markup from the content and the reasoning of assistant messages.

    A leaked call is removed and not restored, since it never ran and has no result. Quotations
    stay, and so do `tool_calls` and a message with `prefix`, which the model is to continue.

    Args:
        messages: Dicts, or an SDK's message objects. None of them is modified.
        tools: The request's tools. Without them, any name may be that of a tool.

    Returns:
        A new list. It has a copy of each message that changed, and the others themselves.
    """
    return [_clean_message(each, tools) for each in messages]


def _clean_message(message: _T, tools: Sequence[object] | None) -> _T:
    fields, changes = fields_of(message), {}
    if fields.get("role") != "assistant" or fields.get("prefix"):
        return message
    for key in (*REASONING_KEYS, DETAILS, "content"):
        given = fields.get(key)
        if given and (cleaned := _clean(given, key != "content", fields, tools)) != given:
            changes[key] = cleaned
    return changed(message, changes)


def _clean(
    given: Any, is_reasoning: bool, message: dict[str, Any], tools: Sequence[object] | None
) -> Any:
    if isinstance(given, list):
        texts = [fields_of(part).get("text") for part in given]
        cleaned = [_clean(text, is_reasoning, message, tools) for text in texts]
        return [
            part if new == old else changed(part, {"text": new})
            for part, old, new in zip(given, texts, cleaned, strict=True)
        ]
    if not (isinstance(given, str) and (MARKER_WORD in given or STRING_ATTRIBUTE in given)):
        return given
    text = Text(Offer(tools or tools_named_in(given)), is_reasoning)
    shown, has_calls = text.feed(given), bool(message.get("tool_calls"))
    if is_reasoning and (has_calls or str(message.get("content") or "").strip()):
        return shown + text.end_as_draft()
    return shown + text.finish("stop", has_calls)
