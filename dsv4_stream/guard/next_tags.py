"""Which tags may come next in a block, as text. Nothing here knows of tokens."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from dsv4_stream.format.dialects import DSML, EOS
from dsv4_stream.format.names import spelling_problem
from dsv4_stream.format.tags import INVOKE_TAIL, JSON_TAIL, STRING_TAIL
from dsv4_stream.guard.parameters import ToolParameters, read_parameters
from dsv4_stream.guard.position import MarkupPosition
from dsv4_stream.parsing.arguments.schemas import check_tools, read_tools
from dsv4_stream.parsing.lexing.tags import Spelling
from dsv4_stream.parsing.states import State


class TagContext(NamedTuple):
    """What the next tag depends on, but for which parameters were given. Many turns share one."""

    state: State
    has_calls: bool
    has_room: bool  # for another call, after any that is open
    allowed: frozenset[str] | None
    tool: str = ""
    is_empty: bool = True  # the call has no parameter yet
    may_add: bool = False  # it can take another
    may_close: bool = False  # it has the required ones


class NextTags:
    def __init__(self, spelling: Spelling, tools: Sequence[object]) -> None:
        self.spelling = spelling
        self._tools: dict[str, ToolParameters] = {}
        for index, tool in enumerate(check_tools(tools)):
            for name, schema in read_tools([tool], spelling.has_namespaces):
                if not name:
                    raise ValueError(f"tools[{index}] cannot be called: it has no name")
                self._tools[name] = read_parameters(name, schema)
        described = repr(
            [(n, sorted(t.required), t.takes_any_name, t.openers) for n, t in self._tools.items()]
        )
        self.fingerprint = hashlib.sha256((spelling.wrapper + described).encode()).digest()
        self.size = 8 * len(described) + 600 * len(self._tools)  # in bytes, roughly

    def context(self, position: MarkupPosition) -> Any:
        """The fields of a `TagContext`, which takes longer to make than to look up."""
        state, calls, tool, rules = position.state, position.calls, position.tool, position.rules
        if rules.spelling.wrapper != self.spelling.wrapper:
            raise ValueError("give the guard and the parser the same dialect")
        is_empty, may_add, may_close = self._progress(tool, position.given)
        has_room = rules.has_room_after(calls)
        return state, calls > 0, has_room, rules.allowed, tool, is_empty, may_add, may_close

    def free_name(self, position: MarkupPosition) -> str | None:
        """What there is of a parameter's name, if one is under way and the tool takes any."""
        tool = self._tools.get(position.tool)
        if tool is None or not tool.takes_any_name:
            return None
        _, head, name = position.begun.partition(self.spelling.parameter_head)
        return name if head and '"' not in name else None

    def texts(self, context: TagContext, begun: str) -> Iterator[tuple[str, str | None]]:
        """The texts that begin with `begun`, each up to the next marker, EOS, value or free name.

        With each comes the parameter that it opens, if any. No token spans a marker, so there is
        no need to look further ahead.
        """
        line_breaks = begun.partition("<")[0] if context.state is State.CONTENT else ""
        for tag, after in self._tags(context):
            if not (tag := line_breaks + tag).startswith(begun):
                continue
            if DSML not in begun:
                yield _through_marker(tag), None
            elif after is not None:
                yield from ((tag + _through_marker(each), None) for each, _ in self._tags(after))
            elif tag != self.spelling.parameter_head or self._tools[context.tool].takes_any_name:
                yield tag, None
        if context.state is State.INVOKE and context.may_add and DSML in begun:
            yield from self._openers(self._tools[context.tool], begun)

    def _progress(self, name: str, given: Set[str]) -> tuple[bool, bool, bool]:
        tool = self._tools.get(name)
        if tool is None:
            return True, False, False
        return not given, tool.takes_any_name or not given >= tool.names, given >= tool.required

    def _tags(self, context: TagContext) -> Iterator[tuple[str, TagContext | None]]:
        """Each tag that may come here, and where it leads if another tag follows it at once."""
        spelling, (state, has_calls, has_room, allowed, *_) = self.spelling, context
        if state is State.CONTENT:
            yield spelling.wrapper, context._replace(state=State.TOOL_CALLS)
        elif state is State.TOOL_CALLS:
            for name in self._tools if has_room else ():
                if allowed is None or name in allowed:
                    progress = self._progress(name, frozenset())
                    opened = TagContext(State.INVOKE, True, True, allowed, name, *progress)
                    yield spelling.invoke_head + name + INVOKE_TAIL, opened
            if has_calls:
                yield spelling.wrapper_end.text + EOS, None
        elif state is State.AFTER_CALLS:
            yield EOS, None
        elif state is State.PARAMETER and context.tool in self._tools:
            yield spelling.parameter_end.text, context._replace(state=State.INVOKE)
        else:
            closed = TagContext(State.TOOL_CALLS, True, has_room, allowed)
            if context.may_add:
                yield spelling.parameter_head, None
            if context.may_close:
                yield spelling.invoke_end.text, closed
            if context.may_close and context.is_empty:
                yield spelling.empty_invoke_end.text, closed

    def _openers(self, tool: ToolParameters, begun: str) -> Iterator[tuple[str, str]]:
        head = self.spelling.parameter_head
        rest = begun[len(head) :]
        name = rest.partition('"')[0]
        openers = tool.openers
        if tool.takes_any_name and name not in tool.names and _may_close_name(name):
            openers = sorted([(name + STRING_TAIL, name), (name + JSON_TAIL, name)])
        for at in range(bisect_left(openers, (rest, "")), len(openers)):
            opener, name = openers[at]
            if not (head + opener).startswith(begun):
                break
            yield head + opener, name


def _may_close_name(name: str) -> bool:
    """In `name="path string="`, a quotation mark is missing, and the parser can still mend it."""
    return not (spelling_problem(name) or name == "=" or name.endswith(("name=", "string=")))


def _through_marker(tag: str) -> str:
    return "".join(tag.partition(DSML)[:2])
