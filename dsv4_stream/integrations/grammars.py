"""The structural tag that both plugins give their engine, for forced and strict calls."""

from collections.abc import Container, Iterable
from typing import Any

from xgrammar import StructuralTag

from dsv4_stream.format.dialects import dialects_with, find_dialect
from dsv4_stream.serving.turns.grammar import CallGrammar, after_reasoning


def dialect_name(tokens: Container[str]) -> str:
    """Any that a tokenizer's tokens allow will do, since they have the same tags."""
    return next(iter(dialects_with(tokens)), "v3.2")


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
