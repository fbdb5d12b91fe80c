"""Waiting for a limited time."""

import sys
from collections.abc import Awaitable
from typing import TypeVar

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    from async_timeout import timeout

_T = TypeVar("_T")


async def within(seconds: float, work: Awaitable[_T]) -> _T:
    """Before Python 3.12, `asyncio.wait_for` loses a cancellation that comes with the result."""
    async with timeout(seconds):
        return await work
