"""What the client is told when the backend refuses, or cannot be understood or reached."""

import asyncio
import errno
import re

import aiohttp
from pydantic_core import from_json

from dsv4_stream.servers.errors import ApiError, ContextExceededError, overloaded

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
FAILURES = (asyncio.TimeoutError, aiohttp.ClientError, *_UNREADABLE)

_LONGEST_MESSAGE = 500
# The client can mend these, or wait them out. Any other is a 502.
_PASSED_ON = {400: 400, 404: 404, 413: 400, 422: 400, 429: 429, 503: 503}
_RETRY_AFTER = re.compile(r"[A-Za-z0-9 ,:.]{1,40}")  # seconds, or a date

_CONTEXT = re.compile(r"(?:context (?:length|size)|model length)\D{1,8}(\d{1,12})")
_PROMPT_TOKENS = re.compile(
    r"(?<!for )\b(\d{1,12}) (?:input tokens|tokens from the input|in the messages)"
    r"|(?i:input length|input|request|prompt) \((?:length )?(\d{1,12})"
)
_TOO_LONG = re.compile(
    r"(?i)context[ _](length|size|window|limit)|model length|(prompt|input) (is )?too long"
    r"|max_new_tokens. must be <"
)


def refusal(
    answer: str, key: str | None, status: int | None = None, retry_after: str = ""
) -> ApiError:
    """For an error's JSON or text. Inside a stream it has no `status` but the one that it names."""
    said, code = _read_error(answer)
    problem = "the backend failed" if status is None else f"the backend answered {status}"
    status = status or code
    if status in (401, 403):
        return ApiError(502, "backend_error", "the backend refused the gateway's key")
    status = _PASSED_ON.get(status, 502)
    if status == 400 and (overflow := _overflow(said)):
        return overflow
    return _quoting(said.replace(key, "***") if key else said, status, problem, retry_after)


def host_refusal(answer: str, status: int | None = None, retry_after: str = "") -> ApiError:
    """As `refusal`, for a host that was asked with the client's key. Its status stands."""
    said, code = _read_error(answer)
    problem = "the host failed" if status is None else f"the host answered {status}"
    status = status or code
    if status in (400, 413, 422, 500) and _TOO_LONG.search(answer):
        uncounted = f"prompt is too long: {said[:_LONGEST_MESSAGE]}"
        return _overflow(said) or ApiError(400, "context_length_exceeded", uncounted)
    return _quoting(said, status if 400 <= status < 600 else 502, problem, retry_after)


def _overflow(said: str) -> ApiError | None:
    if not (context := _CONTEXT.search(said)):
        return None
    counted = _PROMPT_TOKENS.search(said)  # vLLM refuses a very long text uncounted
    tokens = int(counted[1] or counted[2]) if counted else int(context[1]) + 1
    return ContextExceededError(tokens, int(context[1]))


def _quoting(said: str, status: int, problem: str, retry_after: str) -> ApiError:
    headers = {"Retry-After": retry_after} if _RETRY_AFTER.fullmatch(retry_after) else None
    return ApiError(status, "backend_error", problem, said=said[:_LONGEST_MESSAGE], headers=headers)


def _read_error(answer: str) -> tuple[str, int]:
    try:
        error = from_json(answer)
    except ValueError:
        return answer.strip(), 500
    status = 500
    for key in ("error", "message", "detail"):
        if isinstance(error, dict):
            status = error["code"] if isinstance(error.get("code"), int) else status
            error = error.get(key) or error
    return str(error), status


def explain(failure: Exception, timeout: float) -> ApiError:
    """For one of `FAILURES`."""
    if isinstance(failure, asyncio.TimeoutError):
        problem = f"the backend did not answer in time (limit: {timeout:g} seconds)"
        return ApiError(504, "backend_timeout", problem)
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        cause = getattr(failure.certificate_error, "verify_message", "it is not valid")
        problem = f"the backend's certificate was refused: {cause}; see SSL_CERT_FILE"
        return ApiError(502, "backend_unreachable", problem)
    if isinstance(failure, (aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError)):
        problem = "cannot get through the proxy that HTTPS_PROXY or HTTP_PROXY names"
        return ApiError(502, "backend_unreachable", problem)
    if isinstance(failure, aiohttp.ClientConnectorError):
        if failure.errno in (errno.EMFILE, errno.ENFILE):
            return overloaded("the gateway has too many open files")
        return ApiError(502, "backend_unreachable", "cannot connect to the backend")
    if isinstance(failure, aiohttp.ClientError):
        return ApiError(502, "backend_error", "the connection to the backend broke")
    problem = "the backend's answer is not that of an OpenAI-style completions API"
    return ApiError(502, "backend_error", problem)
