"""Where a parser can be in a turn."""

from enum import Enum


class State(str, Enum):
    """The states of the machine.

    `PREFIX`, `THINKING`, `CONTENT`, `TOOL_CALLS`, `INVOKE`, `PARAMETER` and `EOS` are the main
    ones. In the others text is being held back, and they may change between releases.
    """

    PREFIX = "prefix"  # nothing but an echo of the prompt so far
    THINKING = "thinking"
    CONTENT = "content"
    TOOL_CALLS = "tool_calls"  # in a block, between invokes
    INVOKE = "invoke"  # in an invoke, between parameters
    PARAMETER = "parameter"  # in a value
    AFTER_CALLS = "after_calls"  # the block is closed
    DRAFT = "draft"  # markup in prose: held until plain prose resumes, or the turn ends
    AFTER_DRAFT = "after_draft"  # a draft and then `</think>`: a call, if the turn ends here
    IN_DOUBT = "in_doubt"  # a block that is damaged or quotes markup: held until the turn ends
    INVENTED_TURN = "invented_turn"  # the model is making up what comes next
    EOS = "eos"
