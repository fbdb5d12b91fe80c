"""A Responses body to the neutral request."""

from collections.abc import Mapping
from typing import Any, Final

from dsv4_stream.errors import RequestError
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.prompt.messages import JSON_MODE, Message, ToolCall
from dsv4_stream.responses.body import (
    CALLS,
    MODES,
    RESULTS,
    Item,
    ListedTool,
    Part,
    ResponsesBody,
    TextFormat,
)
from dsv4_stream.responses.catalog import SEARCH, ToolCatalog, runs_at_client
from dsv4_stream.serving import tools
from dsv4_stream.serving.bodies import RawBody, read_body
from dsv4_stream.serving.history import TEXT_PARTS, Transcript
from dsv4_stream.serving.request import Request
from dsv4_stream.serving.thinking import is_thinking

_ATTACHMENTS: Final = {"input_image": "Image", "input_file": "File", "input_audio": "Audio"}


def read_request(raw: RawBody, dialect: Dialect) -> Request:
    body = read_body(ResponsesBody, raw)
    catalog = ToolCatalog(dialect)
    catalog.add(body.tools, "tools")
    conversation = _Conversation(dialect, catalog, body.instructions)
    for index, item in enumerate(body.input):
        conversation.read(item, f"input[{index}]")
    messages, prefill = conversation.end()
    if not messages:
        raise RequestError("input", "must hold a message")
    choice = catalog.choice(body.tool_choice)
    return Request(
        messages,
        prefill,
        resumes_answer=True,
        tools=catalog.offered(),
        tool_choice=choice,
        parallel_calls=body.parallel_tool_calls,
        thinking=is_thinking({"reasoning_effort": body.reasoning.effort}),
        effort=body.reasoning.effort,
        response_format=_read_format(body.text.format),
        model=body.model,
        stream=body.stream,
        max_tokens=body.max_output_tokens,
        sampling=body.sampling(),
        left_out=list(dict.fromkeys(catalog.left_out + conversation.left_out)),
        echo=_echo(body),
        places={
            "effort": "reasoning.effort",
            "thinking": "reasoning.effort",
            "history": "input",
            "response_format": "text.format",
            "max_tokens": "max_output_tokens",
        },
    )


class _Conversation:
    """Items to messages. All the items that the model wrote in a row are one answer."""

    def __init__(self, dialect: Dialect, catalog: ToolCatalog, instructions: str) -> None:
        self.left_out: list[str] = []
        self._dialect = dialect
        self._catalog = catalog
        self._transcript = Transcript()
        self._has_begun = False  # whether there is more than the system prompt
        self._reasoning: list[str] = []
        self._text: list[str] = []
        self._calls: list[ToolCall] = []
        if instructions:
            self._add(Message("system", instructions))

    def read(self, item: Item, place: str) -> None:
        if item.type == "message":
            self._read_message(item, place)
        elif item.type == "reasoning":
            self._read_reasoning(item, place)
        elif item.type in CALLS:
            self._calls.append(self._read_call(item))
        elif item.type in RESULTS:
            self._end_answer()
            output = self._join(item.output, f"{place}.output")
            self._add(Message("tool", output, call_id=item.call_id))
        elif item.type == "tool_search_output":
            found = self._catalog.load(item.tools, f"{place}.tools")
            self._add(Message("tool", found or "No tools were found.", call_id=item.call_id))
        elif item.type == "additional_tools":
            if added := self._catalog.add(item.tools, f"{place}.tools", is_late=self._has_begun):
                self._add(Message("developer", f"These tools are now available too:\n{added}"))
        else:
            self.left_out.append(item.type)

    def end(self) -> tuple[list[Message], Message | None]:
        """The history, and a last answer that is still to be finished, as after a lost stream."""
        prefill = self._take_answer() if self._has_begun and not self._calls else None
        self._end_answer()
        return self._transcript.messages(), prefill

    def _read_message(self, item: Item, place: str) -> None:
        if item.role is None:
            raise RequestError(f"{place}.role", "Field required")
        if item.role == "assistant":
            self._text.append(self._join(item.content, f"{place}.content"))
        else:
            self._end_answer()  # first, or the attachments would count as the answer's
            self._add(Message(item.role, self._join(item.content, f"{place}.content")))

    def _read_reasoning(self, item: Item, place: str) -> None:
        text = self._join(item.content, f"{place}.content")
        text = text or self._join(item.summary, f"{place}.summary")
        if text:
            self._reasoning.append(text)
        elif item.encrypted_content:
            self.left_out.append("encrypted_content")

    def _read_call(self, item: Item) -> ToolCall:
        own_name = SEARCH if item.type == "tool_search_call" else item.name
        name = tools.model_name(self._dialect, own_name, item.namespace)
        if item.type == "custom_tool_call":
            return tools.custom_call(name, item.input, item.call_id)
        return tools.function_call(name, item.arguments, item.call_id)

    def _join(self, parts: list[Part], place: str) -> str:
        given: Any = parts
        if isinstance(given, str):
            return given
        return "\n\n".join([self._spell(part, f"{place}[{i}]") for i, part in enumerate(parts)])

    def _spell(self, part: Part, place: str) -> str:
        if part.type in TEXT_PARTS:
            return part.text or part.refusal
        return self._transcript.attachment(_ATTACHMENTS.get(part.type, part.type), f"{place}.type")

    def _add(self, message: Message) -> None:
        self._end_answer()
        self._has_begun |= message.role not in ("system", "developer")
        self._transcript.add(message)

    def _end_answer(self) -> None:
        if answer := self._take_answer():
            self._add(answer)

    def _take_answer(self) -> Message | None:
        if not (self._reasoning or self._text or self._calls):
            return None
        # Nothing goes between two items: after a retry, the second is the rest of the first.
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        answer = Message("assistant", text, reasoning, self._calls or None)
        self._reasoning, self._text, self._calls = [], [], []
        return answer


def _read_format(wanted: TextFormat) -> Mapping[str, Any] | None:
    if wanted.type == "text":
        return None
    if wanted.type == "json_schema" and wanted.inner is None:
        raise RequestError("text.format.schema", "Field required")
    return wanted.inner or JSON_MODE


def _echo(body: ResponsesBody) -> dict[str, Any]:
    choice = body.tool_choice
    plain = {"max_output_tokens", "metadata", "parallel_tool_calls", "temperature", "top_p"}
    return {
        **body.model_dump(include={*plain, "reasoning"}),
        "instructions": body.instructions or None,
        "tools": [_echo_tool(tool) for tool in body.tools if runs_at_client(tool)],
        "tool_choice": (
            choice.type if choice.type in MODES else choice.model_dump(exclude_unset=True)
        ),
    }


def _echo_tool(tool: ListedTool) -> dict[str, Any]:
    return {"description": tool.description, **tool.model_dump(exclude_unset=True)}
