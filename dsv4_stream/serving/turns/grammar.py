"""What an engine's own grammar is to enforce, from some place in the answer on."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from dsv4_stream.format.dialects import THINK, THINK_END
from dsv4_stream.serving.requests.plan import Plan

Json = Mapping[str, Any]
GrammarKind = Literal["schema", "tags"]


class Grammar(NamedTuple):
    """What an engine should hold a completion to.

    Attributes:
        kind: `"schema"` if `rules` is a JSON schema for the whole answer, or `"tags"` if it is
            the `format` of an xgrammar structural tag.
        rules: That JSON.
    """

    kind: GrammarKind
    rules: Json


def invoke_opener(plan: Plan, name: str | None) -> str:
    """Up to its first parameter, or with no name, up to where the name begins."""
    tags = plan.dialect.tags
    return tags.invoke_head if name is None else f"{tags.invoke(name)}\n"


def answer_grammar(plan: Plan) -> Grammar | None:
    """For all that follows the reasoning, and the opener of a forced call."""
    if plan.opener:
        return calls_grammar(plan, invoke_opener(plan, plan.named) if plan.named else "")
    request, schema = plan.request, plan.request.answer_schema()
    opener = plan.dialect.tags.wrapper
    if schema is None or (request.prefill and request.prefill.content):  # it would start afresh
        if not any(tool.is_strict for tool in plan.tools):
            return None
        closer = plan.dialect.tags.wrapper_end
        block = {"type": "tag", "begin": f"{opener}\n", "content": _calls(plan), "end": closer}
        prose = {"triggers": [opener], "stop_after_first": True, "excludes": [THINK, THINK_END]}
        return Grammar("tags", {"type": "triggered_tags", "tags": [block], **prose})
    if not plan.tools:
        return Grammar("schema", schema)
    calls = _sequence(f"\n\n{opener}\n", _rest_of_block(plan, ""))
    return Grammar("tags", _either([{"type": "json_schema", "json_schema": schema}, calls]))


def calls_grammar(plan: Plan, opened: str) -> Grammar | None:
    """For the rest of a block, in which the next invoke begins with `opened`."""
    if not any(tool.is_strict for tool in plan.tools):
        return None
    return Grammar("tags", _rest_of_block(plan, opened))


def _rest_of_block(plan: Plan, opened: str) -> Json:
    first = [
        _sequence(tag["begin"].removeprefix(opened), tag["content"], tag["end"])
        for tag in _invokes(plan)
        if tag["begin"].startswith(opened)
    ]
    more = [] if plan.max_calls == 1 else [{**_calls(plan), "at_least_one": False}]
    return _sequence(_either(first), *more, plan.dialect.tags.wrapper_end)


def _calls(plan: Plan) -> Json:
    counts = {"at_least_one": True, "stop_after_first": plan.max_calls == 1}
    return {"type": "tags_with_separator", "tags": _invokes(plan), "separator": "", **counts}


def _invokes(plan: Plan) -> list[Json]:
    return [
        {
            "type": "tag",
            "begin": invoke_opener(plan, tool.shown.name),
            "content": {
                "type": "json_schema",
                "json_schema": (tool.is_strict and tool.shown.parameters) or True,
                "style": plan.dialect.grammar_style,
            },
            "end": f"{plan.dialect.tags.invoke_end}\n",
        }
        for tool in plan.tools
    ]


def _sequence(*parts: str | Json) -> Json:
    elements = [
        {"type": "const_string", "value": part} if isinstance(part, str) else part
        for part in parts
        if part
    ]
    return {"type": "sequence", "elements": elements}


def _either(formats: list[Json]) -> Json:
    return {"type": "or", "elements": formats}
