"""A Messages body to the neutral request."""

from dsv4_stream.format.dialects import Dialect
from dsv4_stream.messages.body import MessagesBody
from dsv4_stream.messages.catalog import MessagesCatalog
from dsv4_stream.messages.history import HistoryReader
from dsv4_stream.serving.requests.bodies import RawBody, read_body
from dsv4_stream.serving.requests.request import Request


def read_request(raw: RawBody, dialect: Dialect) -> Request:
    body = read_body(MessagesBody, raw)
    catalog = MessagesCatalog(dialect, body.tools or [])
    catalog.left_out += ["mcp_servers"] if body.mcp_servers else []
    history = HistoryReader(catalog)
    messages, prefill = history.read(body.system, body.messages)
    last = f"messages[{len(body.messages) - 1}]"
    places = {
        "effort": "output_config.effort",
        "response_format": "output_config.format",
        "history": "messages",
        "prefill": last,
        "prefill_calls": f"{last}.content",
        "tool_choice": "tool_choice.name" if body.tool_choice.type == "tool" else "tool_choice",
    }
    effort = body.output_config.effort
    answer_format = body.output_config.format or body.output_format
    for index, turn in enumerate(body.messages):
        if turn.output_config.effort is not None:
            effort = turn.output_config.effort
            places["effort"] = f"messages[{index}].output_config.effort"
    if history.is_claude_code and body.thinking is None:
        effort = None  # it turns thinking off by leaving the field out, and still sends its effort
    return Request(
        messages,
        prefill,
        tool_choice=catalog.choice(body.tool_choice),
        parallel_calls=not body.tool_choice.disable_parallel_tool_use,
        response_format=answer_format.wanted("output_config.format") if answer_format else None,
        model=body.model,
        stream=body.stream,
        max_tokens=body.max_tokens,
        stop=body.stop_sequences,
        sampling=body.sampling(),
        **catalog.settled(),
        **body.decide(places, effort, by_default=False),
    )
