import time

import pytest
import report

SECONDS_PER_TIMING = 0.05
PASSES = 8
TIMES = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--passes", type=int, default=PASSES, help="how often each timing is taken")


def pytest_configure(config):
    config.stash[TIMES] = {}


def pytest_generate_tests(metafunc):
    if "measure" in metafunc.fixturenames:
        metafunc.parametrize("measure", range(metafunc.config.option.passes), indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run pass by pass, or one slow spell of a shared machine could cover all of a side."""
    items.sort(key=lambda item: item.callspec.params["measure"] if _is_timed(item) else 0)


def _is_timed(item):
    return "measure" in item.fixturenames


def pytest_terminal_summary(terminalreporter, config):
    """A run that saves nothing for `report.py` prints its own ratios."""
    if config.stash[TIMES] and not config.option.benchmark_json:
        terminalreporter.write_line(report.ratios_of_one_run(config.stash[TIMES]))


@pytest.fixture
def measure(benchmark, pytestconfig):
    """Time `work(make())`, without the making. `units` is what the time is divided by."""

    def measure(path, workload, side, make, work, units):
        start = time.perf_counter()
        work(make())
        rounds = max(1, min(3000, int(SECONDS_PER_TIMING / (time.perf_counter() - start))))
        benchmark.extra_info.update(path=path, workload=workload, side=side, units=units)
        benchmark.pedantic(work, setup=lambda: ((make(),), {}), rounds=rounds)
        if benchmark.stats:  # not with --benchmark-disable
            report.keep_best(
                pytestconfig.stash[TIMES], benchmark.extra_info, benchmark.stats["min"]
            )

    return measure
