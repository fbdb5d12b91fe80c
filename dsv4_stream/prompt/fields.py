"""Checking one field of a message, with errors that name the place."""

from collections.abc import Mapping
from typing import Any

from dsv4_stream.errors import PromptError
from dsv4_stream.format.json_text import to_json
from dsv4_stream.format.sdk_objects import dump_model


def expect_object(value: object, place: str) -> dict[str, Any]:
    if type(value) is dict:
        return value
    fields = dump_model(value)
    if not isinstance(fields, Mapping):
        raise wrong_type(place, "an object", value)
    return dict(fields)


def expect_list(value: object, place: str) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        raise wrong_type(place, "a list", value)
    return list(value)


def expect_text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise wrong_type(place, "a string", value)
    return value


def spell_json(value: object, place: str) -> str:
    try:
        return repr(value) if type(value) is int else to_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise PromptError(place, f"cannot be written as JSON: {error}") from error


def wrong_type(place: str, wanted: str, value: object) -> PromptError:
    found = "but it is missing or null" if value is None else f"not {type(value).__name__}"
    return PromptError(place, f"expected {wanted}, {found}")


def inside(place: str, error: PromptError) -> PromptError:
    """The same error, its place being within `place`. So no path is spelt until one is needed."""
    return type(error)(place + error.place, error.problem)
