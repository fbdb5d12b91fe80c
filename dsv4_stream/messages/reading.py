"""A Messages body to the neutral request."""

from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.json_text import to_json
from dsv4_stream.messages.body import Choice, ListedTool, MessagesBody
from dsv4_stream.messages.history import HistoryReader
from dsv4_stream.prompt.messages import JSON_MODE
from dsv4_stream.serving.bodies import RawBody, read_body
from dsv4_stream.serving.request import Request
from dsv4_stream.serving.thinking import is_thinking
from dsv4_stream.serving.tools import OfferedTool, ToolChoice, offer


def read_request(raw: RawBody, dialect: Dialect) -> Request:
    body = read_body(MessagesBody, raw)
    listed = body.tools or []
    offered = _read_tools(listed, dialect)
    left_out = [tool for tool in listed if tool.type != "custom"]
    messages, prefill = HistoryReader(offered).read(body.system, body.messages)
    effort = body.output_config.effort
    wanted = body.output_config.format or body.output_format
    last = f"messages[{len(body.messages) - 1}]"
    return Request(
        messages,
        prefill,
        tools=offered,
        tool_choice=_read_choice(body.tool_choice, offered, left_out),
        parallel_calls=not body.tool_choice.disable_parallel_tool_use,
        thinking=is_thinking({"reasoning_effort": effort}, body.thinking.type != "disabled"),
        effort=effort,
        thinking_budget=body.thinking.budget_tokens,
        response_format=(wanted.inner or JSON_MODE) if wanted else None,
        model=body.model,
        stream=body.stream,
        max_tokens=body.max_tokens,
        stop=body.stop_sequences,
        sampling=body.sampling(),
        left_out=[tool.type for tool in left_out] + (["mcp_servers"] if body.mcp_servers else []),
        places={
            "effort": "output_config.effort",
            "response_format": "output_config.format",
            "history": "messages",
            "prefill": last,
            "prefill_calls": f"{last}.content",
            "tool_choice": "tool_choice.name" if body.tool_choice.type == "tool" else "tool_choice",
        },
    )


def _read_tools(listed: list[ListedTool], dialect: Dialect) -> list[OfferedTool]:
    # A deferred tool is found through another. With no such tool it could never be called.
    searches_on_server = any(tool.type.startswith("tool_search_tool") for tool in listed)
    shows_any = any(tool.type == "custom" and not tool.defer_loading for tool in listed)
    return [
        offer(
            dialect,
            f"tools[{index}].name",
            tool.name,
            _describe(tool),
            tool.input_schema,
            is_strict=tool.strict,
            is_deferred=tool.defer_loading and shows_any and not searches_on_server,
        )
        for index, tool in enumerate(listed)
        if tool.type == "custom"
    ]


def _describe(tool: ListedTool) -> str:
    examples = [f"Example input: {to_json(example)}" for example in tool.input_examples or ()]
    return "\n".join(filter(None, [tool.description, *examples]))


def _read_choice(
    choice: Choice, offered: list[OfferedTool], left_out: list[ListedTool]
) -> ToolChoice:
    """A call that only a server tool could make is not forced: the model answers without it."""
    if choice.type == "tool":
        is_left_out = any(tool.name == choice.name for tool in left_out)
        return ToolChoice() if is_left_out else ToolChoice("named", [(choice.name, "")])
    if choice.type == "any":
        return ToolChoice() if left_out and not offered else ToolChoice("required")
    return ToolChoice(choice.type)
