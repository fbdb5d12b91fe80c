"""Writing what a message offers and asks for: tool schemas and a response format."""

from typing import Final

from dsv4_stream.format import dialects
from dsv4_stream.format.dialects import DIALECTS, Dialect
from dsv4_stream.prompt.controls import markup
from dsv4_stream.prompt.fields import spell_json
from dsv4_stream.prompt.messages import JSON_MODE, Message, Tool
from dsv4_stream.prompt.style import Style

_HEADS: Final = {name: markup(dialect.tools_head) for name, dialect in DIALECTS.items()}


def spell_tools(tools: list[Tool]) -> str:
    """The schemas, one JSON object a line."""
    return "\n".join([tool.spelling or _spell(tool, index) for index, tool in enumerate(tools)])


def _spell(tool: Tool, index: int) -> str:
    schema = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters or {},
    }
    return spell_json(schema, f"tools[{index}]")


def tools_section(tools: list[Tool], dialect: Dialect) -> list[str]:
    return [*_HEADS[dialect.name], spell_tools(tools), dialect.tools_tail]


def instructions(message: Message, style: Style) -> list[str]:
    """The fragments of a message's tools and response format, each after a blank line."""
    fragments = ["\n\n", *tools_section(message.tools, style.dialect)] if message.tools else []
    wanted = message.response_format
    if style.serving and wanted == JSON_MODE and not style.dialect.system_turns:
        fragments += ["\n\n", dialects.JSON_OBJECT_INSTRUCTION]
    elif wanted:
        place = "response_format" if style.serving else message.place(".response_format")
        fragments += ["\n\n", dialects.RESPONSE_FORMAT_HEAD, spell_json(wanted, place)]
    return fragments
