"""The vLLM plugin: `--reasoning-parser dsv4_stream --tool-call-parser dsv4_stream`.

vLLM parses a reply with two objects that share nothing. `reasoning_half` reads
up to the end of the reasoning, and hands the raw rest to `tool_half`.
"""

__all__ = ["register"]

_NAME = "dsv4_stream"


def register() -> None:
    """Make both parsers known to vLLM, which calls this in each of its processes."""
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    ReasoningParserManager.register_lazy_module(
        _NAME, f"{__name__}.reasoning_half", "ReasoningHalf"
    )
    ToolParserManager.register_lazy_module(_NAME, f"{__name__}.tool_half", "ToolHalf")
