"""Dicts in the shape of Chat Completions, checked and read into typed messages."""

from collections.abc import Mapping
from typing import Any, Final, final

from dsv4_stream.errors import PromptError, UnsupportedError
from dsv4_stream.format.dialects import IMAGE, Dialect
from dsv4_stream.format.names import describe_member, namespace_of, namespace_problem, qualify
from dsv4_stream.prompt.fields import (
    expect_list,
    expect_object,
    expect_text,
    inside,
    spell_json,
    wrong_type,
)
from dsv4_stream.prompt.messages import (
    IS_NOT_READ,
    REASONING_PARTS,
    EarlierCall,
    Image,
    Message,
    Tool,
    misplaced_text,
    placeholder,
    reasoning_in,
    text_of,
    with_refusal,
)
from dsv4_stream.prompt.padding import check_schema

_IMAGE_TYPES: Final = ("image", "image_url")
# A message may have these and still say nothing.
_ABOUT_A_MESSAGE: Final = ("role", "id", "name", "tool_call_id", "tools", "response_format", "task")


@final
class MessageReader:
    """Reads for one dialect. Only segments can hold images, and only if the dialect has them."""

    def __init__(self, dialect: Dialect, for_segments: bool = False, merged: bool = False) -> None:
        self._dialect = dialect
        self._roles = frozenset(dialect.roles)
        self._is_v32 = dialect.is_v32
        self._is_rich = dialect.rich_messages
        self._takes_images = for_segments and dialect.rich_messages
        # Whether a user message is taken for a whole turn, with its own blocks and tools.
        self._takes_turns = merged or dialect.rich_messages

    def messages(self, given: object, place: str) -> list[Message]:
        messages: list[Message] = []
        for index, each in enumerate(expect_list(given, place)):
            try:
                messages.append(self._message(expect_object(each, ""), index))
            except PromptError as error:
                raise inside(f"{place}[{index}]", error) from None
        return messages

    def tools(self, given: object, place: str) -> list[Tool]:
        return [
            self._tool(each, f"{place}[{index}]")
            for index, each in enumerate(expect_list(given, place))
        ]

    def _message(self, fields: dict[str, Any], index: int) -> Message:
        role = expect_text(fields.get("role"), ".role")
        if role not in self._roles:
            name, known = self._dialect.name, ", ".join(self._dialect.roles)
            raise UnsupportedError(".role", f"{name} has no role {role!r}; use one of {known}")
        message = Message(role)
        message.index = index
        content, blocks = fields.get("content"), fields.get("content_blocks")
        if role == "tool" and self._is_rich and blocks and not isinstance(content, str):
            content = blocks
            self._read_content(message, blocks, ".content_blocks")
        elif role == "user" and self._takes_turns and blocks is not None:
            message.parts = self._parts(blocks, ".content_blocks", index)
        elif role == "user" and isinstance(content, (list, tuple)) and not self._is_v32:
            message.parts = self._parts(content, ".content", index)
        else:
            self._read_content(message, content, ".content")

        if role == "tool":
            message.call_id = str(fields.get("tool_call_id") or "")
        else:
            self._read_options(message, fields)
        if role == "assistant":
            self._read_answer(message, fields)
        if not (message.content or message.parts):
            _check_nothing_is_lost(message, fields, content is None)
        return message

    def _read_options(self, message: Message, fields: dict[str, Any]) -> None:
        if not self._is_v32:
            message.task = fields.get("task")
            message.has_eos = not fields.get("wo_eos")
        tools = fields.get("tools")
        message.has_tools = bool(tools) and (self._takes_turns or message.role != "user")
        if message.role in ("system", "developer"):
            message.response_format = fields.get("response_format")
            try:
                message.tools = self.tools(tools, message.place(".tools")) if tools else None
            except PromptError as error:
                message.error = error

    def _read_answer(self, message: Message, fields: dict[str, Any]) -> None:
        reasoning = reasoning_in(fields) or message.reasoning
        message.reasoning = self._text(reasoning, ".reasoning_content")
        if refusal := fields.get("refusal"):
            message.content = self._text(with_refusal(message.content, refusal), ".refusal")
        if calls := fields.get("tool_calls"):
            self._read_calls(message, calls)
        elif fields.get("function_call"):
            raise UnsupportedError(".function_call", "use tool_calls instead")
        if isinstance(weight := fields.get("weight"), str):
            raise wrong_type(".weight", "a number", weight)
        message.is_trained_on = bool(weight != 0)

    def _text(self, value: object, place: str) -> str:
        text = expect_text(value, place)
        if self._is_rich and IMAGE in text:
            raise PromptError(place, f"text cannot hold the image token {IMAGE}")
        return text

    def _read_content(self, message: Message, content: object, place: str) -> None:
        """Content is a string, nothing, or a list of parts, which are joined."""
        if isinstance(content, str):
            message.content = self._text(content, place)
        elif isinstance(content, (list, tuple)):
            texts = [
                self._part_text(message, part, f"{place}[{index}]")
                for index, part in enumerate(content)
            ]
            self._write(message, "\n\n".join([text for text in texts if text is not None]))
        elif content is not None:
            raise wrong_type(place, "a string or a list", content)

    def _write(self, message: Message, text: str) -> None:
        """Where there are images, `_text` has refused any image token that is not one."""
        message.content = text
        if self._takes_images and IMAGE in text:
            pieces: list[str | Image] = []
            for each in text.split(IMAGE):
                pieces += [Image(), each]
            message.write(pieces[1:])

    def _part_text(self, message: Message, value: object, place: str) -> str | None:
        part = expect_object(value, place)
        kind = part.get("type")
        if kind in _IMAGE_TYPES:
            if self._takes_images and message.role in ("system", "user", "tool"):
                return IMAGE
            # Only in a tool result do the text-only models have a placeholder for one.
            if self._is_rich or message.role != "tool":
                raise UnsupportedError(place, "images are not supported; send text only")
        text = (part.get("text") or text_of(part)) if kind == "text" else text_of(part)
        if text is not None and kind in REASONING_PARTS and message.role == "assistant":
            message.reasoning += "\n\n" + text if message.reasoning else text
            return None
        if text is not None:
            return self._text(text, place + ".text")
        if message.role in ("user", "tool"):
            return self._text(placeholder(kind), place + ".type")
        if any(part[key] for key in part if key != "type"):
            raise UnsupportedError(place, f"the format has no place for a part of type {kind!r}")
        return None if self._is_rich else placeholder(kind)

    def _parts(self, given: object, place: str, index: int) -> list[Message]:
        parts: list[Message] = []
        for position, each in enumerate(expect_list(given, place)):
            part_place = f"{place}[{position}]"
            fields = expect_object(each, part_place)
            kind = fields.get("type")
            if kind == "tool_result":
                part = Message("tool", call_id=str(fields.get("tool_use_id")))
                self._read_content(part, fields.get("content"), part_place + ".content")
            elif kind in _IMAGE_TYPES or text_of(fields) is not None:
                part = Message("user")
                self._write(part, self._part_text(part, fields, part_place) or "")
            else:
                part = Message("other", placeholder(kind))
            part.index = index
            parts.append(part)
        return parts

    def _read_calls(self, message: Message, given: object) -> None:
        calls: list[EarlierCall] = []
        try:
            for index, each in enumerate(expect_list(given, "")):
                calls.append(self._call(each, index))
        except PromptError as error:
            # In a context, calls are not written, and only put their results in order.
            message.error = inside(message.place(".tool_calls"), error)
            listed = given if isinstance(given, (list, tuple)) else [None]
            calls = [EarlierCall("", None, _call_id(each)) for each in listed]
        message.calls = calls

    def _call(self, value: object, index: int) -> EarlierCall:
        try:
            call = expect_object(value, "")
            function = expect_object(call.get("function"), ".function")
            name = self._name(call, function, ".function.name")
        except PromptError as error:
            raise inside(f"[{index}]", error) from None
        return EarlierCall(name, function.get("arguments"), _call_id(call))

    def _tool(self, value: object, place: str) -> Tool:
        outer = expect_object(value, place)
        is_bare = "function" not in outer and "name" in outer
        function = outer if is_bare else expect_object(outer.get("function"), place + ".function")
        if self._dialect.namespaces and "name" in function:
            _, about_group = namespace_of(outer, function)
            function = {**function, "name": self._name(outer, function, place + ".function.name")}
            function.pop("namespace", None)
            if about_group:
                function["description"] = describe_member(
                    about_group, function.get("description") or ""
                )
        tool = Tool(str(function.get("name", "")))
        tool.spelling = spell_json(function, place)
        if isinstance(parameters := function.get("parameters"), dict):
            tool.parameters = parameters
            if ": null" in tool.spelling:
                check_schema(parameters, place + ("" if is_bare else ".function") + ".parameters")
        return tool

    def _name(self, outer: dict[str, Any], function: dict[str, Any], place: str) -> str:
        name = expect_text(function.get("name"), place)
        if not self._dialect.namespaces:
            return name
        namespace, _ = namespace_of(outer, function)
        name = qualify(name, namespace)
        if problem := namespace_problem(name, namespace):
            raise PromptError(place, problem)
        return name


def _check_nothing_is_lost(message: Message, fields: dict[str, Any], is_unset: bool) -> None:
    """A message with no content may have its text under a key that the format lacks."""
    if known := misplaced_text(fields):
        raise PromptError(f".{known}", IS_NOT_READ)
    if is_unset and not (message.calls or message.reasoning):
        for key, value in fields.items():
            if isinstance(value, (str, list, dict)) and value and key not in _ABOUT_A_MESSAGE:
                raise PromptError(f".{key}", IS_NOT_READ)


def _call_id(call: object) -> str:
    if not isinstance(call, (dict, Mapping)):
        return ""
    function = call.get("function")
    return str(call.get("id") or (isinstance(function, Mapping) and function.get("id")) or "")
