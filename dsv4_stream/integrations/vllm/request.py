"""What a vLLM request, of Chat Completions or Responses, means for parsing."""

from typing import Any

from vllm.tool_parsers.utils import get_function_tools

from dsv4_stream.integrations.halves.request import Tools, declared


def declared_tools(request: Any) -> Tools:
    return declared(get_function_tools(request.tools or [])) if allows_calls(request) else []


def allows_calls(request: Any) -> bool:
    return bool(request.tool_choice != "none")


def keep_eos_in_text(request: Any) -> None:
    """A whole reply comes with no ids and no finish reason, so without EOS it counts as cut."""
    # The same switch would put the client's own stops into the reply.
    if not request.stop and not getattr(request, "stop_token_ids", None):
        request.include_stop_str_in_output = True
