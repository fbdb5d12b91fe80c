"""Chat Completions without I/O: a request to a prompt and a parser, and events to chunks."""

from dsv4_stream.chat.request import ChatRequest
from dsv4_stream.chat.response import ChunkWriter
from dsv4_stream.errors import RequestError
from dsv4_stream.serving.replies.errors import error_body

__all__ = ["ChatRequest", "ChunkWriter", "RequestError", "error_body"]
