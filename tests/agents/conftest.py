import pytest
from agent_support import KEY, Sandbox, skip_unless_isolated
from servers import Backend, gateway


@pytest.fixture(scope="session")
def backend():
    skip_unless_isolated()
    with Backend() as server:
        yield server


@pytest.fixture(scope="session")
def served(backend):
    """Keep-alives come often, so that any pause in a script puts some into the stream."""
    options = ["--backend", backend.url, "--keep-alive", 0.05]
    with gateway(*options, DSV4_STREAM_API_KEY=KEY) as running:
        yield running


@pytest.fixture(scope="session")
def live(backend):
    with gateway("--backend", backend.url, "--live-arguments") as running:
        yield running


@pytest.fixture
def sandbox(tmp_path, served):
    return Sandbox(tmp_path, served)
