"""The SGLang plugin: `--reasoning-parser dsv4_stream --tool-call-parser dsv4_stream`."""

from dsv4_stream.integrations.halves import NAME

__all__ = ["register"]


def register() -> None:
    """Make both detectors known to SGLang, which calls this in each of its processes."""
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    from dsv4_stream.integrations.sglang.hooks import register_hooks
    from dsv4_stream.integrations.sglang.reasoning_half import SglangReasoningDetector
    from dsv4_stream.integrations.sglang.tool_half import SglangToolDetector

    ReasoningParser.DetectorMap[NAME] = SglangReasoningDetector
    FunctionCallParser.ToolCallParserEnum[NAME] = SglangToolDetector
    register_hooks()
