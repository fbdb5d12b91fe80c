"""Anthropic's Messages without I/O: a request to a prompt and a parser, and events to a reply."""

from dsv4_stream.errors import RequestError
from dsv4_stream.messages.errors import error_body
from dsv4_stream.messages.request import MessagesRequest
from dsv4_stream.messages.response import MessageWriter

__all__ = ["MessageWriter", "MessagesRequest", "RequestError", "error_body"]
