"""Gateways that tests share, since each takes a second or more to start."""

import pytest
from servers import KEYS, gateway
from support import tokenizer_path


@pytest.fixture(scope="session")
def served(backend):
    """It waits long for the backend's status, so that a busy machine changes no reply."""
    with gateway("--backend", backend.url, "--keep-alive", 60, **KEYS) as running:
        yield running


@pytest.fixture
def new_log(served):
    """A function that gives what `served` has logged during this test."""
    start = len(served.log())
    return lambda: served.log()[start:]


@pytest.fixture(scope="session")
def eager(backend):
    with gateway("--backend", backend.url, "--keep-alive", 0.05) as running:
        yield running


@pytest.fixture(scope="session")
def impatient(backend):
    with gateway("--backend", backend.url, "--timeout", 2, "--keep-alive", 1) as running:
        yield running


@pytest.fixture(scope="session")
def live(backend):
    with gateway("--backend", backend.url, "--live-arguments") as running:
        yield running


@pytest.fixture(scope="session")
def tokenizing(backend):
    with gateway("--backend", backend.url, "--tokenizer", tokenizer_path()) as running:
        yield running


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    return tmp_path_factory.mktemp("proxy") / "faults.jsonl"


@pytest.fixture(scope="session")
def proxy(backend, records):
    options = ["--upstream", backend.url, "--keep-alive", 0.05, "--record-faults", records]
    with gateway(*options, command="proxy") as served:
        yield served


@pytest.fixture(scope="session")
def patient_proxy(backend):
    """No keep-alive takes the place of an error's status."""
    with gateway("--upstream", backend.url, "--keep-alive", 60, command="proxy") as running:
        yield running
