"""A Griffe extension that keeps members whose docstring begins "Internal." out of the reference."""

import griffe


class HideInternal(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        for name, member in list(cls.members.items()):
            if member.docstring and member.docstring.value.startswith("Internal."):
                cls.del_member(name)
