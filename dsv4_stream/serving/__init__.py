"""What all protocols share: a neutral request, its turn, and the parts of its reply.

A protocol reads a body into a `Request` with the rules in `requests/`, where a `Plan` also writes
its prompt. A `Turn`, in `turns/`, samples the reply in as many completions as it needs. The
protocol's writer then makes a stream or a whole answer of the events, with the help of `replies/`.
"""

from dsv4_stream.errors import ReplyError
from dsv4_stream.loops import LoopWatch
from dsv4_stream.serving.replies.usage import Usage
from dsv4_stream.serving.turns.completion import Completion
from dsv4_stream.serving.turns.grammar import Grammar
from dsv4_stream.serving.turns.turn import Turn, TurnOptions

__all__ = ["Completion", "Grammar", "LoopWatch", "ReplyError", "Turn", "TurnOptions", "Usage"]
