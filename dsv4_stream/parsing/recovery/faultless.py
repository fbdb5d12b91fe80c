"""The quick reading of a call that the machine would have taken. Beside a slip, most are such."""

from __future__ import annotations

from dsv4_stream.format.json_text import quote_value
from dsv4_stream.format.tags import PARAMETER
from dsv4_stream.parsing.arguments.literals import is_json
from dsv4_stream.parsing.arguments.schemas import WRAPPING_NAMES
from dsv4_stream.parsing.lexing.lexer import Lexer
from dsv4_stream.parsing.lexing.tags import Tag, TagKind
from dsv4_stream.parsing.recovery.findings import Call, Source, Value


def read_call(source: Source, start: int) -> Call | None:
    """None unless it is correct from the line break at `start` on, and holds no sign of a tag."""
    rules = source.rules
    lexer = Lexer(rules.spelling, rules.max_tag)
    lexer.text, lexer.position = source.text, start
    tag = lexer.read_tag()
    if tag is None or tag.kind is not TagKind.INVOKE:
        return None
    call = Call(tag.name, start, start + 1, start)
    while (tag := lexer.read_tag()) is not None and tag.kind is TagKind.PARAMETER:
        first, text = lexer.position, lexer.read_value()
        is_new = tag.name not in call.arguments and tag.name not in WRAPPING_NAMES
        if not (is_new and isinstance(text, str)) or PARAMETER in text:
            return None
        closer = lexer.read_value()
        is_closed = isinstance(closer, Tag) and closer.kind is TagKind.PARAMETER_END
        if not is_closed or not (tag.is_string or is_json(text, rules.max_depth)):
            return None
        spelling = quote_value(text) if tag.is_string else text
        call.arguments[tag.name] = Value(spelling, first, first + len(text), tag.is_string)
    call.end, call.is_closed = lexer.position, True
    return call if tag is rules.spelling.invoke_end else None
