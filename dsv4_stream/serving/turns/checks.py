"""Holding a reply to its request's schemas. Many engines enforce none, and none enforces all."""

import atexit
import contextlib
import hashlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any, Final

from dsv4_stream.errors import RequestError
from dsv4_stream.events import ToolCallEnd
from dsv4_stream.format.json_text import mend_surrogates, to_json
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns import checker

# Of processor time.
_SECONDS: Final[dict[checker.Task, float]] = {"compile": 1.0, "check": 1.0, "explain": 0.1}
_SECONDS_OF_A_TURN: Final = 3.0
_OVER_LIMIT: Final = (
    f"checking it takes more than is allowed ({_SECONDS['check']:g} s and "
    f"{checker.MOST_MEGABYTES} MB at a time, and {_SECONDS_OF_A_TURN:g} s in a turn)"
)
_MOST_REFERENCES: Final = 5_000  # a chain of them takes quadratic time to compile
_MOST_REMEMBERED: Final = 4096

_usable: Final[set[bytes]] = set()  # digests of lists of schemas
_idle: Final["list[subprocess.Popen[bytes]]"] = []
_free_processes: Final = threading.Semaphore(4)


class Checks:
    """Each method gives what is wrong, or None. Raises `RequestError` for an unusable schema.

    Where `has_schemas`, they wait for another process, and other threads run meanwhile.
    """

    def __init__(self, plan: Plan) -> None:
        request = plan.request
        self._format = request.answer_schema()
        self._tools = {
            tool.shown.name: tool.shown.parameters
            for tool in plan.tools
            if tool.is_strict and tool.shown.parameters
        }
        self.has_schemas = self._format is not None or bool(self._tools)
        self._seconds_left = _SECONDS_OF_A_TURN
        if self._format is not None:
            self._require_usable([self._format], request.place("response_format"))
        if self._tools:
            self._require_usable([*self._tools.values()], request.place("tools"))

    def of_answer(self, text: str) -> str | None:
        return self._problem(self._format, text, "the answer", "its response_format")

    def of_call(self, call: ToolCallEnd) -> str | None:
        schema = self._tools.get(call.name)
        return self._problem(schema, call.arguments, f"a call of {call.name}", "its strict schema")

    def _require_usable(self, schemas: list[Mapping[str, Any]], place: str) -> None:
        text = mend_surrogates(to_json(schemas))
        digest = hashlib.sha256(text.encode()).digest()
        if digest in _usable:
            return
        if any(to_json(each).count('"$ref"') > _MOST_REFERENCES for each in schemas):
            raise RequestError(place, f"a schema may have at most {_MOST_REFERENCES:,} references")
        if problem := self._run("compile", text, ""):
            demand = "needs a valid JSON schema that refers only to itself"
            raise RequestError(place, problem if problem is _OVER_LIMIT else f"{demand}: {problem}")
        if len(_usable) >= _MOST_REMEMBERED:
            _usable.clear()
        _usable.add(digest)

    def _problem(self, schema: object, text: str, what: str, rule: str) -> str | None:
        if schema is None:
            return None
        schemas = mend_surrogates(to_json([schema]))
        problem = self._run("check", schemas, text)
        if problem is None or problem is _OVER_LIMIT:
            return problem and f"{what} could not be checked against {rule}: {problem}"
        detail = self._run("explain", schemas, text)
        problem = detail if detail and detail is not _OVER_LIMIT else problem
        return f"{what} breaks {rule}: {mend_surrogates(problem)}"

    def _run(self, task: checker.Task, schemas: str, text: str) -> str | None:
        seconds = min(_SECONDS[task], self._seconds_left)
        if seconds < 0.001:
            return _OVER_LIMIT
        problem, spent = _ask((seconds, task, schemas, text)) or (_OVER_LIMIT, seconds)
        self._seconds_left -= spent
        return problem


def _ask(job: object) -> tuple[str | None, float] | None:
    """A checker's answer, or None if the job ended it."""
    with _free_processes, contextlib.ExitStack() as unless_answered:
        process = _take_process()
        unless_answered.callback(_end, process)
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            answer: tuple[str | None, float] = pickle.load(process.stdout)
            unless_answered.pop_all()
            _idle.append(process)
            return answer
    return None


def _take_process() -> Any:
    with contextlib.suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:  # killed, or from before a fork
            _end(process)
        return process
    started: Any = subprocess.Popen(
        [sys.executable, checker.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # it must outlast a Ctrl-C, as the replies under way do
    )
    try:
        pickle.load(started.stdout)
    except EOFError:
        _end(started)
        raise ImportError("checking a schema needs jsonschema-rs, of the `turn` extra") from None
    return started


def _end(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), process:
        process.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())
