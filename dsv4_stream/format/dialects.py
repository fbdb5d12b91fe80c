"""The markers, tags and prompt texts of each model generation, as data.

The strings in this file are the models' wire format and must be exact. They are
DeepSeek's: Copyright (c) 2023 DeepSeek, MIT licence (see LICENSE).
"""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Final, Literal, get_args

from dsv4_stream.format.tags import CALLS, Tags, spell_tags
from dsv4_stream.format.tags import DSML as DSML

ThinkingMode = Literal["thinking", "chat"]
"""Whether the model reasons before it answers."""
THINKING_MODES: Final[tuple[str, ...]] = get_args(ThinkingMode)
DialectName = Literal["v4", "v4-0731", "v4.1", "v3.2"]
"""A generation of the model, each of which spells its turns in its own way."""

BOS: Final = "<｜begin▁of▁sentence｜>"
EOS: Final = "<｜end▁of▁sentence｜>"
USER: Final = "<｜User｜>"
ASSISTANT: Final = "<｜Assistant｜>"
SYSTEM: Final = "<｜System｜>"
REMINDER: Final = "<｜latest_reminder｜>"
EXTRACTED_URL: Final = "<｜extracted_url｜>"
IMAGE: Final = "<｜deepseek_image｜>"
THINK: Final = "<think>"
THINK_END: Final = "</think>"
THINK_END_ALIAS: Final = "<｜end▁of▁thinking｜>"  # no token, but the model spells it out
TASKS: Final = {
    task: f"<｜{task}｜>"
    for task in ("action", "query", "authority", "domain", "title", "read_url")
}

TOOL_RESULT: Final = "<tool_result>"
TOOL_RESULT_END: Final = "</tool_result>"
V32_RESULTS: Final = "<function_results>"
# Those that a model may write in its own turn.
CONTROL_TAGS: Final = (THINK, THINK_END, BOS, ASSISTANT, USER, TOOL_RESULT, V32_RESULTS, EOS)
V32_RESULTS_END: Final = "\n</function_results>\n\n"
V32_DEVELOPER_LEAD: Final = "\n\n# The user's message is: "

UPDATED_TOOLS_HEAD: Final = "\n\n### Updated Tool Schemas\n\n"
RESPONSE_FORMAT_HEAD: Final = (
    "## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n"
)
JSON_OBJECT_INSTRUCTION: Final = (
    "You are a helpful assistant designed to output JSON.\n"
    "## Response Format:\n\nReply with JSON object ONLY."
)

EFFORT_ABSOLUTE: Final = (
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to "
    "resolve the root cause, rigorously stress-testing your logic against all potential paths, "
    "edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, "
    "considered alternative, and rejected hypothesis to ensure absolutely no assumption is left "
    "unchecked.\n\n"
)
_EFFORT_BEYOND: Final = (
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n"
    "You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: "
    "exhaustively decompose the problem into its most fundamental components, trace every causal "
    "chain to its root, and resolve the underlying cause rather than any surface symptom.\n"
    "Do not stop reasoning until you have independently verified the solution from multiple "
    "angles and are certain that no assumption remains unchecked and no error remains "
    "undiscovered.\n\n"
)


def _numeric_effort(level: int) -> str:
    return (
        f"Reasoning Effort: {level} "
        "(range 1-100, the higher the value, the more thorough the reasoning)\n\n"
    )


def _example_block(tags: Tags, name: str) -> str:
    parameter = tags.parameter("$PARAMETER_NAME", "$PARAMETER_VALUE", '" string="true|false">')
    return (
        f"{tags.wrapper}\n{tags.invoke(name)}\n{parameter}\n...\n{tags.invoke_end}\n"
        f"{tags.invoke(name + '2')}\n...\n{tags.invoke_end}\n{tags.wrapper_end}\n\n"
    )


def _v4_tools_head(tags: Tags) -> str:
    return (
        "## Tools\n\nYou have access to a set of tools to help answer the user's question. "
        f'You can invoke tools by writing a "{tags.wrapper}" block like the following:\n\n'
        f"{_example_block(tags, '$TOOL_NAME')}"
        'String parameters should be specified as is and set `string="true"`. For all other types '
        "(numbers, booleans, arrays, objects), pass the value in JSON format and set "
        '`string="false"`.\n\n'
        "If thinking_mode is enabled (triggered by <think>), you MUST output your complete "
        "reasoning inside <think>...</think> BEFORE any tool calls or final response.\n\n"
        "Otherwise, output directly after </think> with tool calls or final response.\n\n"
        "### Available Tool Schemas\n\n"
    )


def _v32_tools_head(tags: Tags) -> str:
    return (
        "## Tools\n\nYou have access to a set of tools you can use to answer the user's question.\n"
        f'You can invoke functions by writing a "{tags.wrapper}" block like the following as '
        f"part of your reply to the user:\n{_example_block(tags, '$FUNCTION_NAME')}"
        "String and scalar parameters should be specified as is without any escaping or quotes, "
        'while lists and objects should use JSON format. The "string" attribute should be set to '
        '"true" for string type parameters and "false" for other types (numbers, booleans, '
        "arrays, objects).\n\n"
        "If the thinking_mode is enabled, then after function results you should strongly "
        "consider outputting a thinking block. Here is an example:\n\n"
        f"{tags.wrapper}\n...\n{tags.wrapper_end}\n\n<function_results>\n...\n</function_results>\n\n"
        "<think>...thinking about results</think>\n\n"
        "Here are the functions available in JSONSchema format:\n<functions>\n"
    )


@dataclass(frozen=True)
class Dialect:
    """How one model generation spells its turns."""

    name: DialectName
    tags: Tags = field(repr=False)
    tools_head: str = field(repr=False)
    tools_tail: str = field(repr=False)
    # Each accepted `reasoning_effort`, and what it writes in thinking mode.
    efforts: dict[str | int | None, str] = field(repr=False)
    roles: tuple[str, ...]
    # The older layout: tool results follow the calls, and there are no tasks or `wo_eos`.
    is_v32: bool = False
    # A system message has a marker, and a late one asks for an answer.
    system_turns: bool = False
    # A turn of tool results starts a new round, so earlier reasoning is dropped.
    results_start_round: bool = True
    namespaces: bool = False
    # An opening user message keeps its own blocks and keys; arguments may be encoded twice.
    rich_messages: bool = False
    # What xgrammar calls this spelling of parameters.
    grammar_style: str = "deepseek_xml"


_V4_TAGS = spell_tags(f"tool_{CALLS}")
_V41_TAGS = spell_tags(CALLS, gap=" ")
_V32_TAGS = spell_tags(f"function_{CALLS}")
_V4_TOOLS_TAIL = (
    "\n\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke "
    "tool calls.\n"
)

V4: Final = Dialect(
    "v4",
    _V4_TAGS,
    tools_head=_v4_tools_head(_V4_TAGS),
    tools_tail=_V4_TOOLS_TAIL,
    efforts={None: "", "high": "", "max": EFFORT_ABSOLUTE},
    roles=("system", "developer", "user", "latest_reminder", "assistant", "tool"),
)
_V4_0731 = replace(
    V4,
    name="v4-0731",
    efforts={None: "", "low": "", "high": EFFORT_ABSOLUTE, "max": _EFFORT_BEYOND},
)
_V41 = Dialect(
    "v4.1",
    _V41_TAGS,
    tools_head=_v4_tools_head(_V41_TAGS),
    tools_tail=_V4_TOOLS_TAIL,
    efforts={
        None: _numeric_effort(75),
        "low": _numeric_effort(50),
        "high": _numeric_effort(75),
        "max": _numeric_effort(100),
        **{level: _numeric_effort(level) for level in range(1, 101)},
    },
    roles=("system", "user", "latest_reminder", "assistant", "tool"),
    system_turns=True,
    results_start_round=False,
    namespaces=True,
    rich_messages=True,
    grammar_style="deepseek_v4_1_xml",
)
_V32 = Dialect(
    "v3.2",
    _V32_TAGS,
    tools_head=_v32_tools_head(_V32_TAGS),
    tools_tail="\n</functions>\n",
    efforts={None: ""},
    roles=("system", "developer", "user", "assistant", "tool"),
    is_v32=True,
)

DIALECTS: Final[dict[str, Dialect]] = {each.name: each for each in (V4, _V4_0731, _V41, _V32)}


def dialects_with(tokens: Container[str]) -> tuple[str, ...]:
    """Those that the markers among a model's tokens leave possible. V3.2 has none of its own."""
    return ("v4.1",) if SYSTEM in tokens else ("v4", "v4-0731") if REMINDER in tokens else ()


def find_dialect(name: str) -> Dialect:
    dialect = DIALECTS.get(name)
    if dialect is None:
        raise ValueError(f"unknown dialect {name!r}; use one of {', '.join(DIALECTS)}")
    return dialect
