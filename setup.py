"""Compiles the hot modules with mypyc, where that can be done. The rest is in pyproject.toml.

DSV4_STREAM_PURE=1 skips the compile. DSV4_STREAM_MUST_COMPILE=1 makes its failure an error.
"""

import ast
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.errors import CCompilerError

# What runs for each token of a reply, or for each message of a request.
COMPILED_MODULES = [
    "_support/arrays.py",
    "_support/builds.py",
    "_support/characters.py",
    "events.py",
    "format/json_text.py",
    "format/names.py",
    "guard/bitmask.py",
    "guard/next_*.py",
    "guard/position.py",
    "format/sse.py",
    "loops.py",
    "loops/*.py",
    "parsing/*.py",
    "parsing/arguments/*.py",
    "parsing/lexing/*.py",
    "parsing/machine/*.py",
    "parsing/recovery/*.py",
    "prompt/*.py",
    "repair/calls.py",
    "repair/choices.py",
    "repair/exchange.py",
    "repair/objects.py",
    "repair/reasoning.py",
    "repair/relay.py",
    "repair/repairer.py",
    "repair/repeats.py",
    "repair/texts.py",
    "repair/tries.py",
    "serving/replies/arguments.py",
    "servers/gateway/chunks.py",
    "serving/replies/frames.py",
    "serving/requests/history.py",
    "serving/turns/completion.py",
    "serving/turns/joiners.py",
    "servers/gateway/logprobs.py",
    "serving/turns/meter.py",
    "serving/turns/reader.py",
    "serving/turns/retries.py",
    "serving/turns/steering.py",
    "serving/turns/transcript.py",
    "chat/history.py",
    "chat/response.py",
    "messages/response.py",
    "responses/items.py",
    "responses/response.py",
    "servers/gateway/backends/frames.py",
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
    "sources.py",
    "spans.py",
    "masking.py",
}
# The same C whatever else is installed, and no type check of the modules that stay Python.
MYPY_OPTIONS = [
    "--config-file=",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--follow-imports=silent",
    f"--cache-dir={os.devnull}",
]
# For a compiler that takes them. Lower -O levels build sooner, but cost up to a tenth of the speed.
TUNING_FLAGS = [
    "-flto=auto",  # spreads mypyc's one large C file over all cores
    "-fno-plt",  # most of the run time is calls into Python
    "-w",  # mypyc makes warnings errors, and each new compiler has new ones
    "-Wno-misleading-indentation",  # GCC does this slow check even with -w
]
# Where mypyc's C has room for the docstring of a class, a function and a property. Each match has
# what comes before it, the C name of its owner, and what is there: a signature, or NULL.
DOCSTRING_PLACES = [
    r"(CPyType_(\w+)_template_ = \{[^}]*\.tp_doc = )PyDoc_STR\((.*)\)",
    r"(\(PyCFunction\)CPyPy_(\w+),\s+[A-Z_| ]+, )PyDoc_STR\((.*)\)",
    r"(\(getter\)(\w+),[^}]*)(NULL)(?=, NULL\})",
]


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def build(extensions: list[Extension], folder: str) -> None:
    """Compile into the place where `setup`, given this folder, will find the work done."""
    distribution = Distribution({"ext_modules": extensions})
    command = distribution.get_command_obj("build")
    command.build_base, command.parallel = folder, os.cpu_count()
    distribution.run_command("build_ext")


def probe_compiler(folder: str, flags: list[str]) -> None:
    """Raise unless a C compiler with these flags can build an empty extension."""
    place = tempfile.mkdtemp(dir=folder)
    source = Path(place, "probe.c")
    source.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
    probe = Extension("probe", [str(source)], extra_compile_args=flags, extra_link_args=flags)
    build([probe], place)


def definitions(path: str) -> Iterator[tuple[str, ast.stmt]]:
    """A module's classes, functions, methods and properties, as mypyc names them."""
    for node in ast.parse(Path(path).read_bytes()).body:
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            yield node.name, node
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef):
                is_property = "property" in map(ast.unparse, member.decorator_list)
                yield f"{node.name}{'_get_' if is_property else '.'}{member.name}", member


def class_signature(node: ast.stmt) -> str:
    """mypyc writes none if a default is no literal. This shows such a default as `...`."""
    for init in [each for each in node.body if getattr(each, "name", "") == "__init__"]:
        for parameter in ast.walk(init.args):
            parameter.annotation = None
        parameters = ast.unparse(init.args).removeprefix("self, ")
        parameters = re.sub(r"=(?!None|True|False)[A-Za-z_][\w.]*", "=...", parameters)
        return f"{node.name}({parameters})\n--\n\n"
    return ""


def add_docstrings(paths: list[str], source: Path) -> None:
    """Write them into the generated C, for `help()`. mypyc has no option to keep them."""
    from mypyc.codegen.cstring import c_string_initializer
    from mypyc.namegen import NameGenerator

    modules = {path.removesuffix(".py").replace("/", "."): path for path in paths}
    names = NameGenerator([list(modules)])
    nodes = {
        names.private_name(module, name): node
        for module, path in modules.items()
        for name, node in definitions(path)
        if ast.get_docstring(node)
    }

    def filled(place: re.Match) -> str:
        before, name, signature = place.groups()
        if name not in nodes:
            return place[0]
        text = ast.get_docstring(nodes[name])
        if signature == "NULL":
            signature, text = "", class_signature(nodes[name]) + text
        return f"{before}{signature} {c_string_initializer(text.encode())}"

    code = source.read_text(encoding="utf-8")
    for pattern in DOCSTRING_PLACES:
        code = re.sub(pattern, filled, code)
    source.write_text(code, encoding="utf-8")


def compile_modules(folder: str) -> list[Extension]:
    from mypyc.build import mypycify

    probe_compiler(folder, [])  # before mypyc's slow work
    paths = [
        path.as_posix()
        for pattern in COMPILED_MODULES
        for path in sorted(Path("dsv4_stream").glob(pattern))
        if path.name not in LEFT_AS_PYTHON
    ]
    extensions = mypycify(
        [*MYPY_OPTIONS, *paths],
        group_name="dsv4_stream._native",
        target_dir=folder,
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
        debug_level="0",
    )
    library = extensions[0]  # the others only load it
    for source in library.sources:
        if Path(source).name.startswith("__native"):
            add_docstrings(paths, Path(source))
    if sys.platform == "linux":
        with contextlib.suppress(CCompilerError):
            probe_compiler(folder, TUNING_FLAGS)
            library.extra_compile_args = [*library.extra_compile_args, *TUNING_FLAGS]
            library.extra_link_args = TUNING_FLAGS
    build(extensions, folder)
    return extensions


def warn(message: str) -> None:
    """pip hides the output of a build that succeeds, so write to the user's terminal too."""
    print(message, file=sys.stderr)
    terminal = "CONOUT$" if sys.platform == "win32" else os.ctermid()
    with contextlib.suppress(OSError), open(terminal, "w", errors="replace") as screen:
        print(f"\n{message}", file=screen)


def compiled_if_possible(folder: str) -> list[Extension]:
    # An editable install stays pure, or its extensions would shadow every later edit.
    if "bdist_wheel" not in sys.argv:
        return []
    if is_set("DSV4_STREAM_MUST_COMPILE"):
        return compile_modules(folder)
    if is_set("DSV4_STREAM_PURE") or sys.implementation.name != "cpython":
        return []
    try:
        return compile_modules(folder)
    except (Exception, SystemExit) as error:  # mypyc exits when it refuses a module
        warn(
            "WARNING: dsv4-stream could not be compiled, and falls back to pure Python, "
            "which gives the same results more slowly. Run pip with -v for the details.\n"
            f"Cause: {error!r}"
        )
        return []


# A fresh folder for each build, so that nothing from an earlier one gets into the wheel.
Path("build").mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir="build") as scratch:
    folder = os.path.relpath(scratch)
    setup(ext_modules=compiled_if_possible(folder), options={"build": {"build_base": folder}})
