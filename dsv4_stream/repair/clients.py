"""HTTP clients for the `openai` SDK, which is imported only when one is made."""

from typing import TYPE_CHECKING, Any

from dsv4_stream.repair.choices import OnFault

if TYPE_CHECKING:
    import httpx2


def http_client(
    *, retries: int = 1, end_loops: bool = True, on_fault: OnFault | None = None, **options: Any
) -> "httpx2.Client":
    """Make a client for `OpenAI(http_client=...)` that repairs each Chat Completions request.

    It repairs the reply and the history, restores reasoning that was not passed back, and asks
    again after a lost call, a loop or an empty answer. With no try left, the SDK raises an
    `APIError` whose `code` is `"lost_call"` or `"reasoning_loop"`. It needs `openai` 3.

    Args:
        retries: How often to ask again for one turn.
        end_loops: Whether to cancel a reply whose reasoning repeats itself.
        on_fault: Is given each `Fault` of each try, when the turn ends.
        **options: For `openai.DefaultHttpxClient`, such as `proxy` or `transport`.
    """
    from dsv4_stream.repair.transfer import RepairingClient

    return RepairingClient(retries, end_loops, on_fault, **options)


def async_http_client(
    *, retries: int = 1, end_loops: bool = True, on_fault: OnFault | None = None, **options: Any
) -> "httpx2.AsyncClient":
    """`http_client`, for `AsyncOpenAI`. `on_fault` is a plain function here too."""
    from dsv4_stream.repair.transfer import AsyncRepairingClient

    return AsyncRepairingClient(retries, end_loops, on_fault, **options)
