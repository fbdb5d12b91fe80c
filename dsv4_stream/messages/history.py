"""Turns of content blocks to neutral messages."""

import re
from collections.abc import Iterable
from itertools import groupby

from dsv4_stream.messages.body import Block, InputMessage, Source
from dsv4_stream.prompt.messages import Message, ToolCall
from dsv4_stream.prompt.tools import spell_tools
from dsv4_stream.serving.history import Transcript
from dsv4_stream.serving.tools import OfferedTool

Content = str | list[Block] | None

# Claude Code's. It differs between conversations, so no two would share a cached prefix.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_ATTACHMENTS = {"image": "Image", "document": "Document", "container_upload": "File"}
# Only Anthropic can read redacted thinking.
_NOT_SAID = ("thinking", "redacted_thinking", "tool_use")


class HistoryReader:
    """Reads one conversation."""

    def __init__(self, tools: Iterable[OfferedTool]) -> None:
        self._tools = {tool.name: tool.shown for tool in tools}
        self._transcript = Transcript()

    def read(
        self, system: Content, turns: list[InputMessage]
    ) -> tuple[list[Message], Message | None]:
        """The history, and the prefill if the last turn is the assistant's."""
        texts = [_BILLING_LINE.sub("", self._text(block)) for block in _blocks(system)]
        if instructions := _paragraphs(texts):
            self._transcript.add(Message("system", instructions))
        answer: list[Block] = []  # the assistant's turns in a row are one, up to its calls
        for index, turn in enumerate(turns):
            if turn.role != "assistant":
                self._add_turn(index, turn)
                continue
            blocks = _blocks(turn.content)
            answer += blocks
            has_calls = any(block.type == "tool_use" for block in blocks)
            if index + 1 < len(turns) and (has_calls or turns[index + 1].role != "assistant"):
                self._add(index, self._answer(answer))
                answer = []
        # A prefill is no answer yet, so it excuses no attachment.
        prefill = self._answer(answer) if turns[-1].role == "assistant" else None
        return self._transcript.messages(), prefill

    def _add_turn(self, index: int, turn: InputMessage) -> None:
        if turn.role == "system":
            self._add(index, Message("system", self._texts(turn.content)))
        elif any(block.type == "tool_result" for block in _blocks(turn.content)):
            self._add_results(index, _blocks(turn.content))
        else:
            place = f"messages[{index}].content"
            self._add(index, Message("user", self._texts(turn.content, place)))

    def _add(self, index: int, message: Message) -> None:
        message.index = index
        self._transcript.add(message)

    def _answer(self, blocks: list[Block]) -> Message:
        """Empty blocks take no room: a keep-alive may have opened them."""
        text = _paragraphs(self._text(block) for block in blocks if block.type not in _NOT_SAID)
        reasoning = _paragraphs(block.thinking for block in blocks)
        calls = [_read_call(block) for block in blocks if block.type == "tool_use"]
        return Message("assistant", text, reasoning, calls or None)

    def _add_results(self, index: int, blocks: list[Block]) -> None:
        """A file beside a result, even before it, is the agent's, and so is given no place."""
        for are_results, run in groupby(blocks, lambda block: block.type == "tool_result"):
            if are_results:
                for result in run:
                    self._add(index, self._result(result))
            else:
                self._add(index, Message("user", self._texts(list(run))))

    def _result(self, block: Block) -> Message:
        mark = "Error: " if block.is_error or block.status == "failed" else ""
        return Message("tool", mark + self._texts(block.content), call_id=block.tool_use_id)

    def _texts(self, content: Content, place: str = "") -> str:
        """`place` is given where an attachment is the user's own, and so may be refused."""
        if isinstance(content, str):
            return content
        blocks = enumerate(content or ())
        return "\n\n".join([self._text(b, place and f"{place}[{i}]") for i, b in blocks])

    def _text(self, block: Block, place: str = "") -> str:
        if block.type == "text":
            return block.text
        if block.type == "tool_reference":
            # Shown here and not in the list of tools, so that the cached prefix survives.
            tool = self._tools.get(block.tool_name)
            return spell_tools([tool]) if tool else f"[Unavailable tool: {block.tool_name}]"
        source = block.source or Source()
        if block.type == "search_result":
            return _paragraphs([block.title, source.url, self._texts(block.content)])
        if source.type in ("text", "content"):
            text = self._texts(source.content or source.data, place and f"{place}.source.content")
            return _paragraphs([block.title, block.context, text])
        kind = _ATTACHMENTS.get(block.type, block.type)
        return self._transcript.attachment(kind, place and f"{place}.type")


def _read_call(block: Block) -> ToolCall:
    match block.input:
        # How Claude Code sends back arguments that were not JSON.
        case {"__unparsedToolInput": {"raw": str(raw)}}:
            return ToolCall(block.name, raw, block.id)
    return ToolCall(block.name, block.input, block.id)


def _blocks(content: Content) -> list[Block]:
    return [Block(type="text", text=content)] if isinstance(content, str) else content or []


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
