"""Compiles the hot modules with mypyc. Everything else is in pyproject.toml."""

import ast
import os
import sys
import tempfile
from pathlib import Path

from setuptools import setup

COMPILED_MODULES = [
    "arguments.py",
    "events.py",
    "json_text.py",
    "names.py",
    "parsing/**/*.py",
    "prompt/*.py",
    "chat/response.py",
    "responses/items.py",
    "responses/response.py",
    "serving/frames.py",
    "messages/response.py",
]
# These run once per turn. As Python they take whatever the reference takes, and can be inspected.
LEFT_AS_PYTHON = {
    "__init__.py",
    "bridge.py",
    "controls.py",
    "encode.py",
    "ids.py",
    "limits.py",
    "message.py",
    "open_turn.py",
    "sources.py",
    "spans.py",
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


def keep_docstrings(paths: list[str]) -> None:
    """mypyc writes only a signature where a docstring belongs. Add the text, for `help`."""
    from mypyc.codegen import emit, emitclass, emitmodule
    from mypyc.codegen.cstring import c_string_initializer

    docstrings = {}

    def gather(node: ast.AST, name: str) -> None:
        for child in node.body:
            if isinstance(child, (ast.ClassDef, ast.FunctionDef)):
                docstrings[f"{name}.{child.name}"] = ast.get_docstring(child) or ""
                gather(child, f"{name}.{child.name}")

    for path in paths:
        gather(ast.parse(Path(path).read_bytes()), path.removesuffix(".py").replace("/", "."))

    def with_docstring(write_signature):
        def write(compiled) -> str:
            # C joins two strings that stand side by side.
            text = c_string_initializer(docstrings.get(compiled.fullname, "").encode())
            return f"{write_signature(compiled).removeprefix('NULL')} {text}"

        return write

    emitclass.native_class_doc_initializer = with_docstring(emitclass.native_class_doc_initializer)
    for module in (emitclass, emitmodule):
        module.native_function_doc_initializer = with_docstring(
            emit.native_function_doc_initializer
        )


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
    keep_docstrings(paths)
    options = ["--config-file=", "--ignore-missing-imports", f"--cache-dir={folder}/mypy"]
    return mypycify(
        [*options, *paths], group_name="dsv4_stream._native", target_dir=folder, debug_level="0"
    )


# A fresh folder for each build, so that nothing from an earlier one gets into the wheel.
Path("build").mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir="build") as scratch:
    folder = os.path.relpath(scratch)
    setup(ext_modules=extensions(folder), options={"build": {"build_base": folder}})
