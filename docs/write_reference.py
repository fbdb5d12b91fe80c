"""Writes docs/reference/ from the docstrings, with griffe2md. `make docs` runs it."""

import re
from pathlib import Path

import griffe
import mdformat
from griffe2md import render_object_docs

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "docs" / "reference"
MODULES = [
    "dsv4_stream",
    "dsv4_stream.chat",
    "dsv4_stream.messages",
    "dsv4_stream.responses",
    "dsv4_stream.serving",
    "dsv4_stream.repair",
    "dsv4_stream.encoding_dsv4",
    "dsv4_stream.integrations.transformers",
]
NOTICE = "<!-- Written by `make docs` from the docstrings. Edit those. -->"
# A field of a class, or a member of an enum, with nothing but its declaration.
BARE_FIELD = r"\n### `\w+`\n\n```python\n(\w+(?::| =) [^`]*)```\n(?=\n#|\Z)"
OPTIONS = {
    "heading_level": 1,
    "line_length": 100,
    "members_order": "source",
    "show_bases": False,
    "show_object_full_path": False,
    "show_root_members_full_path": False,
    "show_signature_annotations": True,
    "show_submodules": False,
    "summary": False,
}


class HideInternal(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        for name, member in list(cls.members.items()):
            if member.docstring and member.docstring.value.startswith("Internal."):
                cls.del_member(name)


def attribute_lists(cls: griffe.Class) -> list[griffe.DocstringSection]:
    sections = cls.docstring.parse() if cls.docstring else []
    return [each for each in sections if each.kind is griffe.DocstringSectionKind.attributes]


class ListAttributesOnce(griffe.Extension):
    """A class lists its bases' attributes too. Of those with no docstring, only fields stay."""

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.docstring:
            cls.docstring.parsed.extend(
                each for base in cls.mro() for each in attribute_lists(base)
            )
        listed = {each.name for section in attribute_lists(cls) for each in section.value}
        for name, member in list(cls.members.items()):
            is_field = "__init__" not in cls.members and name not in listed
            if member.is_attribute and not (member.docstring or is_field):
                cls.del_member(name)


def load() -> griffe.ModulesCollection:
    return griffe.load(
        "dsv4_stream",
        search_paths=[ROOT],
        allow_inspection=False,
        extensions=griffe.load_extensions(HideInternal(), ListAttributesOnce()),
        docstring_parser="google",
        docstring_options={"warn_missing_types": False, "returns_multiple_items": False},
    ).modules_collection


def as_one_block(fields: re.Match[str]) -> str:
    lines = "".join(re.findall(BARE_FIELD, fields[0]))
    return f"\n```python\n{lines}```\n"


def page(module: griffe.Module) -> str:
    text = render_object_docs(module, {**OPTIONS, "members": list(map(str, module.exports))})
    # Its links are to anchors that plain Markdown does not have.
    text = re.sub(r"\[([^][]+)\]\(#[^)]*\)", r"\1", text)
    text = re.sub(r"</?code>", "`", text)
    title, _, body = text.partition("\n")
    others = [f"[`{name}`]({name}.md)" for name in MODULES if name != module.path]
    text = mdformat.text(f"{NOTICE}\n\n{title}\n\nSee also {', '.join(others)}.\n{body}")
    return re.sub(f"(?:{BARE_FIELD})+", as_one_block, text)


def pages() -> dict[Path, str]:
    source = load()
    return {PAGES / f"{name}.md": page(source[name]) for name in MODULES}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
