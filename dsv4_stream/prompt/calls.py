"""Writing tool calls as a block of DSML."""

from collections.abc import Mapping
from typing import Any, Final, final

from dsv4_stream.errors import PromptError
from dsv4_stream.format.dialects import DIALECTS, Dialect
from dsv4_stream.format.json_text import join_members, read_value, split_members
from dsv4_stream.format.tags import INVOKE_TAIL, JSON_TAIL, STRING_TAIL
from dsv4_stream.prompt.controls import markup
from dsv4_stream.prompt.fields import expect_object, inside, spell_json
from dsv4_stream.prompt.messages import EarlierCall, Message
from dsv4_stream.prompt.style import Style


@final
class _TagFragments:
    def __init__(self, dialect: Dialect) -> None:
        tags = dialect.tags
        self.block = markup(f"\n\n{tags.wrapper}\n")
        self.block_end = markup(tags.wrapper_end)
        self.invoke = markup(tags.invoke_head)
        self.invoke_end = markup(f"{tags.invoke_end}\n")
        self.parameter = markup(tags.parameter_head)
        self.parameter_end = markup(f"{tags.parameter_end}\n")


_TAGS: Final = {name: _TagFragments(dialect) for name, dialect in DIALECTS.items()}
_SHORT: Final = 1000  # characters, since it is searched for each key


@final
class CallWriter:
    """Appends calls, or their openers, to a list of fragments."""

    def __init__(self, fragments: list[str], style: Style) -> None:
        self._fragments = fragments
        self._style = style
        self._tags = _TAGS[style.dialect.name]

    def open_block(self) -> None:
        self._fragments.extend(self._tags.block)

    def open_invoke(self, name: str) -> None:
        self._fragments.extend(self._tags.invoke)
        self._fragments.append(name + INVOKE_TAIL + "\n")

    def write_block(self, calls: list[EarlierCall], message: Message) -> None:
        self.open_block()
        for index, call in enumerate(calls):
            self.open_invoke(call.name)
            try:
                if not self.write_parameters(call.arguments):
                    self._fragments.append("\n")
            except PromptError as error:
                raise inside(message.place(f".tool_calls[{index}].function."), error) from None
            self._fragments.extend(self._tags.invoke_end)
        self._fragments.extend(self._tags.block_end)

    def write_parameters(self, arguments: object) -> bool:
        """Write a line for each argument. Return whether there was any."""
        values = self._values(arguments)
        spellings: dict[str, str] | None = None
        for key, value in values.items():
            if isinstance(value, str):
                line = f"{key}{STRING_TAIL}" + value
            else:
                spelling = ""
                if self._style.keep_json_spelling and not _is_plain(key, value, arguments):
                    spellings = _spellings(arguments) if spellings is None else spellings
                    spelling = spellings.get(key, "")
                line = f"{key}{JSON_TAIL}{spelling or spell_json(value, 'arguments')}"
            self._fragments.extend(self._tags.parameter)
            self._fragments.append(line)
            self._fragments.extend(self._tags.parameter_end)
        return bool(values)

    def _values(self, arguments: object) -> dict[Any, Any]:
        dialect = self._style.dialect
        decoded = _loads(arguments)
        if dialect.rich_messages:
            decoded = _loads(decoded)
        if isinstance(decoded, (dict, Mapping)):
            return expect_object(decoded, "arguments")
        if arguments is None:
            return {}
        if dialect.is_v32 and not self._style.serving:
            raise PromptError("arguments", f"must be a JSON object in {dialect.name}")
        return {"arguments": arguments}


def _loads(value: object) -> object:
    """The JSON that a string holds; anything else as it is."""
    try:
        return read_value(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _is_plain(key: object, value: object, arguments: object) -> bool:
    """Whether a value is a whole number that a short text spells as we would. Most are."""
    if type(value) is not int or not isinstance(arguments, str) or len(arguments) > _SHORT:
        return False
    member = f'"{key}": {value}'
    return arguments.endswith(member + "}") or member + "," in arguments


def _spellings(arguments: object) -> dict[str, str]:
    """The values as `arguments` spells them, if it is an object's text."""
    if not isinstance(arguments, str) or not arguments.lstrip().startswith("{"):
        return {}
    members = {key: value.removeprefix(" ") for key, value in split_members(arguments)}
    if join_members(members) == arguments:
        return members  # as the parser joined it, so even the edge spaces are the model's
    return {key: value.strip() for key, value in members.items()}
