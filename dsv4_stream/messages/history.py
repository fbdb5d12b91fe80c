"""Turns of content blocks to neutral messages."""

import re
from collections.abc import Iterable
from itertools import groupby

from dsv4_stream.messages.body import BlockSource, ContentBlock, InputMessage
from dsv4_stream.messages.catalog import MessagesCatalog
from dsv4_stream.prompt.messages import EarlierCall, Message
from dsv4_stream.serving.requests.history import MessageCollector

Content = str | list[ContentBlock] | None

# Claude Code's. It differs between conversations, so no two would share a cached prefix.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")


class HistoryReader:
    """Reads one conversation."""

    def __init__(self, catalog: MessagesCatalog) -> None:
        self.is_claude_code = False
        self._catalog = catalog
        self._collector = MessageCollector()

    def read(
        self, system: Content, turns: list[InputMessage]
    ) -> tuple[list[Message], Message | None]:
        """The history, and the prefill if the last turn is the assistant's."""
        texts = [self._text(block) for block in _blocks(system)]
        self.is_claude_code = any(_BILLING_LINE.match(text) for text in texts)
        if instructions := _paragraphs([_BILLING_LINE.sub("", text) for text in texts]):
            self._collector.add(Message("system", instructions))
        last_user = max((i for i, turn in enumerate(turns) if turn.role == "user"), default=-1)
        for index, turn in enumerate(turns):
            place, text = f"messages[{index}].content", ""
            blocks = _blocks(turn.content)
            self._change_tools(blocks, place)
            if turn.role == "assistant":
                self._add_to_answer(index, blocks)
                continue
            if turn.role == "system":
                is_cleared = turn.clear_at == "next_user_message" and index < last_user
                text = "" if is_cleared else self._texts(blocks)
            elif any(block.type == "tool_result" for block in blocks):
                self._add_results(index, blocks)
            else:
                self._add(index, Message("user", self._texts(blocks, place)))
            if text := self._catalog.with_changes(text):
                self._add(index, Message("system", text))
        return self._collector.finish(is_prefill=turns[-1].role == "assistant")

    def _change_tools(self, blocks: list[ContentBlock], place: str) -> None:
        for index, block in enumerate(blocks):
            if block.tool_changes:
                self._change_tools(block.tool_changes, f"{place}[{index}].tool_changes")
            elif block.tool is not None:
                named = self._catalog.named(block.tool, f"{place}[{index}]")
                (self._catalog.remove if block.type == "tool_removal" else self._catalog.add)(named)

    def _add(self, index: int, message: Message) -> None:
        message.index = index
        self._collector.add(message)

    def _add_to_answer(self, index: int, blocks: list[ContentBlock]) -> None:
        for block in blocks or _blocks(""):
            piece = Message("assistant", reasoning=block.thinking)
            piece.index = index
            if block.type == "tool_use":
                piece.calls = [_read_call(block)]
            # Only Anthropic can read redacted thinking.
            elif block.tool is None and block.type not in ("thinking", "redacted_thinking"):
                piece.content = self._text(block)
            self._collector.add_to_answer(piece)

    def _add_results(self, index: int, blocks: list[ContentBlock]) -> None:
        """A file beside a result, even before it, is the agent's, and so is given no place."""
        for are_results, run in groupby(blocks, lambda block: block.type == "tool_result"):
            if are_results:
                for result in run:
                    self._add(index, self._result(result))
            else:
                self._add(index, Message("user", self._texts(list(run))))

    def _result(self, block: ContentBlock) -> Message:
        mark = "Error: " if block.is_error or block.status == "failed" else ""
        return Message("tool", mark + self._texts(block.content), call_id=block.tool_use_id)

    def _texts(self, content: Content, place: str = "") -> str:
        """`place` is given where an attachment is the user's own, and so may be refused."""
        if isinstance(content, str):
            return content
        blocks = [(i, block) for i, block in enumerate(content or ()) if block.tool is None]
        return "\n\n".join([self._text(b, place and f"{place}[{i}]") for i, b in blocks])

    def _text(self, block: ContentBlock, place: str = "") -> str:
        if block.type == "text":
            return block.text or self._texts(block.content)
        if block.type == "tool_reference":
            name, tool = block.tool_name, self._catalog.known.get(block.tool_name)
            return self._catalog.find([tool], name) if tool else f"[Unavailable tool: {name}]"
        source = block.source or BlockSource()
        if block.type in ("search_result", "compaction"):
            return _paragraphs([block.title, source.url, self._texts(block.content)])
        if source.type in ("text", "content"):
            text = self._texts(source.content or source.data, place and f"{place}.source.content")
            return _paragraphs([block.title, block.context, text])
        fields = block.unknown or block.model_dump(exclude_defaults=True, warnings=False)
        return self._collector.part(fields, place)


def _read_call(block: ContentBlock) -> EarlierCall:
    match block.input:
        # How Claude Code sends back arguments that were not JSON.
        case {"__unparsedToolInput": {"raw": str(raw)}}:
            return EarlierCall(block.name, raw, block.id)
    return EarlierCall(block.name, block.input, block.id)


def _blocks(content: Content) -> list[ContentBlock]:
    return [ContentBlock(type="text", text=content)] if isinstance(content, str) else content or []


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
