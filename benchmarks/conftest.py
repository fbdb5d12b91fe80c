import time

import pytest

SECONDS_PER_TIMING = 0.05
PASSES = 8


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run pass by pass, or one slow spell of a shared machine could cover all of a side."""
    items.sort(key=lambda item: item.callspec.params["measure"] if _is_timed(item) else 0)


def _is_timed(item):
    return "measure" in item.fixturenames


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
