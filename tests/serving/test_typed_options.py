"""A type checker refuses a misspelt option."""

import re
import subprocess
import sys

from support import ROOT

PROGRAM = """
from dsv4_stream.{package} import {name}
request = {name}.parse(b"")
request.parser(strict=True), request.writer(whole_calls=False).keep_alive()
request.turn(None, retries=2).writer(id="x").keep_alive()
request.parser(vocab=None)
request.writer(whole_call=False)
request.turn(None, retry=2)
request.turn(None).writer(whole_call=False)
"""


def test_misspelt_options(tmp_path):
    packages = ("chat", "messages", "responses")
    for package in packages:
        program = PROGRAM.format(package=package, name=f"{package.title()}Request")
        (tmp_path / f"uses_{package}.py").write_text(program)
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", *tmp_path.iterdir()]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = set(re.findall(r"(\w+\.py:\d+): error", output))
    assert errors == {f"uses_{each}.py:{line}" for each in packages for line in range(6, 10)}
