import time

import pytest
from runs import Run
from tables import every_time

SECONDS_PER_TIMING = 0.02
PASSES = 6
RUN = Run()
ROUNDS = {}  # of each timing, as its last pass found them


def pytest_addoption(parser):
    parser.addoption("--passes", type=int, default=PASSES, help="how often each timing is taken")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: its rounds are long, so it takes only two passes")


def pytest_generate_tests(metafunc):
    if "measure" in metafunc.fixturenames:
        passes = range(metafunc.config.option.passes)
        is_long = metafunc.definition.get_closest_marker("long")
        metafunc.parametrize("measure", passes[:2] if is_long else passes, indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run pass by pass, or one slow spell of a shared machine could cover all of a side."""
    items.sort(key=lambda item: item.callspec.params["measure"] if _is_timed(item) else 0)


def _is_timed(item):
    return "measure" in item.fixturenames


def pytest_terminal_summary(terminalreporter, config):
    """A run that saves nothing for `report.py` prints its own ratios."""
    if not config.option.benchmark_json:
        terminalreporter.write_line(every_time(RUN, RUN.paths()))


@pytest.fixture
def measure(benchmark):
    """Time `work(make())`, without the making. `units` is what the time is divided by."""

    def measure(path, workload, side, make, work, units):
        key = path, workload, side
        if key not in ROUNDS:
            start = time.perf_counter()
            work(make())
            ROUNDS[key] = _rounds_to_fill_a_timing(start, 1)
        benchmark.extra_info.update(path=path, workload=workload, side=side, units=units)
        start = time.perf_counter()
        benchmark.pedantic(work, setup=lambda: ((make(),), {}), rounds=ROUNDS[key])
        ROUNDS[key] = _rounds_to_fill_a_timing(start, ROUNDS[key])
        if benchmark.stats:  # not with --benchmark-disable
            RUN.add_time(benchmark.extra_info, benchmark.stats["min"])

    return measure


def _rounds_to_fill_a_timing(start, rounds_since):
    return max(1, int(SECONDS_PER_TIMING * rounds_since / (time.perf_counter() - start)))
