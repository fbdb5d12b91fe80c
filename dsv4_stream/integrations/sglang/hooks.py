"""What SGLang's detectors are not told, brought to them through its plugin hooks.

They are called in every SGLang that has this package beside it, and change
nothing unless both of our halves are selected.
"""

from typing import Any

from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_serving

from dsv4_stream.integrations.halves import NAME
from dsv4_stream.integrations.halves.request import declared
from dsv4_stream.integrations.sglang.reasoning_half import SglangReasoningDetector

_REQUESTS = (ChatCompletionRequest, ResponsesRequest)


def register_hooks() -> None:
    for kind in _REQUESTS:
        _run_after(kind, "to_sampling_params", _keep_eos_in_text)
    _run_after(ReasoningParser, "__init__", _show_request)


def _run_after(owner: type, method: str, hook: object) -> None:
    HookRegistry.register(f"{owner.__module__}.{owner.__name__}.{method}", hook, HookType.AFTER)


def _keep_eos_in_text(sampling: dict[str, Any], request: Any, *_: Any, **__: Any) -> None:
    """Detectors get no ids and no finish reason, so only the text can show a cut."""
    if not _has_both_halves():
        return
    if isinstance(request, ChatCompletionRequest):
        # Otherwise the tool half gets the reasoning, and runs what the model only considered.
        request.separate_reasoning = True
    # The same switch would put the client's own stops into the reply.
    if not any(sampling.get(key) for key in ("stop", "stop_token_ids", "stop_regex")):
        sampling.update(no_stop_trim=True, skip_special_tokens=False)


def _show_request(
    _result: None,
    parser: Any,
    model_type: object = None,
    stream_reasoning: object = None,
    force_reasoning: object = None,
    request: Any = None,
    *_: Any,
    **__: Any,
) -> None:
    """Only the tools can tell whether a block that ends the reasoning is a call."""
    is_ours = isinstance(parser.detector, SglangReasoningDetector)
    if is_ours and isinstance(request, _REQUESTS) and _has_both_halves():
        holders = [request, *getattr(request, "messages", ())]
        tools = [tool for holder in holders for tool in getattr(holder, "tools", None) or ()]
        parser.detector.serve(declared(tools))


def _has_both_halves() -> bool:
    try:
        serving = get_serving()
    except ValueError:  # no server runs in this process
        return False
    return bool(serving.reasoning_parser == serving.tool_call_parser == NAME)
