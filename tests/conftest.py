import os
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from support import tokenizer_path

import dsv4_stream
from dsv4_stream._support.builds import BUILD_NAME

if find_spec("hypothesis"):  # the engines' environment has none
    from hypothesis import HealthCheck, settings

    untimed = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
    settings.register_profile("quick", untimed, max_examples=100, derandomize=True)
    settings.register_profile("long", untimed, max_examples=10_000, derandomize=False)
    settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_report_header():
    return f"dsv4_stream: {BUILD_NAME}"


@pytest.fixture(scope="session")
def backend():
    from servers import Backend  # here, since most tests need neither a server nor its clients

    with Backend() as server:
        yield server


@pytest.fixture(autouse=True)
def _fresh_script(request):
    """Servers are shared, so no test may inherit the script of the one before it."""
    if "backend" in request.fixturenames:
        request.getfixturevalue("backend").reset()


@pytest.fixture(scope="session")
def vocabulary():
    return dsv4_stream.Vocabulary.from_file(tokenizer_path())


@pytest.fixture(scope="session")
def prompt_tokenizer():
    """V4's tokenizer, with the two tokens that V4.1 renamed."""
    described = tokenizer_path().read_text(encoding="utf-8")
    described = described.replace("<｜place▁holder▁no▁799｜>", "<｜System｜>")
    described = described.replace("<｜image2｜>", "<｜deepseek_image｜>")
    return dsv4_stream.PromptTokenizer(SimpleNamespace(to_str=lambda: described))
