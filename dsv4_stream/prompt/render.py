"""Typed messages to the fragments of their prompt: tidy them, then lay them out."""

from dsv4_stream.prompt import tidying
from dsv4_stream.prompt.controls import BOS
from dsv4_stream.prompt.layout import Layout
from dsv4_stream.prompt.layout_v4 import V4Layout
from dsv4_stream.prompt.layout_v32 import V32Layout
from dsv4_stream.prompt.messages import Message
from dsv4_stream.prompt.style import Style


def lay_out(
    messages: list[Message],
    style: Style,
    context: list[Message],
    add_bos: bool,
    notes_origins: bool = False,
) -> Layout:
    """The layout that has written `messages`. `context` comes before them, and is not written."""
    dialect = style.dialect
    add_bos = add_bos and not context
    layout: Layout
    if dialect.is_v32:
        turns = context + (tidying.sort_unmerged_results(messages) if style.serving else messages)
        layout = V32Layout(turns, style)
    else:
        context = tidying.merge(context)
        turns = context + tidying.merge(messages)
        tidying.sort_results(turns)
        drops_reasoning = style.drop_thinking and not any(turn.has_tools for turn in turns)
        if drops_reasoning and style.is_thinking:
            turns = tidying.drop_old_instructions(turns, dialect)
            context = tidying.drop_old_instructions(context, dialect)
        layout = V4Layout(turns, style, drops_reasoning)
    layout.notes_origins = notes_origins
    if add_bos:
        layout.fragments.append(BOS)
    if len(turns) > len(context) or style.serving:
        layout.write(len(context), len(turns))
    return layout
