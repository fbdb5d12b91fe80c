"""Whether a model in chat mode begins to reason all the same."""

from dsv4_stream import State, StreamParser


class Opening:
    """Reads the start of a turn, and no further."""

    def __init__(self) -> None:
        self._reasons: bool | None = None
        self._parser = StreamParser("chat")

    def feed(self, text: str) -> bool | None:
        """Whether the turn opens `<think>`, or None while that is not yet clear."""
        # By characters, since the reasoning may be over again by the end of `text`.
        for character in text:
            if self._reasons is not None:
                break
            self._parser.feed(character)
            if self._parser.state is not State.PREFIX:
                self._reasons = self._parser.in_reasoning
        return self._reasons
