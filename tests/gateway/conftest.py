import pytest
from servers import KEYS, gateway


@pytest.fixture(scope="session")
def served(backend):
    with gateway("--backend", backend.url, "--keep-alive", 0.05, **KEYS) as running:
        yield running


@pytest.fixture(scope="session")
def impatient(backend):
    with gateway("--backend", backend.url, "--timeout", 0.5, "--keep-alive", 1) as running:
        yield running
