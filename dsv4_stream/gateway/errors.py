"""Failures, in the shape that OpenAI clients read."""

import logging
from typing import Any

log = logging.getLogger("dsv4_stream.gateway")

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(Exception):
    """`said` is the backend's own text. It may quote a user, so only the client gets it."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, said: str = ""
    ) -> None:
        super().__init__(message)
        self.said = said
        self.status = status
        self.code = code
        self.param = param

    def body(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        kind = _TYPES.get(self.status, usual)
        message = f"{self}: {self.said}" if self.said else str(self)
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}
