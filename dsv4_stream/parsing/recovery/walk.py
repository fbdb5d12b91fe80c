"""A held text as a whole: which of its blocks are calls, and which of its tags are text.

A block is *in place* if its wrapper begins a line of the content. Any other is a *draft*, which is
calls only if the turn stops after it and all of it is sound. A draft that prose follows was not
meant. One that only more markup follows was, and so is a lost call.
"""

from __future__ import annotations

import re

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import ASSISTANT, EOS, THINK, THINK_END
from dsv4_stream.format.markup import PROSE_TAG, Markup, Role, classify, has_marker
from dsv4_stream.format.tags import CALLS, STRING_ATTRIBUTE
from dsv4_stream.parsing.lexing.lexer import start_of_line_breaks
from dsv4_stream.parsing.lexing.tags import BY_WRAPPER, CONTROL_KINDS, TagKind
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
from dsv4_stream.parsing.recovery.order import choose_calls
from dsv4_stream.parsing.recovery.section import Section
from dsv4_stream.parsing.rules import ParserRules

# For the character before a tag, what must follow the tag if the text only speaks of it.
_REST_OF_MENTION = {
    " ": re.compile(r" [^\s<]|[,.;:!?)](?: |\Z|\n(?!</?｜))|[，。；：！？、）]"),
    "*": re.compile(r":?\*\*(?![^\s,.;:!?)，。；：！？、）])"),  # these end bold, and begin none
    **{mark: re.compile(f"[,.，。]?{re.escape(end)}") for mark, end in QUOTATION_MARKS.items()},
}
_FENCE_AFTER_WRAPPER = re.compile(rf"(?<={CALLS}>)\s*(?:```|~~~)")
_LINE_BREAK = re.compile(r"[ \t]*\r?\n")
_AFTER_FIRST_WORD = re.compile(r"(?<=[a-z]) .*")
_CONTROL = re.compile(r"\s*<｜")
_THINK_TAG = re.compile(rf"\s*(?:{THINK}|{THINK_END})")


def recover(text: str, prose: Prose, rules: ParserRules, ending: Ending) -> Verdict:
    """What `text` holds. It began in `prose`."""
    if ending != "more" and text.endswith(EOS) and not rules.only_calls:
        text = text.removesuffix(EOS)
        may_be_quoted = ending == "length" and not rules.is_hosted  # by a value that was cut
        ending = "unknown" if may_be_quoted else "stop"
    may_end = prose.is_reasoning and not rules.only_calls
    before, think_end, rest = text.partition(THINK_END) if may_end else (text, "", "")
    source = Source(before, rules, "more" if think_end and ending != "stop" else ending)
    walk = Walk(source, prose.copy())
    walk.run()
    if walk.was_reasoning:
        walk = Walk(source, prose.copy())
        walk.prose.only_drafts = True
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
    is_lost = choose_calls(source, findings, walk.lost_at)
    if ending == "length" and not (walk.is_over or any(map(_is_cut, findings))):
        findings.append(Note(FaultKind.TRUNCATED, len(text), len(text), "dropped"))
    has_stopped = walk.is_over or source.ending == "stop"
    return Verdict(findings, walk.prose, walk.is_over, is_lost and has_stopped)


class Walk(Section):
    """One pass from tag to tag. A tag's `start` is where the line breaks before it begin."""

    is_over = False  # the turn has ended before its text does
    was_reasoning = False  # a host has left the reasoning in the content, with a block in it
    _has_block = False

    def run(self) -> None:
        text, position = self._source.text, 0
        while found := PROSE_TAG.search(text, position):
            start = self.plain(position, start_of_line_breaks(text, position, found.start()))
            self.prose.line.see(text[start : found.start()])
            read = self._control_tag if found[0] in CONTROL_KINDS else self._markup
            position = read(start, found[0], found.end())
        self.plain(position, len(text))
        self.note_loss_before(len(text), needs_call=self.has_calls)

    def _is_mention(self, end: int) -> bool:
        """`Strip the </think> tag`, `Use </think>, or not` and `"</think>"` speak of a tag."""
        text, last = self._source.text, self.prose.last_text[-1:]
        if self.has_calls or self.prose.line.is_blank():
            return False
        rest = _REST_OF_MENTION.get(last)
        return rest is not None and rest.match(text, end) is not None

    def _is_word_of_sentence(self, tag: str, end: int) -> bool:
        """A whole tag may also end its sentence, or stand in a script that has no spaces."""
        source, prose = self._source, self.prose
        if not (tag.startswith("<") and tag.endswith(">")) or prose.line.is_blank():
            return False
        last, following = prose.last_text[-1:], source.text[end : end + 1]
        is_unspaced = last.isalpha() and not last.isascii()
        is_last = source.skip_space(end) == len(source.text) or source.ending_at(end) == "stop"
        return (is_unspaced and not following.isascii()) or (
            is_last and (is_unspaced or last == " ")
        )

    def _control_tag(self, start: int, tag: str, end: int) -> int:
        prose, text, kind = self.prose, self._source.text, CONTROL_KINDS[tag]
        if (prose.may_be_code() and not self.has_calls) or self._is_mention(end):
            return self.show(start, end)
        if kind is TagKind.EOS and self._is_spelt_out(end):
            return self.show(start, end)
        if kind is TagKind.EOS:
            self.plain(start, end - len(tag))
            self.note_loss_before(start, needs_call=self.has_calls)
            return self._drop_the_rest(FaultKind.TEXT_AFTER_BLOCK, end)
        if self._source.rules.only_calls:
            if tag == THINK_END and not prose.is_reasoning:
                self.was_reasoning |= self._has_block and not prose.only_drafts
                self.forget_loose_markup()
                prose.has_doubtful_block = False
            return self.show(start, end)
        if kind is TagKind.NEXT_TURN and self._has_block:
            return self._drop_the_rest(FaultKind.TEXT_AFTER_BLOCK, start)
        if tag == ASSISTANT and (think := _THINK_TAG.match(text, end)):
            if self._is_mention(think.end()):
                return self.show(start, think.end())
            if not (prose.is_reasoning or prose.in_sentence()):
                return self._drop_the_rest(FaultKind.INVENTED_TURN, start)
        prose.has_shown_opener |= tag == THINK
        if prose.has_shown_opener or tag == ASSISTANT or kind is TagKind.NEXT_TURN:
            return self.show(start, end)
        if tag != THINK_END:
            return self.drop(FaultKind.STRAY_MARKUP, start, end)
        follows_word = text[start:end] == tag and prose.last_text[-1:].strip()
        word_follows = text[end : end + 1].strip() and not PROSE_TAG.match(text, end)
        self.drop(FaultKind.THINK_TAGS, start, end)
        prose.line.see("\n")
        if follows_word and word_follows and not self.has_calls:
            self.findings.append(Shown(end - 1, "\n"))
        return end

    def _is_spelt_out(self, end: int) -> bool:
        """Whether an EOS is only text. Only padding follows a true one."""
        source, prose = self._source, self.prose
        if source.rules.is_hosted:
            return source.ending_at(end) == "more" or not self._has_block
        goes_on = source.ending_at(end) == "more" and not _CONTROL.match(source.text, end)
        may_be_complete = self.has_calls or prose.last_text.endswith(('"', "'"))
        return goes_on and prose.may_mention() and not may_be_complete

    def _drop_the_rest(self, kind: FaultKind, start: int) -> int:
        self.is_over = True
        return self.drop(kind, start, len(self._source.text))

    def _markup(self, start: int, text: str, end: int) -> int:
        source, prose, tag = self._source, self.prose, classify(text)
        line_breaks = source.text[start : end - len(text)]
        is_quoted = prose.quotes(line_breaks, text, tag.looks_like_wrapper())
        if is_quoted or self._is_mention(end) or self._is_word_of_sentence(text, end):
            return self.show(start, end)
        # A look-alike counts only if there are tools to check it against.
        if source.rules.takes_calls() and (tag.has_own_marker or source.rules.tools is not None):
            if not tag.is_closer and self._may_begin_block(tag, end):
                return self._block(start, line_breaks, tag, end)
            if tag.has_marker and not prose.may_be_code():
                if not tag.is_closer:
                    self.note_loose_markup(end, False)
                    return self.show_markup(start, end)
                self.note_loose_closer(start, end, tag.role is Role.PARAMETER)
                if not prose.has_shown_opener:
                    return self._stray_closer(start, text, end)
        return self.show_markup(start, end)

    def _stray_closer(self, start: int, tag: str, end: int) -> int:
        if tag.endswith(">"):
            return self.drop(FaultKind.STRAY_MARKUP, start, end)
        end -= len(tag) - len(_AFTER_FIRST_WORD.sub("", tag))  # the rest of its line is prose
        is_cut = self._source.is_cut_at(end)
        return self.drop(FaultKind.TRUNCATED if is_cut else FaultKind.STRAY_MARKUP, start, end)

    def _may_begin_block(self, tag: Markup, end: int) -> bool:
        if self.prose.line.is_blank() or tag.name is None:
            return self.prose.line.is_blank() or tag.has_marker
        if tag.role is Role.PARAMETER:
            return tag.has_own_marker and self.prose.last_text[-1:] not in " >"
        return tag.has_own_marker and _LINE_BREAK.match(self._source.text, end) is not None

    def _block(self, start: int, line_breaks: str, tag: Markup, end: int) -> int:
        source, prose = self._source, self.prose
        is_in_place = prose.may_open_block(line_breaks) and tag.looks_like_wrapper()
        takes_next = tag.has_marker and prose.has_only_drafts()
        block = read_block(source, start, is_in_place, takes_next)
        ending, end = source.ending_at(block.end), max(end, block.end)
        is_marked = tag.has_marker or has_marker(source.text[start:end])
        has_flag = STRING_ATTRIBUTE in source.text[start:end]  # as no other model's markup has
        if source.rules.only_calls and not (is_marked or has_flag):
            return self.show(start, end)  # another model's markup
        if not block.calls:
            return self._block_without_calls(start, tag, end)
        begins_afresh = tag.looks_like_wrapper() and prose.line.at_column_zero()
        needs_call = begins_afresh or source.text.endswith(f"{CALLS}>", 0, start)
        self.note_loss_before(start if begins_afresh else None, needs_call)
        is_example = not any(source.rules.may_be_tool(call.name) for call in block.calls)
        is_named = all(call.name for call in block.calls)
        has_next = source.text.startswith(tuple(BY_WRAPPER), source.skip_space(end))
        may_be_meant = ending != "more" or has_next or not (is_example and is_named)
        if is_in_place and source.ending != "more" and may_be_meant:
            return self._accept(block, start)
        # With no word on how the turn ended, a closed block in plain content is taken as its end.
        is_plain = block.is_closed and not (prose.is_reasoning or prose.in_code())
        if ending == "stop" or (ending == "unknown" and is_plain):
            # Calls to unknown tools are rather an example, unless the format's own wrapper is set.
            is_own = not (block.lacks_wrapper and is_named) if is_marked else has_flag
            is_meant = not is_example or (is_own and not prose.may_be_code())
            is_meant = is_meant and not prose.in_sentence()
            return self._last_draft(block, start, tag, is_marked, is_meant)
        if ending == "more" or (is_example and is_named):
            if not prose.may_be_code() and is_marked:
                self.note_loose_markup(end, True)
                # A whole block that misses its place by a slip is hardly an example.
                is_whole = block.is_closed and not (block.lacks_wrapper or is_example)
                if is_whole and not (begins_afresh or prose.is_reasoning or prose.in_sentence()):
                    prose.only_drafts = prose.has_doubtful_block = True
            elif is_marked and not (is_example or _FENCE_AFTER_WRAPPER.match(source.text, end)):
                prose.has_doubtful_block = prose.may_be_code()
            return self.show_markup(start, end)
        if prose.in_code():  # had the model stopped here, it would have run
            return self.show_markup(start, end, FaultKind.STRAY_MARKUP)
        return self.drop(FaultKind.TRUNCATED, start, len(source.text))

    def _last_draft(
        self, block: Block, start: int, tag: Markup, is_marked: bool, is_meant: bool
    ) -> int:
        prose, first, drop_reason = self.prose, block.calls[0], self._why_draft_cannot_run(block)
        if drop_reason is not None:
            if is_meant:
                self.note_loss(start)
            if is_marked and not (first.name or first.open_value >= 0 or prose.is_reasoning):
                return self.drop(FaultKind.UNREADABLE_CALL, start, block.end)
            return self.show_markup(start, block.end, drop_reason)
        if prose.is_reasoning:
            self.findings.append(Note(FaultKind.CALL_IN_REASONING, start, first.opener))
            self.findings.append(ReasoningEnds(start))
            self.prose = Prose(False, Line())
        elif tag.name is not None and not prose.line.is_blank():
            self.findings.append(Note(FaultKind.MID_LINE_INVOKE, first.opener, first.opener))
        return self._accept(block, start)

    def _why_draft_cannot_run(self, block: Block) -> FaultKind | None:
        rules, prose = self._source.rules, self.prose
        if drop_reason := next(
            (call.drop_reason for call in block.calls if call.drop_reason), None
        ):
            return drop_reason
        if block.is_faultless() and not prose.is_reasoning:
            is_vouched = all(rules.may_be_tool(call.name) for call in block.calls)
        else:
            is_vouched = all(arguments.matches_tools(rules, call) for call in block.calls)
        if not is_vouched:
            return FaultKind.UNVOUCHED_CALL
        # Either both blocks are examples, or both are calls.
        is_second = prose.has_doubtful_block and (prose.only_drafts or prose.may_be_code())
        return FaultKind.SEVERAL_BLOCKS if is_second else None

    def _block_without_calls(self, start: int, tag: Markup, end: int) -> int:
        prose, source = self.prose, self._source
        if not tag.has_marker or prose.in_code():
            return self.show_markup(start, end)
        is_cut, is_last = source.is_cut_at(end), source.ending_at(end) != "more"
        is_tag = tag.text.startswith("<") or (is_last and source.text.endswith(">", 0, end))
        is_stray = is_cut or (not prose.is_reasoning and (is_last or prose.line.is_blank()))
        if is_tag:
            self.note_loose_markup(end, False)
        if not (is_tag and is_stray):
            return self.show_markup(start, end)
        self._has_block = True
        return self.drop(FaultKind.TRUNCATED if is_cut else FaultKind.STRAY_MARKUP, start, end)

    def _accept(self, block: Block, start: int) -> int:
        if self.has_calls:
            self.findings.append(Note(FaultKind.SEVERAL_BLOCKS, start, start))
        self.findings += block.findings
        self.forget_loose_markup()
        self._has_block = True
        self.has_calls |= any(call.drop_reason is None for call in block.calls)
        self.prose.line.see(">")  # whatever follows on this line does not begin it
        if block.is_closed or _is_cut(block.calls[-1]) or not self._source.is_cut_at(block.end):
            return block.end
        self.findings.append(
            Note(FaultKind.TRUNCATED, block.end, len(self._source.text), "dropped")
        )
        return len(self._source.text)


def _is_cut(found: Finding) -> bool:
    if isinstance(found, Call):
        return found.drop_reason is FaultKind.TRUNCATED
    return isinstance(found, Note) and found.kind is FaultKind.TRUNCATED
