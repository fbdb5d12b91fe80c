"""When an engine's own grammar is to hold the model, and to what.

Replies are checked and repaired anyway, and a grammar costs a completion and its compiling.
So calls are sampled freely while a second try is in reserve. A format always has its grammar.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from dsv4_stream.format.dialects import THINK, THINK_END, Dialect
from dsv4_stream.format.tags import DSML, JSON_TAIL, STRING_TAIL
from dsv4_stream.parsing.arguments.schemas import Schema
from dsv4_stream.serving.requests.plan import Plan
from dsv4_stream.serving.turns.loosening import loosen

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


def grammar_kind(plan: Plan, retried: str | None, is_free: bool) -> GrammarKind | None:
    """That of the grammar which a completion needs, if it begins the answer or a call. Cheap.

    `retried` is the `invoke_opener` of a call that is tried again, and otherwise None.
    `is_free` says that this is the first try, and that there can be a second.
    """
    if retried is None and not plan.opener and _format(plan) is not None:
        return "tags" if plan.tools else "schema"
    return "tags" if not is_free and any(tool.is_strict for tool in plan.tools) else None


def build_grammar(plan: Plan, retried: str | None, is_free: bool) -> Grammar:
    """The grammar itself, where `grammar_kind` gives one."""
    schemas = {
        tool.shown.name: tool.shown.parameters if tool.is_strict and not is_free else None
        for tool in plan.tools
    }
    calls = CallGrammar(plan.dialect, schemas, plan.max_calls == 1)
    if retried is not None or plan.opener:
        opened = retried or (invoke_opener(plan, plan.named) if plan.named else "")
        return Grammar("tags", calls.rest_of_block(opened))
    if (schema := _format(plan)) is None:
        return Grammar("tags", calls.text_or_block())
    if not plan.tools:
        return Grammar("schema", loosen(schema))
    answer = {"type": "json_schema", "json_schema": loosen(schema)}
    return Grammar("tags", _either([answer, calls.block()]))


def invoke_opener(plan: Plan, name: str | None) -> str:
    """Up to its first parameter, or with no name, up to where the name begins."""
    tags = plan.dialect.tags
    return tags.invoke_head if name is None else f"{tags.invoke(name)}\n"


class CallGrammar(NamedTuple):
    """Structural tags for a block of calls.

    No value may hold the marker. Otherwise a misspelt closer would pass as more of its value,
    and the model could not end its turn.
    """

    dialect: Dialect
    schemas: Mapping[str, Json | None]  # by tool; with None, only its tags are enforced
    takes_one: bool
    is_checked: bool = True  # if nothing checks the reply, its schemas must not be loosened

    def text_or_block(self) -> Json:
        opener = self.dialect.tags.wrapper
        block = _tag(f"{opener}\n", self._calls(), self.dialect.tags.wrapper_end)
        prose = {"triggers": [opener], "stop_after_first": True, "excludes": [THINK, THINK_END]}
        return {"type": "triggered_tags", "tags": [block], **prose}

    def block(self) -> Json:
        return _sequence(f"\n\n{self.dialect.tags.wrapper}\n", self.rest_of_block(""))

    def rest_of_block(self, opened: str) -> Json:
        """The prompt ends in `opened`, which is how the next call begins."""
        tags = self.dialect.tags
        if not opened:
            return _sequence(self._calls(), tags.wrapper_end)
        more = [] if self.takes_one else [{**self._calls(), "at_least_one": False}]
        return _sequence(
            self._rest_of_call(opened), f"{tags.invoke_end}\n", *more, tags.wrapper_end
        )

    def _calls(self) -> Json:
        head = self.dialect.tags.invoke_head
        call = _tag(head, self._rest_of_call(head), f"{self.dialect.tags.invoke_end}\n")
        counts = {"at_least_one": True, "stop_after_first": self.takes_one}
        return {"type": "tags_with_separator", "tags": [call], "separator": "", **counts}

    def _rest_of_call(self, opened: str) -> Json:
        typed, untyped = [], []
        for name, schema in self.schemas.items():
            if (opener := f"{self.dialect.tags.invoke(name)}\n").startswith(opened):
                rest = _sequence(opener.removeprefix(opened))
                if schema and (parameters := self._typed_parameters(schema)):
                    typed.append(_sequence(rest, parameters))
                else:
                    untyped.append(rest)
        shared = [_sequence(_either(untyped), self._any_parameters())] if untyped else []
        return _either(typed + shared)

    def _typed_parameters(self, schema: Json) -> Json | None:
        if self.is_checked:
            schema = loosen(schema)
            if Schema(schema).takes_any_name():  # xgrammar would take only identifiers for those
                return None
        # In any order, xgrammar no longer sees to it that each required one comes.
        options = {"style": self.dialect.grammar_style, "any_order": self.is_checked}
        return {"type": "json_schema", "json_schema": schema, "excludes": [DSML], **options}

    def _any_parameters(self) -> Json:
        tags = self.dialect.tags
        name = {"type": "any_text", "excludes": ['"', "\n", DSML]}
        text = _sequence(STRING_TAIL, {"type": "any_text", "excludes": [DSML]})
        json = _sequence(
            JSON_TAIL, {"type": "json_schema", "json_schema": True, "excludes": [DSML]}
        )
        one = _sequence(tags.parameter_head, name, _either([text, json]), f"{tags.parameter_end}\n")
        # DeepSeek's encoder leaves a blank line in a call that has none.
        return _either([{"type": "star", "content": one}, _sequence("\n")])


def after_reasoning(answer: Json) -> Json:
    return _sequence(_tag("", {"type": "any_text"}, THINK_END), answer)


def _format(plan: Plan) -> Json | None:
    """None after a prefix, since the grammar would start afresh."""
    prefill = plan.request.prefill
    return None if prefill and prefill.content else plan.request.answer_schema()


def _tag(begin: str, content: Json, end: str) -> Json:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def _sequence(*parts: str | Json) -> Json:
    elements = [
        {"type": "const_string", "value": part} if isinstance(part, str) else part for part in parts
    ]
    return elements[0] if len(elements) == 1 else {"type": "sequence", "elements": elements}


def _either(formats: list[Json]) -> Json:
    return {"type": "or", "elements": formats}
