"""Repair the chat replies of a hosted endpoint that leaks DSML. It needs no SDK."""

from dsv4_stream.repair.history import repair_history
from dsv4_stream.repair.replies import arepair_stream, repair_completion, repair_stream

__all__ = ["arepair_stream", "repair_completion", "repair_history", "repair_stream"]
