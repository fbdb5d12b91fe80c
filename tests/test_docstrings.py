"""Every name in the API reference has a docstring. This reads the source, as the reference does."""

import griffe
import pytest
from support import ROOT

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
