"""DeepSeek-V4 output to typed events, token by token, and messages to its exact prompt."""

from dsv4_stream._support.builds import COMPILED
from dsv4_stream.errors import FormatError, PromptError
from dsv4_stream.events import (
    AnyEvent,
    ContentDelta,
    EndReason,
    Event,
    Fault,
    FaultKind,
    Finish,
    FinishReason,
    ParameterDelta,
    ParameterEnd,
    ParameterStart,
    ReasoningDelta,
    ReasoningEnd,
    ToolCallAbort,
    ToolCallEnd,
    ToolCallStart,
)
from dsv4_stream.faults import Effect
from dsv4_stream.format.dialects import DialectName, ThinkingMode
from dsv4_stream.format.segments import Segment
from dsv4_stream.format.vocabulary import Vocabulary
from dsv4_stream.guard.markup import MarkupGuard
from dsv4_stream.loops import LoopWatch
from dsv4_stream.parsing.message import (
    AssistantMessage,
    collect,
    parse_message_from_completion_text,
)
from dsv4_stream.parsing.options import Limits, ParserOptions
from dsv4_stream.parsing.parser import StreamParser
from dsv4_stream.parsing.sources import aiter_events, iter_events
from dsv4_stream.parsing.spans import Span, SpanKind
from dsv4_stream.parsing.states import State
from dsv4_stream.prompt.encode import encode_messages, encode_segments
from dsv4_stream.prompt.ids import PromptTokenizer, RenderedPrompt

__version__ = "0.4.0"

__all__ = [
    "COMPILED",
    "AnyEvent",
    "AssistantMessage",
    "ContentDelta",
    "DialectName",
    "Effect",
    "EndReason",
    "Event",
    "Fault",
    "FaultKind",
    "Finish",
    "FinishReason",
    "FormatError",
    "Limits",
    "LoopWatch",
    "MarkupGuard",
    "ParameterDelta",
    "ParameterEnd",
    "ParameterStart",
    "ParserOptions",
    "PromptError",
    "PromptTokenizer",
    "ReasoningDelta",
    "ReasoningEnd",
    "RenderedPrompt",
    "Segment",
    "Span",
    "SpanKind",
    "State",
    "StreamParser",
    "ThinkingMode",
    "ToolCallAbort",
    "ToolCallEnd",
    "ToolCallStart",
    "Vocabulary",
    "aiter_events",
    "collect",
    "encode_messages",
    "encode_segments",
    "iter_events",
    "parse_message_from_completion_text",
]
