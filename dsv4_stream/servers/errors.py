"""Failures, as a status and a code. Each protocol gives them its own shape."""


class ApiError(Exception):
    """`said` is the backend's own text. It may quote a user, so only the client gets it."""

    def __init__(
        self,
        status: int,
        code: str,
        problem: str,
        param: str | None = None,
        *,
        said: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(problem)
        self.status = status
        self.code = code
        self.param = param
        self.message = f"{problem}: {said}" if said else problem
        self.headers = headers or {}


class ContextExceededError(ApiError):
    """Codex compacts its history on this code, and Claude Code on this wording."""

    def __init__(self, prompt_tokens: int, context: int) -> None:
        most = min(context, prompt_tokens - 1)  # a prompt that fills the context is too long too
        problem = f"prompt is too long: {prompt_tokens} tokens > {most} maximum"
        super().__init__(400, "context_length_exceeded", f"{problem} for the model's context")
        self.prompt_tokens = prompt_tokens
        self.context = context


def overloaded(problem: str) -> ApiError:
    return ApiError(503, "overloaded", f"{problem}; try again", headers={"Retry-After": "1"})
