"""Where a parser can be in a turn."""

from enum import Enum


class State(str, Enum):
    """The states of the machine. Later releases may add more."""

    PREFIX = "prefix"  # nothing but an echo of the prompt so far
    THINKING = "thinking"
    CONTENT = "content"
    AFTER_DEBRIS = "after_debris"  # prose, just after markup that was dropped
    AFTER_WRAPPER = "after_wrapper"  # a block, if an invoke comes next
    TOOL_CALLS = "tool_calls"  # in a block, between invokes
    INVOKE = "invoke"  # in an invoke, between parameters
    PARAMETER = "parameter"  # in a value
    AFTER_CLOSER = "after_closer"  # the value is over, if a tag comes next
    JSON_BODY = "json_body"
    AFTER_DRAFT = "after_draft"  # a block in the reasoning, then `</think>`
    AFTER_CALLS = "after_calls"  # prose written without the calls' results
    INVENTED_TURN = "invented_turn"  # the model is making up what comes next
    EOS = "eos"
