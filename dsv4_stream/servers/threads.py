"""Running work that grows with a body's size, off the event loop."""

import asyncio
import bisect
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")

# Each class of size has its own queue, so nothing waits behind a much larger request.
# Two large requests at once would pass the GIL between them, and starve the event loop.
_LARGEST_BYTES = (64 << 10, 512 << 10, 2 << 20)
_POOLS = [ThreadPoolExecutor(threads) for threads in (2, 2, 1, 1)]


async def in_thread(size: int, work: Callable[[], _T]) -> _T:
    pool = _POOLS[bisect.bisect_left(_LARGEST_BYTES, size)]
    context = contextvars.copy_context()  # for the request's id
    return await asyncio.get_running_loop().run_in_executor(pool, context.run, work)
