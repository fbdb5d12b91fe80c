"""Holding a reply to its request's schemas. Many engines enforce none, and none enforces all."""

import json
from collections.abc import Mapping
from typing import Any, Final

from dsv4_stream.errors import RequestError
from dsv4_stream.events import ToolCallEnd
from dsv4_stream.format.json_text import load_json, mend_surrogates, to_json
from dsv4_stream.serving.requests.plan import Plan

_MOST_REFERENCES: Final = 5_000  # a chain of them takes quadratic time to compile
_LONGEST_PROBLEM: Final = 300


class ReplyError(ValueError):
    """A reply is not what its request demands, and no try is left.

    It breaks its `response_format` or a `strict` tool's schema, or lacks a call that
    `tool_choice` forces. The message names the flaw, and may quote the reply.
    """


class Checks:
    """Each method gives what is wrong, or None. Raises `RequestError` for an unusable schema."""

    def __init__(self, plan: Plan) -> None:
        request, schema = plan.request, plan.request.answer_schema()
        place = request.place("response_format")
        self._format = None if schema is None else _compile(schema, place)
        self._tools = {
            tool.shown.name: _compile(tool.shown.parameters, request.place("tools"))
            for tool in plan.tools
            if tool.is_strict and tool.shown.parameters
        }

    def of_answer(self, text: str) -> str | None:
        return _problem(self._format, text, "the answer breaks its response_format")

    def of_call(self, call: ToolCallEnd) -> str | None:
        lead = f"a call of {call.name} breaks its strict schema"
        return _problem(self._tools.get(call.name), call.arguments, lead)


def _compile(schema: Mapping[str, Any], place: str) -> Any:
    import jsonschema_rs  # of the `turn` extra, which the protocols can do without

    text = mend_surrogates(to_json(schema))
    if text.count('"$ref"') > _MOST_REFERENCES:
        raise RequestError(place, f"a schema may have at most {_MOST_REFERENCES:,} references")
    try:
        return jsonschema_rs.validator_for(json.loads(text), offline=True)
    except ValueError as error:
        problem = "needs a valid JSON schema that refers only to itself"
        raise RequestError(place, f"{problem}: {_first_line(error)}") from None


def _problem(validator: Any, text: str, lead: str) -> str | None:
    if validator is None:
        return None
    try:
        validator.validate(load_json(text, allow_nan=False))
    except ValueError as error:
        return f"{lead}: {_first_line(error)}"
    return None


def _first_line(error: Exception) -> str:
    return mend_surrogates(str(error)).partition("\n")[0][:_LONGEST_PROBLEM]
