"""A Responses body to the neutral request."""

from typing import Any

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import EarlierCall, Message
from dsv4_stream.responses.body import (
    CALLS,
    MODES,
    RESULTS,
    ConfigurationUpdate,
    InputItem,
    ResponsesBody,
    ResponsesTool,
)
from dsv4_stream.responses.catalog import SEARCH, ResponsesCatalog, runs_at_client
from dsv4_stream.responses.items import CARRIED
from dsv4_stream.serving.requests import tools
from dsv4_stream.serving.requests.bodies import AnswerFormat, RawBody, read_body
from dsv4_stream.serving.requests.history import MessageCollector, custom_call, function_call
from dsv4_stream.serving.requests.request import Request


def read_request(raw: RawBody, dialect: Dialect) -> Request:
    body = read_body(ResponsesBody, raw)
    catalog = ResponsesCatalog(dialect)
    catalog.read(body.tools, "tools")
    conversation = _Reading(catalog, body.instructions)
    effort, text = body.reasoning.effort, body.text
    places = {
        "effort": "reasoning.effort",
        "history": "input",
        "response_format": "text.format",
        "max_tokens": "max_output_tokens",
    }
    items: list[InputItem | ConfigurationUpdate] = list(body.input)
    for index, item in enumerate(items):
        conversation.read(item, f"input[{index}]")
        if isinstance(item, ConfigurationUpdate):
            text = item.text or text
            if item.reasoning.effort is not None:
                effort, places["effort"] = item.reasoning.effort, f"input[{index}].reasoning.effort"
    messages, prefill = conversation.end()
    if not messages:
        raise RequestError("input", "must hold a message")
    return Request(
        messages,
        prefill,
        resumes_answer=True,
        tool_choice=catalog.choice(body.tool_choice),
        parallel_calls=body.parallel_tool_calls,
        response_format=text.format.wanted("text.format"),
        model=body.model,
        stream=body.stream,
        max_tokens=body.max_output_tokens,
        sampling=body.sampling(),
        echo=_echo(body, text.format),
        **catalog.settled(),
        **body.decide(places, effort),
    )


class _Reading:
    """Items to messages. All the items that the model wrote in a row are one answer."""

    def __init__(self, catalog: ResponsesCatalog, instructions: str) -> None:
        self._catalog = catalog
        # Nothing goes between two items: after a retry, the second is the rest of the first.
        self._collector = MessageCollector(separator="")
        self._has_begun = False  # whether there is more than the system prompt
        self._has_calls = False  # in the answer being read
        self._ends_in_answer = False
        if instructions:
            self._add(Message("system", instructions))

    def read(self, item: InputItem | ConfigurationUpdate, place: str) -> None:
        self._ends_in_answer = False
        if isinstance(item, ConfigurationUpdate):
            self._catalog.update(item.tools, f"{place}.tools")
        elif item.type == "message":
            self._read_message(item, place)
        elif item.type == "reasoning":
            self._read_reasoning(item)
        elif item.type in CALLS:
            self._has_calls = True
            self._add_to_answer(Message("assistant", calls=[self._read_call(item)]))
        elif item.type in RESULTS:
            self._add(Message("tool", self._join(item.output), call_id=item.call_id))
        elif item.type == "tool_search_output":
            found = self._catalog.load(item.tools, f"{place}.tools")
            self._add(Message("tool", found, call_id=item.call_id))
        elif item.type == "additional_tools":
            self._catalog.read(item.tools, f"{place}.tools", is_late=self._has_begun)
        elif text := item.note or self._join(item.content):  # the latter is another agent's
            self._add(Message("user", text))
        else:
            self._catalog.left_out.append(item.type)
        if changes := self._catalog.with_changes():
            self._add(Message("system", changes))

    def end(self) -> tuple[list[Message], Message | None]:
        """The history, and a last answer that is still to be finished, as after a lost stream."""
        is_open = self._ends_in_answer and self._has_begun and not self._has_calls
        return self._collector.finish(is_prefill=is_open)

    def _read_message(self, item: InputItem, place: str) -> None:
        if item.role is None:
            raise RequestError(f"{place}.role", "Field required")
        add = self._add_to_answer if item.role == "assistant" else self._add
        add(Message(item.role, self._join(item.content, f"{place}.content")))

    def _read_reasoning(self, item: InputItem) -> None:
        sealed = item.encrypted_content
        carried = sealed.removeprefix(CARRIED) if sealed.startswith(CARRIED) else ""
        if text := self._join(item.content) or carried or self._join(item.summary):
            self._add_to_answer(Message("assistant", reasoning=text))
        elif sealed and sealed != CARRIED:
            self._catalog.left_out.append("encrypted_content")

    def _read_call(self, item: InputItem) -> EarlierCall:
        own_name = SEARCH if item.type == "tool_search_call" else item.name
        name = tools.model_name(self._catalog.dialect, own_name, item.namespace)
        if item.type == "custom_tool_call":
            return custom_call(name, item.input, item.call_id)
        return function_call(name, item.arguments, item.call_id)

    def _join(self, parts: Any, place: str = "") -> str:
        if isinstance(parts, str):
            return parts
        spell = self._collector.part
        return "\n\n".join([spell(part, place and f"{place}[{i}]") for i, part in enumerate(parts)])

    def _add_to_answer(self, piece: Message) -> None:
        self._ends_in_answer = True
        self._collector.add_to_answer(piece)

    def _add(self, message: Message) -> None:
        self._has_begun |= message.role not in ("system", "developer")
        self._has_calls = False
        self._collector.add(message)


def _echo(body: ResponsesBody, wanted: AnswerFormat) -> dict[str, Any]:
    choice = body.tool_choice
    plain = {"max_output_tokens", "metadata", "parallel_tool_calls"}
    given_format = wanted.model_dump(by_alias=True, exclude_unset=True)
    return {
        **body.model_dump(include=plain),
        "reasoning": body.reasoning.model_dump(include={"effort", "summary"}),
        "text": {"format": {"type": wanted.type, **given_format}},
        "instructions": body.instructions or None,
        "tools": [_echo_tool(tool) for tool in body.tools if runs_at_client(tool)],
        "tool_choice": (
            choice.type if choice.type in MODES else choice.model_dump(exclude_unset=True)
        ),
    }


def _echo_tool(tool: ResponsesTool) -> dict[str, Any]:
    required = (
        {"description", "parameters", "strict"} if tool.type == "function" else {"description"}
    )
    return tool.model_dump(include=required) | tool.model_dump(exclude_unset=True)
