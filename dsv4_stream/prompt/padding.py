"""Finding the nulls with which Parquet and Arrow pad each dict to the keys of all the others."""

from typing import Any, Final

from dsv4_stream.errors import PromptError
from dsv4_stream.prompt.messages import Message

_REMEDY: Final = (
    "Parquet and Arrow pad every dict with such nulls. Store tools and arguments "
    "as JSON text, or remove the nulls after loading"
)
_HOLD_DATA: Final = ("default", "const", "enum", "example", "examples")
_ADD_KEYS: Final = ("additionalProperties", "patternProperties", "$ref", "anyOf", "oneOf", "allOf")


def check_schema(node: object, place: str, in_properties: bool = False) -> None:
    """Under `properties`, only a keyword that holds data can be null."""
    if node is None and in_properties:
        raise PromptError(place, f"is null, which no schema can be. {_REMEDY}")
    if isinstance(node, list):
        for index, each in enumerate(node):
            check_schema(each, f"{place}[{index}]", in_properties)
    elif isinstance(node, dict):
        for key, each in node.items():
            if key == "properties" and isinstance(each, dict):
                for name, schema in each.items():
                    check_schema(schema, f"{place}.properties.{name}", True)
            elif key not in _HOLD_DATA and not f"{key}".startswith("x-"):
                check_schema(each, f"{place}.{key}", in_properties or key == "properties")


def check_calls(messages: list[Message], context: list[Message]) -> None:
    """Refuse a null for a key that its tool lacks. JSON text is never padded, so it passes."""
    offers = [message.tools for message in context + messages if message.tools]
    schemas = {tool.name: tool.parameters or {"properties": {}} for each in offers for tool in each}
    for message in messages:
        if message.calls is None:
            continue
        for index, call in enumerate(message.calls):
            if path := _padded_key(call.arguments, schemas.get(call.name)):
                place = message.place(f".tool_calls[{index}].function.arguments{path}")
                raise PromptError(place, f"is null, and {call.name} has no such key. {_REMEDY}")


def _padded_key(value: object, schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    if isinstance(value, list):
        for index, each in enumerate(value):
            if path := _padded_key(each, schema.get("items")):
                return f"[{index}]{path}"
    elif isinstance(value, dict) and isinstance(declared := schema.get("properties"), dict):
        for key, each in value.items():
            if each is None and key not in declared and not any(map(schema.get, _ADD_KEYS)):
                return f".{key}"
            if path := _padded_key(each, declared.get(key)):
                return f".{key}{path}"
    return ""
