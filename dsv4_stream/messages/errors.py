"""A failure in the shape that Messages gives it."""

from typing import Any

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(status: int, code: str, message: str) -> dict[str, Any]:
    """Make the body of an error. Once a stream has begun, use the writer's `error` instead.

    Args:
        status: The HTTP status that you send it with.
        code: Your own name for the failure.
        message: What the client reads.
    """
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": message, "code": code}}
