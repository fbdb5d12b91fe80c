"""Every public name has a docstring, which the API reference and `help()` both show."""

import enum
import inspect
import pkgutil
import runpy
import sys

import griffe
import pytest
from support import ROOT

from dsv4_stream import COMPILED

MODULES = sorted(page.stem for page in (ROOT / "docs" / "reference").glob("*.md"))


@pytest.fixture(scope="module")
def source():
    package = griffe.load("dsv4_stream", search_paths=[ROOT], allow_inspection=False)
    return package.modules_collection


def public_names(module):
    """What a module exports, and the methods and properties of its classes."""
    for name in module.exports:
        exported = module[str(name)]
        yield exported
        if exported.is_class:
            for member in exported.all_members.values():
                is_code = member.is_function or "property" in member.labels
                if is_code and not member.name.startswith("_"):
                    yield member


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_docstring(source, module):
    names = public_names(source[module])
    assert [name.canonical_path for name in names if not name.docstring] == []


@pytest.mark.parametrize("module", MODULES)
def test_docstrings_agree_with_their_signatures(source, module, caplog):
    for name in public_names(source[module]):
        if name.docstring:
            name.docstring.parse("google", warn_missing_types=False)
    assert caplog.messages == []


@pytest.mark.skipif(sys.version_info < (3, 11), reason="griffe2md needs Python 3.11")
def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["pages"]()
    assert sorted(path.stem for path in pages) == MODULES
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make docs`"


@pytest.mark.skipif(not COMPILED, reason="only mypyc drops docstrings")
@pytest.mark.parametrize("module", [name for name in MODULES if "transformers" not in name])
def test_help_shows_the_docstrings_and_signatures(source, module):
    for name in public_names(source[module]):
        if name.is_attribute and "property" not in name.labels:
            continue
        loaded = pkgutil.resolve_name(name.path)
        if isinstance(loaded, enum.EnumMeta):
            continue  # mypyc gives it a filler, at run time
        assert inspect.cleandoc(loaded.__doc__ or "") == name.docstring.value, name.path
        if name.is_function or (name.is_class and "__init__" in name.members):
            shown = {*inspect.signature(loaded).parameters}
            assert shown >= {each.name for each in name.parameters} - {"self", "cls"}, name.path
