"""The rules of DeepSeek's documented `deepseek-reasoner` API."""

from dsv4_stream.chat.body import Body, RequestError
from dsv4_stream.chat.request import is_thinking
from dsv4_stream.gateway.errors import ApiError

MODEL = "deepseek-reasoner"
REASONING_TOKENS = 32_768
DEFAULT_ANSWER_TOKENS = 4_096
_MOST_ANSWER_TOKENS = 8_192
_WITHOUT_EFFECT = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


def restrict(body: Body) -> Body:
    """Refuse what that API refuses, and remove what it ignores."""
    if body.model != MODEL:
        raise ApiError(404, "model_not_found", f"the only model is {MODEL}", "model")
    for index, message in enumerate(body.messages):
        for key in ("reasoning_content", "reasoning"):
            if getattr(message, key) is not None and not message.prefix:
                problem = f"{MODEL} takes no reasoning as input; remove it from the message"
                raise RequestError(f"messages[{index}].{key}", problem)
        if message.tool_calls or message.role == "tool":
            raise RequestError(f"messages[{index}]", f"{MODEL} does not support tools")
    for key in ("max_tokens", "max_completion_tokens"):
        if (getattr(body, key) or 0) > _MOST_ANSWER_TOKENS:
            raise RequestError(key, f"must be at most {_MOST_ANSWER_TOKENS}")
    if body.tools:
        raise RequestError("tools", f"{MODEL} does not support tools")
    if body.response_format is not None and body.response_format.type != "text":
        raise RequestError("response_format", f"{MODEL} does not support JSON output")
    if not is_thinking(body):
        by_effort = body.thinking is None and body.reasoning_effort == "none"
        raise RequestError(
            "reasoning_effort" if by_effort else "thinking", f"{MODEL} always thinks"
        )
    return body.model_copy(update=dict.fromkeys(_WITHOUT_EFFECT))
