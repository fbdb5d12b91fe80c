"""Joining a second try to a turn that lost its call, so that the client sees one turn."""

from typing import Any

from dsv4_stream.repair.choices import Choice


def add_usage(first: Any, second: Any) -> Any:
    """The sum of each count in two `usage` objects, however nested."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: add_usage(first.get(key), second.get(key)) for key in {**first, **second}}
    if type(first) in (int, float) and type(second) in (int, float):
        return first + second
    return second if first is None else first


def end_with(ending: dict[str, Any], first: Choice, second: Choice) -> dict[str, Any]:
    """The last streamed choice of the `first` try, with what the `second` adds to it."""
    delta = dict(ending.get("delta") or {})
    fields = [(key, first.reasoning, second.reasoning) for key in first.reasoning_keys]
    for key, sent, again in [*fields, ("content", first.content, second.content)]:
        old, new = "".join(sent.shown).strip(), "".join(again.shown).lstrip()
        if new.startswith(old):
            more = new.removeprefix(old)
        else:  # other words before a call say the same again, but an answer is news
            is_answer = not (second.calls or second.has_lost_its_call())
            is_news = key == "content" and is_answer and not old.startswith(new)
            more = "\n\n" + new if is_news else ""
        if more.strip():
            delta[key] = (delta.get(key) or "") + more
    if second.calls:
        delta["tool_calls"] = second.numbered_calls()
    return {**ending, "delta": delta}
