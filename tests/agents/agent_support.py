"""Running a pinned agent with the settings that `docs/agents.md` gives its users."""

import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support import ROOT

PACKAGES = Path(__file__).parent / "node_modules"
PROGRAMS = {
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "codex": "@openai/codex-linux-*/vendor/*/bin/codex",
    "python": "../.venv/bin/python",  # which has the libraries
}
KEY = "made-up-key"
DOCUMENTED_ORIGIN = "http://127.0.0.1:8400"


def skip_unless_isolated():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs a network namespace with only loopback: `make test-agents`, on Linux")


class Sandbox:
    """A fresh `home`, and an empty `work` folder to run in."""

    def __init__(self, folder, served):
        self.origin = served.url.removesuffix("/v1")
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir()
        self.work.mkdir()

    def documented(self, words):
        """The page's one code block that holds `words`, pointed at this test's gateway."""
        page = (ROOT / "docs" / "agents.md").read_text(encoding="utf-8")
        blocks = re.findall(r"^```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
        (found,) = [block for block in blocks if words in block]
        return found.replace(DOCUMENTED_ORIGIN, self.origin)

    def exports(self, words):
        """The variables that such a block exports."""
        return dict(re.findall(r"^export (\w+)=(\S+)", self.documented(words), re.MULTILINE))

    def run(self, agent, *arguments, timeout=90, **environment):
        """Run one of `PROGRAMS` to its end. It inherits no variable and has no input."""
        skip_unless_isolated()
        programs = sorted(PACKAGES.glob(PROGRAMS[agent]))
        assert programs, f"{agent} is not installed: run `make test-agents`"
        with subprocess.Popen(
            [programs[0], *arguments],
            cwd=self.work,
            env={"HOME": str(self.home), **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=timeout)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # and whatever it left running
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)
