"""The rules of DeepSeek's documented `deepseek-reasoner` API."""

from dataclasses import replace

from dsv4_stream.errors import RequestError
from dsv4_stream.prompt.messages import Message
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.serving.requests.request import Request
from dsv4_stream.serving.turns.steering import TurnRules

MODEL = "deepseek-reasoner"
_REASONING_TOKENS = 32_768
_DEFAULT_ANSWER_TOKENS = 4_096
_MOST_ANSWER_TOKENS = 8_192
_CLOSING_TOKENS = 2  # `</think>` and EOS, which neither limit counts
_WITHOUT_EFFECT = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


def restrict(request: Request) -> Request:
    """Refuse what that API refuses, and remove what it ignores."""
    if request.model != MODEL:
        raise ApiError(404, "model_not_found", f"the only model is {MODEL}", "model")
    for message in request.messages:
        if message.reasoning:
            problem = f"{MODEL} takes no reasoning as input; remove it from the message"
            raise RequestError(_place(request, message, ".reasoning_content"), problem)
        if message.calls or message.role == "tool":
            raise RequestError(_place(request, message, ""), f"{MODEL} does not support tools")
    if (request.max_tokens or 0) > _MOST_ANSWER_TOKENS:
        raise RequestError(request.place("max_tokens"), f"must be at most {_MOST_ANSWER_TOKENS}")
    for field, is_asked_for, problem in (
        ("tools", request.tools, "does not support tools"),
        ("response_format", request.response_format is not None, "does not support JSON output"),
        ("logprobs", request.logprobs is not None, "has no log probabilities"),
        ("choices", request.choices > 1, "gives one choice"),
        ("thinking", not request.thinking, "always thinks"),
    ):
        if is_asked_for:
            raise RequestError(request.place(field), f"{MODEL} {problem}")
    sampling = {key: value for key, value in request.sampling.items() if key not in _WITHOUT_EFFECT}
    return replace(request, sampling=sampling, thinking_budget=None)


def rules(request: Request, usual: TurnRules) -> TurnRules:
    """Its `max_tokens` is the answer's alone."""
    answer = request.max_tokens or _DEFAULT_ANSWER_TOKENS
    both = min(_REASONING_TOKENS + answer + _CLOSING_TOKENS, usual.default_max_tokens)
    return TurnRules(
        default_max_tokens=both,
        reasoning_limit=_REASONING_TOKENS,
        answer_limit=answer,
        end_loops=usual.end_loops,
        can_go_on=usual.can_go_on,
    )


def _place(request: Request, message: Message, field: str) -> str:
    """Only Chat Completions has such fields. Another protocol's history is named as a whole."""
    return request.places.get("history") or message.place(field)
