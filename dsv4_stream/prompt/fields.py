"""Reading the fields of a message, with errors that name the place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from dsv4_stream.dialects import IMAGE, Dialect
from dsv4_stream.errors import PromptError, UnsupportedError
from dsv4_stream.json_text import to_json

Message = dict[str, Any]

_IMAGE_TYPES: Final = ("image", "image_url")


def expect_object(value: object, place: str) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    if not isinstance(value, Mapping):
        raise PromptError(place, f"expected an object, not {type(value).__name__}")
    return dict(value)


def expect_list(value: object, place: str) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        raise PromptError(place, f"expected a list, not {type(value).__name__}")
    return list(value)


def expect_text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise PromptError(place, f"expected a string, not {type(value).__name__}")
    return value


def spell_json(value: object, place: str) -> str:
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise PromptError(place, f"cannot be written as JSON: {error}") from error


def check_content(content: object, place: str, dialect: Dialect, is_result: bool) -> None:
    """Content is a string, nothing, or a list of parts."""
    if isinstance(content, str):
        if dialect.rich_messages and IMAGE in content:
            raise PromptError(place, f"text cannot hold the image token {IMAGE}")
    elif isinstance(content, (list, tuple)):
        for index, part in enumerate(content):
            _check_part(part, f"{place}[{index}]", dialect, is_result)
    elif content is not None:
        raise PromptError(place, f"expected a string or a list, not {type(content).__name__}")


def _check_part(value: object, place: str, dialect: Dialect, is_result: bool) -> None:
    part = expect_object(value, place)
    kind = part.get("type")
    if kind == "text":
        text = expect_text(part.get("text") or "", f"{place}.text")
        check_content(text, f"{place}.text", dialect, is_result)
    elif kind == "tool_result" and not is_result:
        check_content(part.get("content"), f"{place}.content", dialect, True)
    elif kind in _IMAGE_TYPES and (dialect.rich_messages or not is_result):
        # Only in a tool result do the text-only models have a placeholder for one.
        raise UnsupportedError(place, "images are not supported; send text only")


def join_text(content: Any, name_others: bool) -> str:
    """Checked content as one string. Parts that are not text are named, or left out."""
    if isinstance(content, str):
        return content
    return "\n\n".join(
        [
            part.get("text") or "" if part.get("type") == "text" else unsupported(part)
            for part in content or ()
            if name_others or part.get("type") == "text"
        ]
    )


def unsupported(part: Mapping[str, Any]) -> str:
    return f"[Unsupported {part.get('type')}]"


def reasoning_of(message: Message) -> Any:
    return message.get("reasoning_content") or message.get("reasoning") or ""
