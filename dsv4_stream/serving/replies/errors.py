"""A failure in the shape that OpenAI's protocols give it."""

from typing import Any

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


def error_body(status: int, code: str, message: str, param: str | None = None) -> dict[str, Any]:
    """Make the body of an error. Once a stream has begun, use the writer's `error` instead.

    Args:
        status: The HTTP status that you send it with.
        code: Your own name for the failure.
        message: What the client reads.
        param: The field at fault, such as a `RequestError`'s `place`.
    """
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
