"""A Messages request: its prompt, its parser, its writer and its turn."""

from __future__ import annotations

from typing import TypedDict

from typing_extensions import Unpack

from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.messages.reading import read_request
from dsv4_stream.messages.response import MessageWriter
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.turn import Answerable


class MessageOptions(TypedDict, total=False):
    """The arguments of `MessageWriter`."""

    model: str
    id: str | None
    thinking: bool
    whole_calls: bool


class MessagesRequest(Answerable):
    """A checked request. Make one with `parse`."""

    @staticmethod
    def parse(body: RawBody, dialect: DialectName = "v4") -> MessagesRequest:
        """Check a request, and write its prompt.

        Args:
            body: The request's body, as an object or as JSON.
            dialect: The model's generation.

        Raises:
            RequestError: If it is invalid, or asks for what cannot be done. Answer with a 400.
        """
        found = find_dialect(dialect)
        return MessagesRequest(read_request(body, found), found)

    def writer(self, **options: Unpack[MessageOptions]) -> MessageWriter:
        """Make a writer for the reply. `options` are arguments of `MessageWriter`."""
        own: MessageOptions = {"model": self.model, "thinking": self.is_reasoning}
        return MessageWriter(**(own | options))
