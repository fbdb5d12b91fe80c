"""Writing tool schemas and tool calls."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, final

from dsv4_stream.dialects import Dialect
from dsv4_stream.errors import PromptError
from dsv4_stream.json_text import join_members, split_members
from dsv4_stream.prompt.fields import Message, expect_list, expect_object, expect_text, spell_json
from dsv4_stream.prompt.pieces import markup


@final
class ToolWriter:
    """Appends one dialect's DSML to a list of pieces."""

    def __init__(self, pieces: list[str], dialect: Dialect, keep_json_spelling: bool) -> None:
        self._pieces = pieces
        self._dialect = dialect
        self._keep_json_spelling = keep_json_spelling
        self._invoke = markup(f'<{dialect.invoke} name="')
        self._invoke_end = markup(f"</{dialect.invoke}>\n")
        self._parameter = markup(f'<{dialect.parameter} name="')
        self._parameter_end = markup(f"</{dialect.parameter}>\n")
        self._wrapper = markup(f"\n\n<{dialect.wrapper}>\n")
        self._wrapper_end = markup(f"</{dialect.wrapper}>")

    def write_schemas(self, tools: object, place: str) -> None:
        schemas = [
            self._schema(tool, f"{place}[{index}]")
            for index, tool in enumerate(expect_list(tools, place))
        ]
        self._pieces += markup(self._dialect.tools_head)
        self._pieces += ["\n".join(schemas), self._dialect.tools_tail]

    def write_calls(self, calls: object, place: str) -> None:
        self.open_block()
        for index, each in enumerate(expect_list(calls, place)):
            call_place = f"{place}[{index}]"
            call = expect_object(each, call_place)
            function_place = call_place + ".function"
            function = expect_object(call.get("function"), function_place)
            self.open_invoke(self.qualified_name(call, function, function_place))
            if not self.write_parameters(function.get("arguments"), function_place + ".arguments"):
                self._pieces.append("\n")
            self._pieces.extend(self._invoke_end)
        self._pieces.extend(self._wrapper_end)

    def open_block(self) -> None:
        self._pieces.extend(self._wrapper)

    def open_invoke(self, name: str) -> None:
        self._pieces.extend(self._invoke)
        self._pieces.append(name + '">\n')

    def write_parameters(self, arguments: object, place: str) -> bool:
        """Write a line for each argument. Return whether there was any."""
        values = self._decode(arguments, place)
        spellings: dict[str, str] = {}
        if self._keep_json_spelling and isinstance(arguments, str):
            spellings = _spellings(arguments, values)
        for key, value in values.items():
            self._pieces.extend(self._parameter)
            if isinstance(value, str):
                self._pieces += [f'{key}" string="true">', value]
            else:
                spelling = spellings.get(key) or spell_json(value, place)
                self._pieces.append(f'{key}" string="false">{spelling}')
            self._pieces.extend(self._parameter_end)
        return bool(values)

    def _decode(self, arguments: object, place: str) -> dict[Any, Any]:
        decoded = _loads(arguments)
        if self._dialect.rich_messages:
            decoded = _loads(decoded)
        if isinstance(decoded, (dict, Mapping)):
            return expect_object(decoded, place)
        if arguments is None:
            return {}
        if self._dialect.is_v32:
            raise PromptError(place, f"must be a JSON object in {self._dialect.name}")
        return {"arguments": arguments}

    def _schema(self, value: object, place: str) -> str:
        tool = expect_object(value, place)
        is_bare = "function" not in tool and "name" in tool
        function = tool if is_bare else expect_object(tool.get("function"), place + ".function")
        if self._dialect.namespaces and "name" in function:
            namespace = tool.get("namespace") or function.get("namespace")
            function = {
                **function,
                "name": self.qualified_name(tool, function, place + ".function"),
            }
            function.pop("namespace", None)
            if isinstance(namespace, dict) and namespace.get("description"):
                own = function.get("description") or ""
                function["description"] = f"{namespace['description']}\n{own}"
        return spell_json(function, place)

    def qualified_name(self, outer: Message, function: Message, place: str) -> str:
        name = expect_text(function.get("name"), place + ".name")
        if not self._dialect.namespaces:
            return name
        namespace = outer.get("namespace") or function.get("namespace")
        if isinstance(namespace, dict):
            namespace = namespace.get("name")
        if namespace and "::" not in name:
            name = f"{namespace}::{name}"
        if name.count("::") > 1:
            raise PromptError(place + ".name", f"{name!r} has more than one namespace")
        if namespace and not name.startswith(f"{namespace}::"):
            raise PromptError(place + ".name", f"{name!r} is not in namespace {namespace!r}")
        return name


def _loads(value: object) -> object:
    """The JSON that a string holds; anything else as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _spellings(arguments: str, values: dict[Any, Any]) -> dict[str, str]:
    """Each value of a JSON object as it is spelt there."""
    is_wrapped = values.get("arguments") is arguments
    if is_wrapped or not arguments.lstrip().startswith("{"):
        return {}
    members = {key: value.removeprefix(" ") for key, value in split_members(arguments)}
    if join_members(members) == arguments:
        return members  # as the parser joined it, so even the edge spaces are the model's
    return {key: value.strip() for key, value in members.items()}
