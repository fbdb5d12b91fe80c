"""A held text as a whole: which of its blocks are calls, and which of its tags are text.

A block is *certain* if its wrapper begins a line of the content. Any other is a *draft*, which is
calls only if the turn stops after it and all of it is sound.
"""

from __future__ import annotations

import re
from itertools import pairwise

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import ASSISTANT, DSML, EOS, THINK, THINK_END
from dsv4_stream.parsing.lexing.lexer import start_of_lead
from dsv4_stream.parsing.lexing.patterns import MARKER, PROSE_TAG, has_marker, looks_like_wrapper
from dsv4_stream.parsing.lexing.tags import CONTROL_TAGS, Kind, may_follow_open_fence
from dsv4_stream.parsing.prose import QUOTATION_MARKS, Line, Prose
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
    Verdict,
)
from dsv4_stream.parsing.recovery.section import Section
from dsv4_stream.parsing.recovery.tags import RESULT_WORD
from dsv4_stream.parsing.rules import Rules

# For the character before a tag, what must follow the tag if the text only speaks of it.
_REST_OF_MENTION = {
    " ": re.compile(r" [^\s<]|[,.;:!?)](?: |\Z|\n(?!</?｜))|[，。；：！？、）]"),
    "*": re.compile(r":?\*\*(?![^\s,.;:!?)，。；：！？、）])"),  # these end bold, and begin none
    **{mark: re.compile(f"[,.，。]?{re.escape(end)}") for mark, end in QUOTATION_MARKS.items()},
}
_FENCE_AFTER_WRAPPER = re.compile(r"(?<=calls>)\s*(?:```|~~~)")
_LINE_BREAK = re.compile(r"[ \t]*\r?\n")
_AFTER_FIRST_WORD = re.compile(r"(?<=[a-z]) .*")
_CONTROL = re.compile(r"\s*<｜")
_THINK_TAG = re.compile(rf"\s*(?:{THINK}|{THINK_END})")
_RESULT = re.compile(rf'(?<=[>\n])<[^<>/"\n]{{0,24}}{RESULT_WORD}', re.IGNORECASE)
_PARAMETER_TAG = re.compile(
    rf"(?:\A|>)\s*<{MARKER} ?param|(</{MARKER}[^<>\n]{{0,16}}param(?!\w*alls))"
)


def recover(text: str, prose: Prose, rules: Rules, ending: Ending) -> Verdict:
    """What `text` holds. It began in `prose`."""
    if ending != "more" and text.endswith(EOS):
        text = text.removesuffix(EOS)
        ending = "unknown" if ending == "length" else "stop"  # a value may be quoting a whole turn
    before, think_end, rest = text.partition(THINK_END) if prose.is_reasoning else (text, "", "")
    source = Source(before, rules, "more" if think_end and ending != "stop" else ending)
    walk = Walk(source, prose.copy())
    walk.run()
    findings = walk.findings
    if think_end and walk.has_calls:
        findings.append(Note(FaultKind.STRAY_MARKUP, len(before), len(text)))
    elif think_end and walk.is_over:
        findings.append(Note(FaultKind.TEXT_AFTER_BLOCK, len(before), len(text), "dropped"))
    elif think_end:
        findings += [ReasoningEnds(len(text) - len(rest)), Shown(len(text) - len(rest), rest)]
        walk.prose = Prose(False, Line())
        walk.prose.see(rest)
    _drop_calls_before_loose_closer(text, findings)
    _drop_calls_after_result(text, findings)
    _refuse_calls(rules, findings)
    if ending == "length" and not (walk.is_over or any(map(_is_cut, findings))):
        findings.append(Note(FaultKind.TRUNCATED, len(text), len(text), "dropped"))
    return Verdict(findings, walk.prose, walk.is_over)


class Walk(Section):
    """One pass from tag to tag. `lead` is where the line breaks before a tag begin."""

    is_over = False  # the turn has ended before its text does
    _has_block = False

    def run(self) -> None:
        text, position = self._source.text, 0
        while found := PROSE_TAG.search(text, position):
            lead = self.plain(position, start_of_lead(text, position, found.start()))
            self.prose.line.see(text[lead : found.start()])
            position = self._tag(lead, found[0], found.end())
        self.plain(position, len(text))

    def _tag(self, lead: int, tag: str, end: int) -> int:
        text, rules, prose = self._source.text, self._source.rules, self.prose
        kind = CONTROL_TAGS.get(tag)
        is_quoted = prose.quotes(tag) and not may_follow_open_fence(text[lead:end])
        if is_quoted and (kind is None or not self.has_calls):
            return self.show(lead, end)
        if self._is_mention(end) or rules.is_plain_xml(tag):
            return self.show(lead, end)
        if kind is Kind.EOS:
            if self._is_spelt_out(end):
                return self.show(lead, end)
            self.plain(lead, end - len(tag))
            return self._drop_the_rest(FaultKind.TEXT_AFTER_BLOCK, end)
        if kind is Kind.NEXT_TURN and self._has_block:
            return self._drop_the_rest(FaultKind.TEXT_AFTER_BLOCK, lead)
        if tag == ASSISTANT and (think := _THINK_TAG.match(text, end)):
            if self._is_mention(think.end()):
                return self.show(lead, think.end())
            if not (prose.is_reasoning or prose.in_sentence()):
                return self._drop_the_rest(FaultKind.INVENTED_TURN, lead)
        if kind is not None:
            return self._control_tag(lead, tag, end)
        # A look-alike counts only if there are tools to check it against.
        if rules.takes_calls() and (DSML in tag or rules.tools is not None):
            if not tag.startswith("</") and self._may_begin_block(tag, end):
                return self._block(lead, tag, end)
            if tag.startswith("</") and has_marker(tag) and not prose.has_shown_opener:
                return self._stray_closer(lead, tag, end)
        return self.show_markup(lead, end)

    def _is_mention(self, end: int) -> bool:
        """`Strip the </think> tag`, `Use </think>, or not` and `"</think>"` speak of a tag."""
        text, last = self._source.text, self.prose.last_text[-1:]
        if self.has_calls or self.prose.line.is_blank():
            return False
        rest = _REST_OF_MENTION.get(last)
        return rest is not None and rest.match(text, end) is not None

    def _is_spelt_out(self, end: int) -> bool:
        """Whether a sentence goes on after an EOS in it. Only padding follows a true one."""
        source, prose = self._source, self.prose
        goes_on = source.ending_at(end) == "more" and not _CONTROL.match(source.text, end)
        may_be_complete = self.has_calls or prose.last_text.endswith(('"', "'"))
        return goes_on and prose.may_mention() and not may_be_complete

    def _drop_the_rest(self, kind: FaultKind, start: int) -> int:
        self.is_over = True
        return self.drop(kind, start, len(self._source.text))

    def _control_tag(self, lead: int, tag: str, end: int) -> int:
        prose, text = self.prose, self._source.text
        prose.has_shown_opener |= tag == THINK
        if prose.has_shown_opener or tag == ASSISTANT or CONTROL_TAGS[tag] is Kind.NEXT_TURN:
            return self.show(lead, end)
        if tag != THINK_END:
            return self.drop(FaultKind.STRAY_MARKUP, lead, end)
        follows_word = text[lead:end] == tag and prose.last_text[-1:].strip()
        word_follows = text[end : end + 1].strip() and not PROSE_TAG.match(text, end)
        self.drop(FaultKind.THINK_TAGS, lead, end)
        prose.line.see("\n")
        if follows_word and word_follows and not self.has_calls:
            self.findings.append(Shown(end - 1, "\n"))
        return end

    def _stray_closer(self, lead: int, tag: str, end: int) -> int:
        if tag.endswith(">"):
            return self.drop(FaultKind.STRAY_MARKUP, lead, end)
        end -= len(tag) - len(_AFTER_FIRST_WORD.sub("", tag))  # the rest of its line is prose
        is_cut = self._source.is_cut_at(end)
        return self.drop(FaultKind.TRUNCATED if is_cut else FaultKind.STRAY_MARKUP, lead, end)

    def _may_begin_block(self, tag: str, end: int) -> bool:
        if self.prose.line.is_blank():
            return True
        if "name=" not in tag:
            return has_marker(tag)
        if "param" in tag:
            return DSML in tag and self.prose.last_text[-1:] not in " >"
        return DSML in tag and _LINE_BREAK.match(self._source.text, end) is not None

    def _block(self, lead: int, tag: str, end: int) -> int:
        source, prose = self._source, self.prose
        line_breaks = source.text[lead : end - len(tag)]
        is_certain = prose.may_open_block(line_breaks) and looks_like_wrapper(tag)
        block = read_block(source, lead, is_certain)
        ending, end = source.ending_at(block.end), max(end, block.end)
        if not block.calls:
            return self._block_without_calls(lead, tag, end)
        is_example = not any(source.rules.may_be_tool(call.name) for call in block.calls)
        if is_certain and source.ending != "more" and not (is_example and ending == "more"):
            return self._accept(block, lead)
        # With no word on how the turn ended, a closed block in plain content is taken as its end.
        is_plain = block.is_closed and not (prose.is_reasoning or prose.in_code())
        if ending == "stop" or (ending == "unknown" and is_plain):
            return self._last_draft(block, lead, tag)
        names_other_tool = is_example and any(call.name for call in block.calls)
        if ending == "more" or names_other_tool:
            ends_its_fence = _FENCE_AFTER_WRAPPER.match(source.text, end) is not None
            prose.has_fenced_block |= prose.line.in_fence() and not (is_example or ends_its_fence)
            return self.show_markup(lead, end)
        if prose.in_code():  # had the model stopped here, it would have run
            return self.show_markup(lead, end, FaultKind.STRAY_MARKUP)
        return self.drop(FaultKind.TRUNCATED, lead, len(source.text))

    def _last_draft(self, block: Block, lead: int, tag: str) -> int:
        rules, first = self._source.rules, block.calls[0]
        flaw = next((call.flaw for call in block.calls if call.flaw), None)
        if flaw is None and not all(arguments.matches_tools(rules, call) for call in block.calls):
            flaw = FaultKind.UNVOUCHED_CALL
        if self.prose.has_fenced_block and self.prose.line.in_fence():
            flaw = flaw or FaultKind.SEVERAL_BLOCKS  # either both are examples, or both are calls
        lacks_invoke = not first.name and first.open_value < 0
        if lacks_invoke and has_marker(tag) and not self.prose.is_reasoning:
            return self.drop(FaultKind.UNREADABLE_CALL, lead, block.end)
        if flaw is not None:
            return self.show_markup(lead, block.end, flaw)
        if self.prose.is_reasoning:
            self.findings.append(Note(FaultKind.CALL_IN_REASONING, lead, first.opener))
            self.findings.append(ReasoningEnds(lead))
            self.prose = Prose(False, Line())
        elif "name=" in tag and not self.prose.line.is_blank():
            self.findings.append(Note(FaultKind.MID_LINE_INVOKE, first.opener, first.opener))
        return self._accept(block, lead)

    def _block_without_calls(self, lead: int, tag: str, end: int) -> int:
        prose, source = self.prose, self._source
        is_cut, is_last = source.is_cut_at(end), source.ending_at(end) != "more"
        is_tag = tag.startswith("<") or (is_last and source.text.endswith(">", 0, end))
        is_stray = is_cut or (not prose.is_reasoning and (is_last or prose.line.is_blank()))
        if not (is_tag and is_stray and has_marker(tag)) or prose.in_code():
            return self.show_markup(lead, end)
        self._has_block = True
        return self.drop(FaultKind.TRUNCATED if is_cut else FaultKind.STRAY_MARKUP, lead, end)

    def _accept(self, block: Block, lead: int) -> int:
        if self.has_calls:
            self.findings.append(Note(FaultKind.SEVERAL_BLOCKS, lead, lead))
        self.findings += block.findings
        self._has_block = True
        self.has_calls |= any(call.flaw is None for call in block.calls)
        self.prose.line.see(">")  # whatever follows on this line does not begin it
        if block.is_closed or _is_cut(block.calls[-1]) or not self._source.is_cut_at(block.end):
            return block.end
        self.findings.append(
            Note(FaultKind.TRUNCATED, block.end, len(self._source.text), "dropped")
        )
        return len(self._source.text)


def _is_cut(found: Finding) -> bool:
    if isinstance(found, Call):
        return found.flaw is FaultKind.TRUNCATED
    return isinstance(found, Note) and found.kind is FaultKind.TRUNCATED


def _drop_calls_before_loose_closer(text: str, findings: list[Finding]) -> None:
    """A parameter's closer that closes nothing may be the true end of any value before it."""
    is_in_doubt = False
    for found in reversed(findings):
        if isinstance(found, Call) and found.flaw is None:
            found.flaw = FaultKind.MISSING_CLOSER if is_in_doubt else None
        elif isinstance(found, Call) or (isinstance(found, Note) and found.effect == "dropped"):
            is_in_doubt = is_in_doubt or _holds_loose_closer(text[found.start : found.end])


def _holds_loose_closer(text: str) -> bool:
    open_values = 0
    for tag in _PARAMETER_TAG.finditer(text):
        open_values += -1 if tag[1] else 1
        if open_values < 0:
            return True
    return False


def _drop_calls_after_result(text: str, findings: list[Finding]) -> None:
    """They rest on what the model made up."""
    for last, call in pairwise(found for found in findings if isinstance(found, Call)):
        if last.flaw is FaultKind.INVENTED_TURN or _RESULT.search(text, last.end, call.opener):
            call.flaw = call.flaw if _is_cut(call) else FaultKind.INVENTED_TURN


def _refuse_calls(rules: Rules, findings: list[Finding]) -> None:
    """Drop the calls that the request does not allow."""
    kept = 0
    for call in [found for found in findings if isinstance(found, Call) and found.name]:
        has_room = rules.has_room_after(kept)
        call.is_refused = not (has_room and rules.allows(call.name))
        if call.is_refused and not _is_cut(call):
            call.flaw = FaultKind.UNVOUCHED_CALL if has_room else FaultKind.SURPLUS_CALL
        kept += call.flaw is None
