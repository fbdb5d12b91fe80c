"""Repair the chat replies of a hosted endpoint. Only the HTTP clients need an SDK."""

from dsv4_stream.repair.clients import async_http_client, http_client
from dsv4_stream.repair.history import repair_history
from dsv4_stream.repair.replies import arepair_stream, repair_completion, repair_stream

__all__ = [
    "arepair_stream",
    "async_http_client",
    "http_client",
    "repair_completion",
    "repair_history",
    "repair_stream",
]
