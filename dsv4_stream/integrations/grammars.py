"""The structural tag that both plugins give their engine, for forced and strict calls."""

from collections.abc import Container, Iterable
from typing import Any

from xgrammar import StructuralTag

from dsv4_stream.format.dialects import REMINDER, SYSTEM, find_dialect
from dsv4_stream.serving.turns.grammar import CallGrammar, after_reasoning


def dialect_name(tokens: Container[str]) -> str:
    """By the markers among a tokenizer's tokens. The two V4 dialects have the same tags."""
    return "v4.1" if SYSTEM in tokens else "v4" if REMINDER in tokens else "v3.2"


def structural_tag(
    dialect: str, tools: Iterable[Any], choice: str, reasons: bool, takes_one: bool = False
) -> Any:
    """`tools` and `choice` are as xgrammar's `normalize_tool_choice` gives them."""
    functions = [tool.function for tool in tools]
    schemas = {each.name: each.parameters if each.strict else None for each in functions}
    if not schemas:
        return None
    takes_one = takes_one or choice == "forced"
    calls = CallGrammar(find_dialect(dialect), schemas, takes_one, is_checked=False)
    answer = calls.text_or_block() if choice == "auto" else calls.block()
    return StructuralTag(format=after_reasoning(answer) if reasons else answer)
