"""Which of the two builds is loaded. This module is compiled whenever any is."""

from typing import Final


def _probe() -> None:
    """Compiled, a function has no code object."""


COMPILED: Final = not hasattr(_probe, "__code__")
"""Whether the mypyc-compiled build is loaded, rather than the pure Python one."""
BUILD_NAME: Final = "compiled" if COMPILED else "pure Python"
