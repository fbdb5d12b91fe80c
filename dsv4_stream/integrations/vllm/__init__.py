"""The vLLM plugin: `--reasoning-parser dsv4_stream --tool-call-parser dsv4_stream`."""

from dsv4_stream.integrations.halves import NAME

__all__ = ["register"]


def register() -> None:
    """Make both parsers known to vLLM, which calls this in each of its processes."""
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    ReasoningParserManager.register_lazy_module(
        NAME, f"{__name__}.reasoning_half", "VllmReasoningParser"
    )
    ToolParserManager.register_lazy_module(NAME, f"{__name__}.tool_half", "VllmToolParser")
