"""A request to its prompt, and to parsers that go on from that."""

import re

from typing_extensions import Unpack

from dsv4_stream.errors import PromptError, RequestError
from dsv4_stream.events import ToolCallEnd
from dsv4_stream.format.dialects import Dialect
from dsv4_stream.format.json_text import mend_surrogates
from dsv4_stream.format.tags import INVOKE
from dsv4_stream.parsing.options import ParserOptions
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.prompt.calls import CallWriter
from dsv4_stream.prompt.controls import ASSISTANT, THINK, THINK_END
from dsv4_stream.prompt.fragments import to_segments
from dsv4_stream.prompt.layout import Layout
from dsv4_stream.prompt.messages import Message, with_instructions
from dsv4_stream.prompt.render import lay_out
from dsv4_stream.prompt.style import Style
from dsv4_stream.serving.requests import history, thinking, tools
from dsv4_stream.serving.requests.images import dialect_obstacle, screen_images
from dsv4_stream.serving.requests.request import Request

_BEGUN_TAG = re.compile(r"\s*<(?!/[^>]*>)")  # any but a whole closer


class Plan:
    """A checked request and its prompt.

    Attributes:
        model: The name that the client gave, or `""`.
        stream: Whether the client wants server-sent events.
        max_tokens: The client's limit, or None.
        sampling: `temperature` and the like, as far as the client set them.
        segments: The prompt, for `PromptTokenizer.encode`.
        images: In `v4.1`, the URL for each image token of the prompt, in their order. Inline
            data is a `data:` URL. The others are the client's word: check one before you fetch it.
    """

    # A prompt can only force a call by opening it, and so by ending the reasoning first.
    # With `reasons_first` the reasoning is left open, and a turn adds `opener` after it.
    def __init__(self, request: Request, dialect: Dialect, *, reasons_first: bool = False) -> None:
        self.dialect = dialect
        self.request = request = screen_images(request, lambda _: dialect_obstacle(dialect))
        self.model = request.model
        self.stream = request.stream
        self.max_tokens = request.max_tokens
        self.sampling = dict(request.sampling)
        self.tools = tools.choose(request.tools, request.tool_choice, request.place("tool_choice"))
        self.named = self.tools[0].shown.name if request.tool_choice.mode == "named" else None
        # Where no tool may be called, nothing is a call, and so no text is dropped as one.
        self.schemas = [
            {"name": _as_written(tool), "parameters": tool.shown.parameters}
            for tool in (request.tools if self.tools else ())
        ]
        effort = thinking.effort_in(dialect, request.effort, request.place("effort"))
        mode = "thinking" if request.thinking else "chat"
        self.style = style = Style(dialect, mode, effort, request.drop_thinking, True, serving=True)
        prefill = self._check_prefill()
        opener = self._write_opener(style)
        self.opener = to_segments(opener, mends_surrogates=True)  # of a forced call; else empty
        # Whether the prompt ends inside the reasoning.
        self.is_reasoning = (
            request.thinking and not prefill.content and (reasons_first or not opener)
        )
        layout = self._write_history(style)
        fragments, self.images = layout.fragments, layout.images
        if request.thinking:
            fragments += (
                [prefill.reasoning] if self.is_reasoning else [prefill.reasoning, THINK_END]
            )
        if not self.is_reasoning:
            fragments += [prefill.content, *opener]
        # A tool result that was cut short may end in half a surrogate pair.
        self.segments = to_segments(fragments, mends_surrogates=True)

    @property
    def prompt(self) -> str:
        """The prompt as text. Only `segments` can tell users' text from control tokens."""
        return "".join([segment.text for segment in self.segments])

    @property
    def max_calls(self) -> int | None:
        """The most calls that the request allows in one turn, or None for any number."""
        takes_one = not self.request.parallel_calls or self.named is not None
        return 0 if self.request.tool_choice.mode == "none" else 1 if takes_one else None

    def parser(self, **options: Unpack[ParserOptions]) -> StreamParser:
        """Make a parser for a completion of `segments`, with the request's tools and stop strings.

        It gives no call that the request does not allow. If that allows none, all the text comes.

        Args:
            **options: Arguments of `StreamParser`. They go before the request's own.
        """
        return StreamParser.after(self.segments, **(self.parser_options() | options))

    def parser_options(self) -> ParserOptions:
        """Internal."""
        is_chosen = self.request.tool_choice.only is not None or self.request.removed_tools
        return {
            "dialect": self.dialect.name,
            "tools": self.schemas,
            "allowed_tools": [*map(_as_written, self.tools)] if is_chosen else None,
            "stop": self.request.stop,
            "max_calls": self.max_calls,
        }

    def _write_history(self, style: Style) -> Layout:
        request = self.request
        shown, choice = [tool.shown for tool in self.tools], request.tool_choice
        if request.listed is not None and choice.only is None and choice.mode != "none":
            shown = list(request.listed)
        messages = history.arrange(request.messages, self.dialect)
        messages = with_instructions(messages, shown, request.response_format)
        try:
            return lay_out(messages, style, [], True)
        except PromptError as error:
            raise RequestError(error.place, error.problem) from None

    def _write_opener(self, style: Style) -> list[str]:
        fragments: list[str] = []
        mode, writer = self.request.tool_choice.mode, CallWriter(fragments, style)
        if mode in ("required", "named"):
            writer.open_block()
        if self.named is not None:
            writer.open_invoke(self.named)
        return fragments

    def _check_prefill(self) -> Message:
        prefill, place = self.request.prefill, self.request.place("prefill")
        if prefill is None:
            return Message("assistant")
        if prefill.calls:
            raise RequestError(
                self.request.place("prefill_calls"), "a prefix cannot hold tool calls"
            )
        if not self._holds_call(prefill):
            return prefill
        if self.request.resumes_answer:
            return Message("assistant")  # the client cannot edit it, so the answer starts afresh
        raise RequestError(place, "a prefix cannot hold the markup of a call")

    def _holds_call(self, prefill: Message) -> bool:
        """The parser reads a prefill, and would hand a call typed into it back as the model's."""
        turn = [ASSISTANT, THINK, prefill.reasoning] if self.request.thinking else [ASSISTANT]
        if prefill.content:
            turn += [THINK_END, prefill.content]
        # The model could complete a tag that is begun after the last call, and so vouch for it.
        calls, closer, rest = turn[-1].rpartition(f"{INVOKE}>")
        if closer and _BEGUN_TAG.match(rest):
            turn[-1] = calls + closer
        segments = to_segments(turn, mends_surrogates=True)
        parser = StreamParser.after(segments, dialect=self.dialect.name, tools=self.schemas)
        return any(isinstance(event, ToolCallEnd) for event in parser.finish("stop"))


def _as_written(tool: tools.OfferedTool) -> str:
    return mend_surrogates(tool.shown.name)
