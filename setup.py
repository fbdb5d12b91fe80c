"""Compiles the hot modules with mypyc. Everything else is in pyproject.toml."""

import ast
import os
import re
import sys
import tempfile
from pathlib import Path

from setuptools import setup

COMPILED_MODULES = [
    "_support/arrays.py",
    "_support/builds.py",
    "_support/characters.py",
    "events.py",
    "format/json_text.py",
    "format/names.py",
    "parsing/*.py",
    "parsing/arguments/*.py",
    "parsing/lexing/*.py",
    "parsing/machine/*.py",
    "prompt/*.py",
    "serving/arguments.py",
    "serving/chunks.py",
    "serving/frames.py",
    "serving/history.py",
    "serving/meter.py",
    "serving/retries.py",
    "serving/steering.py",
    "chat/history.py",
    "chat/response.py",
    "messages/response.py",
    "responses/items.py",
    "responses/response.py",
    "gateway/backends/frames.py",
]
# Their own time is slight. As Python they take whatever the reference takes, and can be inspected.
LEFT_AS_PYTHON = {
    "__init__.py",
    "bridge.py",
    "controls.py",
    "encode.py",
    "ids.py",
    "message.py",
    "open_turn.py",
    "options.py",
    "patterns.py",
    "sources.py",
    "spans.py",
    "states.py",
    "typed.py",
}


def can_compile(folder: str) -> bool:
    """Whether there is a C compiler, and Python's headers for it."""
    from setuptools import Distribution, Extension
    from setuptools.errors import BaseError, CCompilerError

    probe = Path(folder, "probe.c")
    probe.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
    distribution = Distribution({"ext_modules": [Extension("probe", [str(probe)])]})
    command = distribution.get_command_obj("build_ext")
    command.build_lib = command.build_temp = os.path.join(folder, "probe")
    try:
        distribution.run_command("build_ext")
    except (BaseError, CCompilerError) as error:
        print(f"dsv4-stream: cannot compile C ({error}); installing pure Python", file=sys.stderr)
        return False
    return True


def add_docstrings(source: Path, paths: list[str]) -> None:
    """mypyc leaves docstrings out of its C. Put those of classes and methods in, for `help`."""
    docstrings = {}
    for path in paths:
        for node in ast.parse(Path(path).read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                methods = {
                    each.name: each for each in node.body if isinstance(each, ast.FunctionDef)
                }
                arguments = ast.unparse(methods["__init__"].args) if "__init__" in methods else ""
                call = f"{node.name}({arguments.removeprefix('self').lstrip(', ')})"
                docstrings[node.name] = f"{call}\n\n{ast.get_docstring(node) or ''}"
                for name, method in methods.items():
                    docstrings[f"{node.name}___{name}"] = ast.get_docstring(method) or ""

    def extend(found: re.Match) -> str:
        text = "".join(f"\\{byte:03o}" for byte in docstrings.get(found["name"], "").encode())
        return f'{found["before"]}PyDoc_STR({found["signature"] or ""} "{text}")'

    code = source.read_text(encoding="utf-8")
    for before in (r'\.tp_name = "(?P<name>\w+)",[^}]*?', r"CPyPy_\w+?___(?P<name>[A-Z]\w+),\n.*"):
        slot = rf'(?P<before>{before})PyDoc_STR\((?:NULL|(?P<signature>".*"))\)'
        code = re.sub(slot, extend, code)
    source.write_text(code, encoding="utf-8")


def extensions(folder: str) -> list:
    # An editable install stays pure, or its extensions would shadow every later edit.
    builds_wheel = "bdist_wheel" in sys.argv
    wants_pure = os.environ.get("DSV4_STREAM_PURE", "0") not in ("", "0")
    if not builds_wheel or wants_pure or sys.implementation.name != "cpython":
        return []
    if not can_compile(folder):
        return []
    from mypyc.build import mypycify

    paths = [
        path.as_posix()
        for pattern in COMPILED_MODULES
        for path in sorted(Path("dsv4_stream").glob(pattern))
        if path.name not in LEFT_AS_PYTHON
    ]
    options = ["--config-file=", "--ignore-missing-imports", f"--cache-dir={folder}/mypy"]
    built = mypycify(
        [*options, *paths],
        group_name="dsv4_stream._native",
        target_dir=folder,
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
        debug_level="0",
    )
    if sys.platform == "linux":
        built[0].extra_compile_args.append("-fno-plt")  # most of the time is calls into Python
    add_docstrings(Path(folder, "dsv4_stream", "__native__native.c"), paths)
    return built


# A fresh folder for each build, so that nothing from an earlier one gets into the wheel.
Path("build").mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir="build") as scratch:
    folder = os.path.relpath(scratch)
    setup(ext_modules=extensions(folder), options={"build": {"build_base": folder}})
