"""A Messages request: its prompt, its parser, its writer and its turn."""

from typing import TypedDict

from typing_extensions import Unpack

from dsv4_stream.messages.reading import read_request
from dsv4_stream.messages.response import MessageWriter
from dsv4_stream.serving.turns.turn import Answerable


class MessageOptions(TypedDict, total=False):
    """The arguments of `MessageWriter`."""

    model: str
    id: str | None
    thinking: bool
    whole_calls: bool


class MessagesRequest(Answerable):
    """A checked request. Make one with `parse`."""

    _read = staticmethod(read_request)

    def writer(self, **options: Unpack[MessageOptions]) -> MessageWriter:
        """Make a writer for the reply. `options` are arguments of `MessageWriter`."""
        own: MessageOptions = {"model": self.model, "thinking": self.is_reasoning}
        return MessageWriter(**(own | options))
