"""Messages to a prompt, as text or as segments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypedDict

from dsv4_stream.errors import PromptError
from dsv4_stream.format.dialects import DialectName, ThinkingMode, find_dialect
from dsv4_stream.format.segments import Segment
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.messages import Message, with_instructions
from dsv4_stream.prompt.padding import check_calls
from dsv4_stream.prompt.reading import MessageReader
from dsv4_stream.prompt.render import lay_out
from dsv4_stream.prompt.style import Style


class Model(Protocol):
    """An object of an SDK, such as `reply.choices[0].message`."""

    def model_dump(self) -> dict[str, Any]: ...


Objects = Sequence[Mapping[str, Any] | Model]


class Options(TypedDict, total=False):
    """The optional arguments of `encode_messages`."""

    context: Objects | None
    drop_thinking: bool
    add_default_bos_token: bool
    reasoning_effort: str | int | None
    dialect: DialectName
    tools: Objects | None
    keep_json_spelling: bool


class Conversation(NamedTuple):
    """A caller's arguments once they are read, as `lay_out` takes them."""

    messages: list[Message]
    style: Style
    context: list[Message]
    add_bos: bool


def encode_messages(
    messages: Objects,
    thinking_mode: ThinkingMode,
    context: Objects | None = None,
    drop_thinking: bool = True,
    add_default_bos_token: bool = True,
    reasoning_effort: str | int | None = None,
    *,
    dialect: DialectName = "v4",
    tools: Objects | None = None,
    keep_json_spelling: bool = False,
) -> str:
    """Write the prompt for a conversation, byte for byte as DeepSeek's reference does.

    A marker that a user typed looks like any other in the result, so do not tokenize it.
    `PromptTokenizer.render` takes the same arguments and gives ids.

    Args:
        messages: Chat Completions messages, as dicts or an SDK's objects. They are not changed.
        thinking_mode: `"thinking"` to reason before the answer, or `"chat"`.
        context: Earlier messages, which shape the result but are not written.
        drop_thinking: Leave out the reasoning before the last user turn, unless there are tools.
        add_default_bos_token: Begin with BOS, unless there is a context.
        reasoning_effort: `"high"` or `"max"`; from `v4-0731` on `"low"`; in `v4.1` 1 to 100.
        dialect: The generation of the model.
        tools: They go on the leading system message, which is added if there is none.
        keep_json_spelling: Write the values of earlier calls as given, and do not respell them.

    Returns:
        The prompt as text.

    Raises:
        PromptError: A message or an option cannot be written. Its `place` says which.
    """
    options = context, drop_thinking, add_default_bos_token, reasoning_effort, dialect, tools
    read = read_conversation(messages, thinking_mode, *options, keep_json_spelling, as_text=True)
    return "".join(lay_out(*read).fragments)


def encode_segments(
    messages: Objects,
    thinking_mode: ThinkingMode,
    context: Objects | None = None,
    drop_thinking: bool = True,
    add_default_bos_token: bool = True,
    reasoning_effort: str | int | None = None,
    *,
    dialect: DialectName = "v4",
    tools: Objects | None = None,
    keep_json_spelling: bool = False,
) -> list[Segment]:
    """Write the prompt of `encode_messages`, with its control tokens told from its text.

    It takes the same arguments. In `v4.1`, each image becomes one control token.

    Returns:
        The segments, for `PromptTokenizer.encode` or `StreamParser.after`.

    Raises:
        PromptError: A message or an option cannot be written. Its `place` says which.
    """
    options = context, drop_thinking, add_default_bos_token, reasoning_effort, dialect, tools
    read = read_conversation(messages, thinking_mode, *options, keep_json_spelling)
    return to_segments(lay_out(*read).fragments)


def read_conversation(
    messages: object,
    thinking_mode: object,
    context: object = None,
    drop_thinking: object = True,
    add_default_bos_token: object = True,
    reasoning_effort: object = None,
    dialect: str = "v4",
    tools: object = None,
    keep_json_spelling: object = False,
    *,
    as_text: bool = False,
) -> Conversation:
    """Check and read the arguments of `encode_messages`. A prompt `as_text` holds no images."""
    try:
        found = find_dialect(dialect)
    except ValueError as error:
        raise PromptError("dialect", str(error)) from None
    drop, keep_spelling = bool(drop_thinking), bool(keep_json_spelling)
    style = Style(found, thinking_mode, reasoning_effort, drop, keep_spelling)
    reader = MessageReader(found, for_segments=not as_text)
    earlier = reader.messages(context or [], "context")
    later = reader.messages(messages, "messages")
    if tools and earlier:
        earlier = with_instructions(earlier, reader.tools(tools, "tools"))
    elif tools:
        later = with_instructions(later, reader.tools(tools, "tools"))
    check_calls(later, earlier)
    return Conversation(later, style, earlier, bool(add_default_bos_token))
