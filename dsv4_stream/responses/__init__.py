"""OpenAI's Responses without I/O: a request to a prompt and a parser, and events to the reply."""

from dsv4_stream.errors import RequestError
from dsv4_stream.responses.request import ResponsesRequest
from dsv4_stream.responses.response import ResponseWriter
from dsv4_stream.serving.replies.errors import error_body

__all__ = ["RequestError", "ResponseWriter", "ResponsesRequest", "error_body"]
