"""Where a parser can be in a turn."""

from enum import Enum


class State(str, Enum):
    """The states of the machine. Later releases may add more."""

    PREFIX = "prefix"  # nothing but an echo of the prompt so far
    THINKING = "thinking"
    CONTENT = "content"
    AFTER_DEBRIS = "after_debris"  # prose, just after markup that was dropped
    AFTER_WRAPPER = "after_wrapper"  # a block, if an invoke comes next
    AFTER_MENTION = "after_mention"  # an invoke in mid-line: a draft, if its body comes next
    AFTER_HEADER = "after_header"  # an invented turn, if a think tag comes next
    TOOL_CALLS = "tool_calls"  # in a block, between invokes
    INVOKE = "invoke"  # in an invoke, between parameters
    PARAMETER = "parameter"  # in a value
    AFTER_CLOSER = "after_closer"  # the value is over, if a tag comes next
    AFTER_INVOKE = "after_invoke"  # the call is over, unless a parameter comes next
    WRECK = "wreck"  # in a block, in what may be a damaged tag
    JSON_BODY = "json_body"
    FOREIGN_CALL = "foreign_call"  # in another model's `<tool_call>`
    AFTER_DRAFT = "after_draft"  # a block in the reasoning, then `</think>`
    AFTER_CALLS = "after_calls"  # prose written without the calls' results
    INVENTED_TURN = "invented_turn"  # the model is making up what comes next
    EOS = "eos"
