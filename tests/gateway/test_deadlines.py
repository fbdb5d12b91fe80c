import asyncio

import pytest

from dsv4_stream.servers.deadlines import within


def test_a_cancellation_that_comes_with_the_result_is_not_lost():
    async def is_cancelled():
        result = asyncio.Future()
        waiting = asyncio.create_task(within(60, result))
        await asyncio.sleep(0)
        result.set_result(None)
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled()

    assert asyncio.run(is_cancelled())


def test_work_that_never_ends_times_out():
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(within(0.01, asyncio.sleep(60)))
