import time

import pytest

SECONDS_PER_TIMING = 0.12
# A shared machine has slow spells, so each side is timed in several passes.
PASSES = 4


@pytest.fixture(params=range(PASSES))
def measure(benchmark):
    """Time `work(make())`, without the making. `units` is what the time is divided by."""

    def measure(path, workload, side, make, work, units):
        start = time.perf_counter()
        work(make())
        rounds = max(1, min(3000, int(SECONDS_PER_TIMING / (time.perf_counter() - start))))
        benchmark.extra_info.update(path=path, workload=workload, side=side, units=units)
        benchmark.pedantic(work, setup=lambda: ((make(),), {}), rounds=rounds)

    return measure
