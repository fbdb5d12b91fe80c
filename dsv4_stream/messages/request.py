"""A Messages request: its prompt, its parser, its writer and its turn."""

from __future__ import annotations

from typing import TypedDict

from typing_extensions import Unpack

from dsv4_stream.format.dialects import DialectName, find_dialect
from dsv4_stream.messages.reading import read_request
from dsv4_stream.messages.response import MessageWriter
from dsv4_stream.prompt.ids import PromptTokenizer
from dsv4_stream.serving.bodies import RawBody
from dsv4_stream.serving.plan import Plan
from dsv4_stream.serving.steering import Rules
from dsv4_stream.serving.turn import Turn, TurnOptions


class MessageOptions(TypedDict, total=False):
    """The arguments of `MessageWriter`."""

    model: str
    id: str | None
    thinking: bool
    whole_calls: bool


class MessagesRequest(Plan):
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

    def turn(
        self, tokenizer: PromptTokenizer | None, **options: Unpack[TurnOptions]
    ) -> MessagesTurn:
        """Begin the reply: a `Turn`, with thinking budgets, forced calls and second tries.

        Args:
            tokenizer: The model's, or None if your engine takes and gives only text.
            **options: See `TurnOptions`.

        Raises:
            RequestError: If a schema that the reply must match is invalid.
        """
        return MessagesTurn(self, tokenizer, Rules(**options))


class MessagesTurn(Turn[MessagesRequest]):
    """The `Turn` of a `MessagesRequest`."""

    def writer(self, **options: Unpack[MessageOptions]) -> MessageWriter:
        """Like the request's `writer`, but its `usage` is filled in."""
        return self._with_usage(self.request.writer(**options))
