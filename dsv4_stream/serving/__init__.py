"""What all protocols share: a neutral request, its prompt and parser, and its turn.

A protocol checks a body (`bodies.py`) and reads it into a `Request` (`request.py`), using
`history.py`, `tools.py` and `thinking.py` for every rule that is not its own. A `Plan`
(`plan.py`) turns the request into segments and parsers. A `Turn` (`turn.py`) samples the reply
in as many completions as `steering.py` asks for. The protocol's writer then turns events into
its stream, or a `Reply` (`reply.py`) into its whole answer.
"""

from dsv4_stream.serving.checks import ReplyError
from dsv4_stream.serving.grammar import Grammar
from dsv4_stream.serving.turn import Completion, Turn, TurnOptions
from dsv4_stream.serving.usage import Usage

__all__ = ["Completion", "Grammar", "ReplyError", "Turn", "TurnOptions", "Usage"]
