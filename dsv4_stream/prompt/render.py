"""Typed messages to the fragments of their prompt: tidy them, then lay them out."""

from __future__ import annotations

from dsv4_stream.prompt import tidying
from dsv4_stream.prompt.controls import BOS
from dsv4_stream.prompt.layout import Layout
from dsv4_stream.prompt.layout_v4 import V4Layout
from dsv4_stream.prompt.layout_v32 import V32Layout
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.style import Style


def write_prompt(
    messages: list[Message],
    style: Style,
    context: list[Message] | None = None,
    add_bos: bool = True,
) -> list[str]:
    """The fragments of a prompt. `context` comes before `messages`, and is not written."""
    dialect, earlier = style.dialect, context or []
    fragments = [BOS] if add_bos and not earlier else []
    if style.serving:
        messages = tidying.adopt_unknown_roles(messages, dialect)
    drops_reasoning = True
    if dialect.is_v32:
        turns = earlier + (tidying.sort_unmerged_results(messages) if style.serving else messages)
    else:
        earlier = tidying.merge(earlier)
        turns = earlier + tidying.merge(messages)
        tidying.sort_results(turns)
        drops_reasoning = style.drop_thinking and not any(turn.has_tools for turn in turns)
        if drops_reasoning and style.is_thinking:
            turns = tidying.drop_old_instructions(turns, dialect)
            earlier = tidying.drop_old_instructions(earlier, dialect)
    if len(turns) > len(earlier) or style.serving:
        layout: Layout = (
            V32Layout(fragments, turns, style)
            if dialect.is_v32
            else V4Layout(fragments, turns, style, drops_reasoning)
        )
        layout.write(len(earlier), len(turns))
    return fragments
