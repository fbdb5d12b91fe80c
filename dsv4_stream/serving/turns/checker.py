"""The program that checks schemas and values, for `checks.py`.

It has a process of its own, since jsonschema-rs holds the GIL, cannot be interrupted, and aborts
when memory runs out. A job that passes a limit ends the process. To start quickly, it imports
nothing of this package.
"""

import contextlib
import faulthandler
import json
import pickle
import re
import signal
import sys
import time
from typing import Any, Final, Literal
from urllib.parse import quote, unquote

Task = Literal["compile", "check", "explain"]

MOST_MEGABYTES: Final = 512
_HOLD_SCHEMAS_BY_NAME: Final = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_HOLD_VALUES: Final = ("const", "enum", "default", "dependentRequired")
_IGNORED: Final = ("$schema", "$recursiveAnchor", "examples")
_PYTHON_SPELLINGS: Final = {r"\Z": "$", "(?P<": "(?<", "{,": "{0,"}
# Those spellings, what must stay as it is, and a sign that lenient engines take for itself.
_PATTERN_PART: Final = re.compile(
    r"\\Z|\(\?P<|\{,(?=\d+\})|\\[pPu]\{[^}]*\}|\{\d+,?\d*\}"
    r"|(?P<sign>\\[ -/:-@\[-`{-~]|(?<=\\[dsw])-|-(?=\\[dsw])|\{|(?<!\d)\})",
    re.IGNORECASE,
)


def serve() -> None:
    import jsonschema_rs  # noqa: F401 (before it says that it is ready)

    if sys.platform != "win32":
        import resource

        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # the limit is lower already, or macOS has none
            resource.setrlimit(resource.RLIMIT_AS, (MOST_MEGABYTES << 20,) * 2)
    answer: object = "ready"
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        seconds, *job = pickle.load(sys.stdin.buffer)  # which ends it, once the parent has gone
        start = time.process_time()
        _end_after(seconds)
        answer = _problem(*job), time.process_time() - start
        _end_after(86_400)


def _end_after(seconds: float) -> None:
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # so a busy machine fails no reply


def _problem(task: Task, schemas: str, text: str) -> str | None:
    """`schemas` is a JSON list. Only "explain" says where a value fails, which can take long."""
    try:
        for schema in json.loads(schemas):
            validator = _compile(_respelt(schema))
        if task == "explain":
            validator.validate(json.loads(text))
        elif task == "check" and not validator.is_valid(json.loads(text, parse_constant=_refuse)):
            return "it does not match"
    except ValueError as error:
        path = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
        problem = str(error).partition("\n")[0]
        if len(problem) > 300:
            problem = f"{problem[:150]} ... {problem[-150:]}"
        return f"{problem}, at {path[:200]}" if path else problem
    return None


def _refuse(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")


def _compile(schema: Any) -> Any:
    import jsonschema_rs

    # A match that gave up would count as none, which `not` would turn into a pass.
    patient = jsonschema_rs.FancyRegexOptions(backtrack_limit=sys.maxsize)
    return jsonschema_rs.Draft202012Validator(
        schema, offline=True, validate_formats=True, pattern_options=patient
    )


def _respelt(node: Any) -> Any:
    """In the words of draft 2020-12. Generators mix the drafts, whichever one they name."""
    if isinstance(node, list):
        return [_respelt(each) for each in node]
    if not isinstance(node, dict):
        return node
    new: dict[str, Any] = {}
    for key, value in node.items():
        if key in _HOLD_SCHEMAS_BY_NAME and isinstance(value, dict):
            spell = _pattern if key == "patternProperties" else str
            new[key] = {spell(name): _respelt(each) for name, each in value.items()}
        elif key == "const" or not (value is None or key in _IGNORED):
            new[key] = value if key in _HOLD_VALUES else _respelt(value)
    if isinstance(new.get("pattern"), str):
        new["pattern"] = _pattern(new["pattern"])
    if isinstance(new.get("items"), list):
        new["prefixItems"], new["items"] = new["items"], new.pop("additionalItems", True)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(new.get(flag), bool) and new.pop(flag) and bound in new:
            new[flag] = new.pop(bound)
    if new.get("nullable") is True and isinstance(new.get("type"), str) and new["type"] != "null":
        new["type"] = [new["type"], "null"]
    if str(new.get("$id")).startswith("#") and "/" not in (anchor := new.pop("$id")[1:] or "/"):
        new["$anchor"] = anchor
    if isinstance(reference := new.pop("$recursiveRef", new.get("$ref")), str):
        reference = re.sub(r"/items(?=/\d+(/|$))", "/prefixItems", unquote(reference))
        new["$ref"] = quote(reference, safe="#/:$?=&")
    return new


def _pattern(pattern: str) -> str:
    def respell(part: re.Match[str]) -> str:
        if part["sign"]:
            return f"\\x{ord(part[0][-1]):02x}"
        return _PYTHON_SPELLINGS.get(part[0], part[0])

    try:
        _compile({"pattern": pattern})
    except ValueError:
        return _PATTERN_PART.sub(respell, pattern)
    return pattern


if __name__ == "__main__":
    serve()
