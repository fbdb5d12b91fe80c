"""What the machine and recovery both read a turn by."""

from __future__ import annotations

from typing import final

from dsv4_stream._support.mypyc import mypyc_attr
from dsv4_stream.parsing.arguments.schemas import Schema, Toolbox
from dsv4_stream.parsing.lexing.tags import Spelling


@final
@mypyc_attr(serializable=True)
class ParserRules:
    """`tools` is None if they are unknown, and `allowed` if any may be called."""

    def __init__(
        self,
        spelling: Spelling,
        tools: Toolbox | None,
        allowed: frozenset[str] | None,
        max_calls: int | None,
        max_tag: int,
        max_depth: int,
    ) -> None:
        self.spelling = spelling
        self.tools = tools
        self.allowed = allowed
        self.max_calls = max_calls
        self.max_tag = max_tag
        self.max_depth = max_depth
        self.is_hosted = False  # see `StreamParser.hosted`
        self.only_calls = False

    def takes_calls(self) -> bool:
        return self.tools is None or not self.tools.is_empty()

    def may_be_tool(self, name: str) -> bool:
        return self.tools is None or self.tools.declares(name)

    def tool_names(self) -> list[str]:
        return [] if self.tools is None else self.tools.names()

    def schema(self, name: str) -> Schema | None:
        return None if self.tools is None else self.tools.find(name)

    def allows(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed

    def has_room_after(self, calls: int) -> bool:
        return self.max_calls is None or calls < self.max_calls
