"""The kinds of fault, and how to tell the model of one."""

from enum import Enum
from typing import Final, Literal

Effect = Literal["repaired", "dropped", "shown"]
"""What became of a fault's text: it was repaired, dropped, or shown as ordinary text."""


class FaultKind(str, Enum):
    """The ways in which model output goes wrong. `docs/recovery.md` shows each."""

    MISSPELT_CLOSER = "misspelt-closer"
    RUNAWAY_NAME = "runaway-name"
    MISSPELT_WRAPPER = "misspelt-wrapper"
    MISSING_WRAPPER = "missing-wrapper"
    MARKER_VARIANT = "marker-variant"
    MARKER_STRIPPED = "marker-stripped"
    MIXED_DIALECT = "mixed-dialect"
    LOOSE_LAYOUT = "loose-layout"
    ATTRIBUTE_SYNTAX = "attribute-syntax"
    MISSING_STRING_ATTR = "missing-string-attr"
    SELF_CLOSING_INVOKE = "self-closing-invoke"
    JSON_BODY = "json-body"
    BAD_JSON_VALUE = "bad-json-value"
    WRAPPED_ARGUMENTS = "wrapped-arguments"
    DUPLICATE_PARAM = "duplicate-param"
    MISSING_CLOSER = "missing-closer"
    UNREADABLE_CALL = "unreadable-call"
    CALL_IN_REASONING = "call-in-reasoning"
    UNCLOSED_REASONING = "unclosed-reasoning"
    THINK_TAGS = "think-tags"
    STRAY_MARKUP = "stray-markup"
    TEXT_AFTER_BLOCK = "text-after-block"
    SEVERAL_BLOCKS = "several-blocks"
    REPETITION_LOOP = "repetition-loop"
    TRUNCATED = "truncated"
    DAMAGED_TAG = "damaged-tag"
    WRONG_TAG_WORD = "wrong-tag-word"
    SPLIT_TAG = "split-tag"
    BARE_INVOKE_CLOSER = "bare-invoke-closer"
    BOTCHED_CLOSER = "botched-closer"
    SWALLOWED_PARAMETER = "swallowed-parameter"
    NESTED_PARAMETERS = "nested-parameters"
    ABANDONED_VALUE = "abandoned-value"
    MID_LINE_INVOKE = "mid-line-invoke"
    FOREIGN_CALL = "foreign-call"
    UNVOUCHED_CALL = "unvouched-call"
    SURPLUS_CALL = "surplus-call"
    INVENTED_TURN = "invented-turn"
    AFTER_LOST_CALL = "after-lost-call"
    REASONING_LOOP = "reasoning-loop"
    LEAKED_CALL = "leaked-call"

    def __str__(self) -> str:
        return str(self.value)


# They quote nothing that the model wrote, so they are safe in a prompt and in a log.
_PROBLEMS: Final = {
    "misspelt-closer": "A closing tag was misspelt",
    "runaway-name": "The name in a tag had no closing quote and bracket",
    "misspelt-wrapper": "The tag that opens the tool calls was misspelt",
    "missing-wrapper": "The tag that opens the tool calls was missing",
    "marker-variant": "The marker in a tag was misspelt",
    "marker-stripped": "A tag lacked its marker",
    "mixed-dialect": "A tag was spelt as for another model",
    "loose-layout": "A tag did not stand on a line of its own",
    "attribute-syntax": 'An attribute was not written as key="value"',
    "missing-string-attr": 'A parameter lacked string="true" or string="false"',
    "self-closing-invoke": "An invoke tag closed itself",
    "json-body": "A tool call held JSON in place of parameter tags",
    "bad-json-value": "A value that is not a string was not valid JSON",
    "wrapped-arguments": "The arguments of a tool call were wrapped in one parameter",
    "duplicate-param": "A parameter was given twice",
    "missing-closer": "A closing tag was missing",
    "unreadable-call": "A tool call could not be read",
    "call-in-reasoning": "A tool call was made inside the reasoning",
    "unclosed-reasoning": "The reasoning was never closed",
    "think-tags": "A think tag was out of place",
    "stray-markup": "A tag stood outside any tool call",
    "text-after-block": "Text followed the tool calls before their results had come",
    "several-blocks": "The tool calls were in several blocks",
    "repetition-loop": "A tag was repeated",
    "truncated": "The output was cut off",
    "damaged-tag": "A tag was damaged",
    "wrong-tag-word": "A tag had the wrong word",
    "split-tag": "A tag was split over two lines",
    "bare-invoke-closer": "The tag that closes an invoke lacked its word",
    "botched-closer": "The tag that closes a value was damaged",
    "swallowed-parameter": "A parameter began before the last one was closed",
    "nested-parameters": "A value held parameter tags in place of JSON",
    "abandoned-value": "A value was left unfinished",
    "mid-line-invoke": "A tool call began in the middle of a line",
    "foreign-call": "A tool call was written in another model's format",
    "unvouched-call": "A malformed tool call did not fit any of the tools",
    "surplus-call": "There were more tool calls than are allowed",
    "invented-turn": "The output went on into another turn",
    "after-lost-call": "A tool call came after one that could not be run",
    "reasoning-loop": "The reasoning kept repeating itself",
    "leaked-call": "The host sent a tool call as text",
}
_OUTCOMES: Final = {
    "repaired": "this was repaired",
    "dropped": "that part was discarded, and no call in it was run",
    "shown": "it was treated as text, and no call in it was run",
}


def describe(kind: FaultKind, effect: Effect) -> str:
    return f"{_PROBLEMS[kind]}; {_OUTCOMES[effect]}."
