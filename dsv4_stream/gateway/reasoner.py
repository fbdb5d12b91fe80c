"""The rules of DeepSeek's documented `deepseek-reasoner` API."""

from dataclasses import replace

from dsv4_stream.errors import RequestError
from dsv4_stream.gateway.errors import ApiError
from dsv4_stream.serving.request import Request

MODEL = "deepseek-reasoner"
REASONING_TOKENS = 32_768
DEFAULT_ANSWER_TOKENS = 4_096
_MOST_ANSWER_TOKENS = 8_192
_WITHOUT_EFFECT = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


def restrict(request: Request) -> Request:
    """Refuse what that API refuses, and remove what it ignores."""
    if request.model != MODEL:
        raise ApiError(404, "model_not_found", f"the only model is {MODEL}", "model")
    for message in request.messages:
        if message.reasoning:
            problem = f"{MODEL} takes no reasoning as input; remove it from the message"
            raise RequestError(message.place(".reasoning_content"), problem)
        if message.calls or message.role == "tool":
            raise RequestError(message.place(""), f"{MODEL} does not support tools")
    if (request.max_tokens or 0) > _MOST_ANSWER_TOKENS:
        raise RequestError(request.place("max_tokens"), f"must be at most {_MOST_ANSWER_TOKENS}")
    if request.tools:
        raise RequestError(request.place("tools"), f"{MODEL} does not support tools")
    if request.response_format is not None:
        raise RequestError(
            request.place("response_format"), f"{MODEL} does not support JSON output"
        )
    if not request.thinking:
        raise RequestError(request.place("thinking"), f"{MODEL} always thinks")
    sampling = {key: value for key, value in request.sampling.items() if key not in _WITHOUT_EFFECT}
    return replace(request, sampling=sampling)
