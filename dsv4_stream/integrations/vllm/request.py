"""What a vLLM request, of Chat Completions or Responses, means for parsing."""

from typing import Any, Literal

from vllm.tool_parsers.utils import get_function_tools

from dsv4_stream import Event, StreamParser
from dsv4_stream.dialects import EOS


def declared_tools(request: Any) -> list[object] | None:
    """The tools as the model saw them, or None if it saw none."""
    functions = [
        getattr(tool, "function", tool) for tool in get_function_tools(request.tools or [])
    ]
    return [{"name": each.name, "parameters": each.parameters} for each in functions] or None


def allows_calls(request: Any) -> bool:
    return bool(request.tool_choice != "none")


def keep_eos_in_text(request: Any) -> None:
    """A whole reply comes with no ids and no finish reason, so only its text can show a cut."""
    # The same switch would put the client's own stops into the reply.
    if not request.stop and not getattr(request, "stop_token_ids", None):
        request.include_stop_str_in_output = True


def parse_whole(thinking_mode: str, text: str, request: Any) -> list[Event]:
    parser = StreamParser(thinking_mode, tools=declared_tools(request))
    return parser.feed(text.removesuffix(EOS)) + parser.finish(_ending(text, request))


def _ending(text: str, request: Any) -> Literal["stop", "length"] | None:
    if text.endswith(EOS):
        return "stop"
    eos_would_show = request.include_stop_str_in_output and not request.skip_special_tokens
    return "length" if eos_would_show else None
