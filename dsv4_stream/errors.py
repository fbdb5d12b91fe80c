"""The exceptions of the library.

Those of the parser and the encoder are also the built-in type that DeepSeek's reference
script raises in their place, so `except` clauses written for that script keep working.
"""

from dsv4_stream.events import FaultKind

EXCERPT_LENGTH = 60


class FormatError(ValueError, AssertionError):
    """Strict mode met output that is not well formed.

    Attributes:
        kind: What is wrong.
        offset: Where, in characters from the start of the turn.
        excerpt: The start of the text there.
    """

    def __init__(self, kind: FaultKind, offset: int, excerpt: str) -> None:
        self.kind = kind
        self.offset = offset
        self.excerpt = excerpt[:EXCERPT_LENGTH]
        super().__init__(kind, offset, self.excerpt)

    def __str__(self) -> str:
        found = f": {self.excerpt!r}" if self.excerpt else ""
        if self.kind is FaultKind.TRUNCATED and not self.excerpt:
            found = ": the text ends without the end-of-sentence token"
        return f"{self.kind} at character {self.offset}{found} (turn strict off to recover)"


class PromptError(ValueError, AssertionError):
    """A conversation cannot be encoded.

    Attributes:
        place: A path such as `messages[3].role`.
        problem: What is wrong there.
    """

    def __init__(self, place: str, problem: str) -> None:
        self.place = place
        self.problem = problem
        super().__init__(place, problem)

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}"


class UnsupportedError(PromptError, NotImplementedError):
    """A conversation holds a role or a content part that the dialect cannot write."""


class RequestError(PromptError):
    """A request is invalid, or asks for what cannot be done. Answer it with status 400."""


class ReplyError(ValueError):
    """A reply is not what its request demands, and no try is left.

    Its call is lost, it breaks its `response_format` or a `strict` tool's schema, or it lacks a
    call that `tool_choice` forces. The message names the flaw, and may quote the reply.

    Attributes:
        code: `"lost_call"`, `"reasoning_loop"`, or `"invalid_reply"` for any other flaw.
    """

    def __init__(self, message: str, code: str = "invalid_reply") -> None:
        super().__init__(message)
        self.code = code
