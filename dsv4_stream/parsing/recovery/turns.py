"""A held text as a whole: which of its blocks are calls, and what becomes of the rest."""

from __future__ import annotations

import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import ASSISTANT, DSML, EOS, THINK, THINK_END
from dsv4_stream.parsing.lexing.lexer import start_of_lead
from dsv4_stream.parsing.lexing.patterns import MARKER, PROSE_TAG
from dsv4_stream.parsing.lexing.tags import CONTROL_TAGS, Kind, may_follow_open_fence
from dsv4_stream.parsing.prose import Line, Prose
from dsv4_stream.parsing.recovery import arguments
from dsv4_stream.parsing.recovery.blocks import Block, read_block
from dsv4_stream.parsing.recovery.findings import (
    Call,
    Ending,
    Finding,
    Note,
    ReasoningEnds,
    Shown,
    Source,
)
from dsv4_stream.parsing.rules import Rules

_WORD_AFTER_SPACE = re.compile(r" [^\s<]")
_LINE_BREAK = re.compile(r"[ \t]*\r?\n")
_PARAMETER_TAG = re.compile(rf"(?:\A|>)\s*<{MARKER} ?param|(</{MARKER}[^<>\n]{{0,16}}param)")


def recover(text: str, prose: Prose, rules: Rules, ending: Ending) -> tuple[list[Finding], Prose]:
    """What `text` holds, in order, and where the prose stands after it. It began in `prose`."""
    if ending != "more" and text.endswith(EOS):
        text = text.removesuffix(EOS)
        ending = "unknown" if ending == "length" else "stop"  # a value may be quoting a whole turn
    reasoning, think_end, rest = text.partition(THINK_END) if prose.is_reasoning else (text, "", "")
    walk = Walk(
        Source(reasoning, rules, "more" if think_end and ending != "stop" else ending), prose.copy()
    )
    walk.run()
    if think_end and walk.has_calls:
        walk.findings.append(Note(FaultKind.STRAY_MARKUP, len(reasoning), len(text)))
    elif think_end:
        walk.prose = Prose(False, Line())
        walk.findings += [ReasoningEnds(len(text) - len(rest)), Shown(len(text) - len(rest), rest)]
        walk.prose.see(rest)
    _drop_calls_before_loose_closer(text, walk.findings)
    _refuse_calls(rules, walk.findings)
    if ending == "length" and not (walk.is_over or any(map(_is_cut, walk.findings))):
        walk.findings.append(Note(FaultKind.TRUNCATED, len(text), len(text), "dropped"))
    return walk.findings, walk.prose


class Walk:
    """One pass over the text, from tag to tag."""

    def __init__(self, source: Source, prose: Prose) -> None:
        self.findings: list[Finding] = []
        self.prose = prose
        self.has_calls = False  # text after them was written without their results
        self.is_over = False  # before the end of the text
        self._source = source
        self._text = source.text
        self._has_block = False

    def run(self) -> None:
        text, position = self._text, 0
        while found := PROSE_TAG.search(text, position):
            lead = start_of_lead(text, position, found.start())
            self._plain(position, lead)
            self.prose.line.see(text[lead : found.start()])
            position = self._tag(lead, found.start(), found.end())
        self._plain(position, len(text))

    def _tag(self, lead: int, start: int, end: int) -> int:
        """Deal with a tag and whatever belongs with it. Return where that ends."""
        text, tag = self._text, self._text[start:end]
        kind = CONTROL_TAGS.get(tag)
        is_quoted = self.prose.quotes(tag) and not may_follow_open_fence(text[lead:end])
        if is_quoted and (kind is None or not self.has_calls):
            return self._show(lead, end)
        if kind is Kind.EOS or self._invents_turn(tag, end):
            return self._end_early(lead, start, kind is Kind.EOS)
        is_mention = self.prose.last_text.endswith(" ") and not self.prose.line.is_blank()
        if is_mention and _WORD_AFTER_SPACE.match(text, end):
            return self._show(lead, end)
        if kind is not None:
            return self._control_tag(lead, start, end, kind)
        is_heeded = self._source.rules.takes_calls() and (
            DSML in tag or self._source.rules.tools is not None
        )
        if is_heeded and not tag.startswith("</") and self._may_begin_block(tag, end):
            return self._block(lead, start, end)
        if is_heeded and tag.startswith("</") and "DSML" in tag and not self.prose.has_shown_opener:
            is_whole = tag.endswith(">")
            end = end if is_whole else start + len(re.split(r"(?<=[a-z]) ", tag)[0])
            return self._drop(
                self._unless_cut(FaultKind.STRAY_MARKUP, end, not is_whole), lead, end
            )
        self.prose.has_shown_opener |= not tag.startswith("</")
        return self._leak(FaultKind.STRAY_MARKUP, lead, end)

    def _invents_turn(self, tag: str, end: int) -> bool:
        if tag == ASSISTANT and not self.prose.is_reasoning:
            return self._text.startswith((THINK, THINK_END), self._source.skip_space(end))
        return self._has_block and CONTROL_TAGS.get(tag) is Kind.NEXT_TURN

    def _end_early(self, lead: int, start: int, is_eos: bool) -> int:
        self.is_over = True
        if is_eos:
            self._plain(lead, start)
            lead = start + len(EOS)
        is_header = self._text.startswith(ASSISTANT, start)
        kind = FaultKind.INVENTED_TURN if is_header else FaultKind.TEXT_AFTER_BLOCK
        return self._drop(kind, lead, len(self._text))

    def _control_tag(self, lead: int, start: int, end: int, kind: Kind) -> int:
        prose, text = self.prose, self._text
        prose.has_shown_opener |= kind is Kind.THINK
        if prose.has_shown_opener or kind is Kind.NEXT_TURN or text[start:end] == ASSISTANT:
            return self._show(lead, end)
        if kind is not Kind.THINK_END:
            return self._drop(FaultKind.STRAY_MARKUP, lead, end)
        joins_words = lead == start and prose.last_text[-1:].strip() and text[end : end + 1].strip()
        self._drop(FaultKind.THINK_TAGS, lead, end)
        prose.line.see("\n")
        if joins_words and not self.has_calls and not PROSE_TAG.match(text, end):
            self.findings.append(Shown(end - 1, "\n"))
        return end

    def _may_begin_block(self, tag: str, end: int) -> bool:
        if self.prose.line.is_blank():
            return True
        if "name=" in tag:
            return DSML in tag and "param" not in tag and bool(_LINE_BREAK.match(self._text, end))
        return "DSML" in tag

    def _block(self, lead: int, start: int, end: int) -> int:
        source, prose, tag = self._source, self.prose, self._text[start:end]
        is_certain = (
            prose.may_open_block() and tag.startswith("<") and DSML in tag and "name" not in tag
        )
        block = read_block(source, lead, is_certain)
        ending, end = source.ending_at(block.end), max(end, block.end)
        if not block.calls:
            return self._block_without_calls(lead, end, tag)
        is_example = not any(source.rules.may_be_tool(call.name) for call in block.calls)
        if is_certain and source.ending != "more" and not (is_example and ending == "more"):
            return self._accept(block, lead, ending)
        if ending == "more":
            return self._leak(FaultKind.STRAY_MARKUP, lead, end)
        # With no word on how the turn ended, a closed block in plain content is taken as its end.
        is_plain = block.is_closed and not (prose.is_reasoning or prose.in_code())
        if ending != "stop" and not (ending == "unknown" and is_plain):
            names_other = is_example and any(call.name for call in block.calls)
            if prose.in_code() or names_other:
                return self._leak(FaultKind.STRAY_MARKUP, lead, end)
            return self._drop(FaultKind.TRUNCATED, lead, len(self._text))
        return self._last_draft(block, lead, start, end)

    def _last_draft(self, block: Block, lead: int, start: int, end: int) -> int:
        """It is calls only if all of them are sound, since nothing else says that it was meant."""
        rules, first = self._source.rules, block.calls[0]
        flaw = next((call.flaw for call in block.calls if call.flaw), None)
        if flaw is None and not all(arguments.matches_tools(rules, call) for call in block.calls):
            flaw = FaultKind.UNVOUCHED_CALL
        if flaw is not None:
            is_headless = not first.name and first.open_value < 0 and DSML in self._text[start:end]
            if is_headless and not self.prose.is_reasoning:
                return self._drop(FaultKind.UNREADABLE_CALL, lead, end)
            return self._leak(flaw, lead, end, is_last=True)
        if self.prose.is_reasoning:
            self.findings += [
                Note(FaultKind.CALL_IN_REASONING, lead, first.opener),
                ReasoningEnds(lead),
            ]
            self.prose = Prose(False, Line())
        elif first.opener == start and not self.prose.line.is_blank():
            self.findings.append(Note(FaultKind.MID_LINE_INVOKE, start, start))
        return self._accept(block, lead, "stop")

    def _block_without_calls(self, lead: int, end: int, tag: str) -> int:
        prose = self.prose
        is_marked = tag.startswith("<") and "DSML" in tag and not prose.in_code()
        kind = self._unless_cut(FaultKind.STRAY_MARKUP, end, True)
        is_stray = prose.line.is_blank() and not prose.is_reasoning
        if is_marked and (is_stray or kind is FaultKind.TRUNCATED):
            self._has_block = True
            return self._drop(kind, lead, end)
        return self._leak(FaultKind.STRAY_MARKUP, lead, end)

    def _accept(self, block: Block, lead: int, ending: Ending) -> int:
        if self.has_calls:
            self.findings.append(Note(FaultKind.SEVERAL_BLOCKS, lead, lead))
        self.findings += block.findings
        if not block.is_closed and ending in ("length", "unknown") and not _is_cut(block.calls[-1]):
            self.findings.append(Note(FaultKind.TRUNCATED, block.end, len(self._text), "dropped"))
            block.end = len(self._text)
        self._has_block = True
        self.has_calls |= any(call.flaw is None for call in block.calls)
        self.prose.line.see(">")  # whatever follows on this line does not begin it
        return block.end

    def _unless_cut(self, kind: FaultKind, end: int, is_unfinished: bool) -> FaultKind:
        is_cut = is_unfinished and self._source.ending_at(end) in ("length", "unknown")
        return FaultKind.TRUNCATED if is_cut else kind

    def _plain(self, start: int, end: int) -> None:
        """A section neither begins nor ends with the whitespace that dropped markup leaves."""
        last = self.findings[-1] if self.findings else None
        if start < end and last is not None and not isinstance(last, (Shown, ReasoningEnds)):
            words = min(end, self._source.skip_space(start))
            is_at_edge = not self.prose.last_text or self._source.ending_at(start) != "more"
            is_shown = isinstance(last, Note) and last.effect == "shown"
            if (
                start < words
                and is_at_edge
                and not is_shown
                and (words == end or not self.has_calls)
            ):
                self.findings.append(Note(FaultKind.LOOSE_LAYOUT, start, words))
                self.prose.line.see(self._text[start:words])
                start = words
        self._show(start, end)

    def _show(self, start: int, end: int) -> int:
        if start < end:
            self.prose.see(self._text[start:end])
            if self.has_calls:
                return self._drop(FaultKind.TEXT_AFTER_BLOCK, start, end)
            self.findings.append(Shown(start, self._text[start:end]))
        return end

    def _leak(self, kind: FaultKind, start: int, end: int, is_last: bool = False) -> int:
        """Show markup. That is a fault if it was meant as a call, or shows the user a marker."""
        prose, text = self.prose, self._text[start:end]
        shows_marker = DSML in text and not (prose.is_reasoning or prose.in_code())
        if (is_last or shows_marker) and not self.has_calls:
            self.findings.append(Note(kind, start, end, "shown"))
        prose.has_shown_opener |= not text.lstrip().startswith("</")
        return self._show(start, end)

    def _drop(self, kind: FaultKind, start: int, end: int) -> int:
        """A run of dropped text is one fault."""
        last = self.findings[-1] if self.findings else None
        goes_on = isinstance(last, Note) and last.effect == "dropped" and last.end == start
        if goes_on and isinstance(last, Note) and last.kind in (kind, FaultKind.TEXT_AFTER_BLOCK):
            self.findings[-1] = last._replace(end=end)
        elif start < end:
            self.findings.append(Note(kind, start, end, "dropped"))
        return end


def _is_cut(found: Finding) -> bool:
    if isinstance(found, Call):
        return found.flaw is FaultKind.TRUNCATED
    return isinstance(found, Note) and found.kind is FaultKind.TRUNCATED


def _drop_calls_before_loose_closer(text: str, findings: list[Finding]) -> None:
    """A parameter's closer that closes nothing may be the true end of any value before it."""
    is_in_doubt = False
    for found in reversed(findings):
        if isinstance(found, Call) and found.flaw is None:
            if is_in_doubt:
                found.spoil(FaultKind.MISSING_CLOSER)
        elif isinstance(found, Call) or (isinstance(found, Note) and found.effect == "dropped"):
            is_in_doubt = is_in_doubt or _holds_loose_closer(text[found.start : found.end])


def _holds_loose_closer(text: str) -> bool:
    open_values = 0
    for tag in _PARAMETER_TAG.finditer(text):
        open_values += -1 if tag[1] else 1
        if open_values < 0:
            return True
    return False


def _refuse_calls(rules: Rules, findings: list[Finding]) -> None:
    """Drop the calls that the request does not allow."""
    kept = 0
    for call in findings:
        if isinstance(call, Call) and call.name:
            has_room = rules.has_room_after(kept)
            if not (has_room and rules.allows(call.name)) and not _is_cut(call):
                call.flaw = FaultKind.UNVOUCHED_CALL if has_room else FaultKind.SURPLUS_CALL
            call.is_refused = not (has_room and rules.allows(call.name))
            kept += call.flaw is None
