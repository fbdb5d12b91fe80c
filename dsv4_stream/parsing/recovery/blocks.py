"""A block: its wrapper, and for each of its calls the reading that is beyond doubt, if any."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML, THINK_END, THINK_END_ALIAS
from dsv4_stream.format.markup import Role, any_of
from dsv4_stream.parsing.lexing.tags import BY_WRAPPER
from dsv4_stream.parsing.recovery import arguments, exact, faultless, repaired, values
from dsv4_stream.parsing.recovery.findings import Call, Note, Source
from dsv4_stream.parsing.recovery.tags import BlockTag, next_tag

_FRESH_START = re.compile(rf"{any_of([THINK_END, THINK_END_ALIAS])}\s*(?={any_of(BY_WRAPPER)})")


@dataclass
class Block:
    end: int
    findings: list[Call | Note] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    is_open: bool = False
    is_closed: bool = False  # by its wrapper's closer
    lacks_wrapper: bool = False

    def is_faultless(self) -> bool:
        """Another dialect's tags are as correct as any."""
        if not self.is_closed or any(call.drop_reason for call in self.calls):
            return False
        notes = [found for found in self.findings if isinstance(found, Note)]
        notes += [note for call in self.calls for note in call.repairs]
        return all(note.kind is FaultKind.MIXED_DIALECT for note in notes)

    def add(self, found: Call | Note) -> None:
        self.findings.append(found)
        self.end = max(self.end, found.end)
        if isinstance(found, Call):
            self.calls.append(found)

    def expect_gap(self, source: Source, tag: BlockTag, gap: str) -> None:
        if source.text[self.end : tag.start] != gap:
            self.add(Note(FaultKind.LOOSE_LAYOUT, self.end, tag.start))


def read_block(source: Source, start: int, is_in_place: bool, takes_next: bool = False) -> Block:
    """Read tags from `start` until text follows.

    A draft takes in any draft that comes next. With `takes_next`, every block is one.
    """
    block = Block(start)
    while True:
        while block.is_open and (call := faultless.read_call(source, block.end)):
            block.add(call)
        tag = next_tag(source, block.end)
        if tag is None or _ends_block(source, tag):
            break
        is_call = _begins_call(source, tag)
        if tag.text in BY_WRAPPER and block.lacks_wrapper and not block.is_closed:
            break
        if block.is_closed and (is_call or (tag.is_wrapper() and not tag.is_closer)):
            if is_in_place or (tag.text in BY_WRAPPER and not takes_next):
                break
            if takes_next and (end := _end_of_copies(source, start, block.end)) > block.end:
                block.add(Note(FaultKind.REPETITION_LOOP, block.end, end))
                continue
        if not is_call:
            _pass_tag(source, block, tag)
        elif tag.role is Role.FOREIGN:
            block.add(repaired.read_foreign_call(source, block.end, tag))
        else:
            _read_call(source, block, tag)
    lacks_closer = block.is_open and bool(block.calls) and block.calls[-1].open_value < 0
    if lacks_closer and not source.is_cut_at(block.end):
        block.add(Note(FaultKind.MISSING_CLOSER, block.end, block.end))
    if source.rules.only_calls and block.calls:
        _distrust_end(source, block.calls[-1])
    return block


def _ends_block(source: Source, tag: BlockTag) -> bool:
    if tag.role is Role.THINK and source.rules.only_calls:
        return source.ending_at(tag.end) == "more"
    return tag.role is Role.HEADER


def _end_of_copies(source: Source, start: int, end: int) -> int:
    """Where the turn ends, if from here on it only says the same again. Otherwise `end`."""
    block, position = source.text[start:end].lstrip(), end
    while source.text.startswith(block, source.skip_space(position)):
        position = source.skip_space(position) + len(block)
    return end if source.ending_at(position) == "more" else position


def _begins_call(source: Source, tag: BlockTag) -> bool:
    if tag.role is Role.FOREIGN:
        return not tag.is_closer and source.text.startswith("{", source.skip_space(tag.end))
    return tag.opens(Role.INVOKE) or tag.opens(Role.PARAMETER)


def _pass_tag(source: Source, block: Block, tag: BlockTag) -> None:
    """A tag outside any call opens the block, closes it, or does no job."""
    opens = not block.is_open and not tag.is_closer and (tag.is_wrapper() or not block.calls)
    is_whole = tag.text.endswith(">") or not source.is_cut_at(tag.end)
    closes = block.is_open and tag.is_closer and tag.is_wrapper() and is_whole
    if opens or closes:
        block.expect_gap(source, tag, "\n\n" if opens else "\n")
        block.findings += tag.notes()
        block.end, block.is_open, block.is_closed = tag.end, opens, closes
    elif block.calls and values.is_spare_closer(source, block.calls[-1], tag):
        block.add(Note(FaultKind.STRAY_MARKUP, block.end, tag.end))
    elif tag.role is Role.THINK:
        block.add(Note(FaultKind.THINK_TAGS, block.end, tag.end, "dropped"))
    else:
        is_repeated = tag.is_wrapper() or block.is_closed
        kind = FaultKind.REPETITION_LOOP if is_repeated else FaultKind.STRAY_MARKUP
        block.add(Note(kind, block.end, tag.end, "dropped"))


def _read_call(source: Source, block: Block, opener: BlockTag) -> None:
    start = block.end
    if block.is_open:
        block.expect_gap(source, opener, "\n")
    else:
        block.lacks_wrapper = True
        block.add(Note(FaultKind.MISSING_WRAPPER, start, opener.start))
    block.is_open, block.is_closed = True, False
    call = _choose_reading(source, start, opener)
    previous = block.calls[-1] if block.calls else None
    if previous and not call.name and (opener.role is Role.PARAMETER or not previous.arguments):
        previous.spoil(FaultKind.UNREADABLE_CALL)  # these may be its own arguments
    is_same = previous and (previous.name, previous.json()) == (call.name, call.json())
    if is_same and opener.fault is FaultKind.DAMAGED_TAG:
        call.spoil(FaultKind.REPETITION_LOOP)
    following = None if call.arguments or call.is_closed else next_tag(source, call.end)
    if following is not None and following.opens(Role.INVOKE) and following.name == call.name:
        block.add(Note(FaultKind.REPETITION_LOOP, start, call.end, "dropped"))
        return
    block.add(call)
    if call.open_value >= 0 and source.is_cut_at(call.end):
        call.drop_reason = FaultKind.TRUNCATED
    elif call.open_value >= 0 and source.ending == "stop":
        _read_fresh_block(source, block, call)


def _choose_reading(source: Source, start: int, opener: BlockTag) -> Call:
    """Where the repaired reading holds, an exact one would only have swallowed the slip."""
    call = repaired.read_call(source, start, opener)
    if call.has_guessed_end and source.skip_space(call.end) < len(source.text):
        following = next_tag(source, call.end)
        if following is None or following.role is Role.HEADER:
            call.spoil(FaultKind.MISSPELT_CLOSER)  # the value rather goes on
    if call.has_guessed_end and call.drop_reason is not None:
        call.give_up(source, max(call.open_value, opener.end))
    # A call that ended at its own tags has no other reading, unless it repeats a quoted parameter.
    may_quote = call.open_value >= 0 or call.drop_reason is FaultKind.DUPLICATE_PARAM
    call = (may_quote and call.name and exact.read_call(source, start, opener)) or call
    given = {key: value.json for key, value in call.arguments.items()}
    if values.swallows_parameter(source.rules, call.name, given):
        call.spoil(FaultKind.SWALLOWED_PARAMETER)
    return call


def _read_fresh_block(source: Source, block: Block, call: Call) -> None:
    """A model may leave a value, end its reasoning again and write a whole, faultless block."""
    first_closer = max(source.text.find("</" + DSML, call.open_value), 0)
    value = source.text[call.open_value : first_closer]
    if any(wrapper in value for wrapper in BY_WRAPPER):
        call.drop_reason = FaultKind.ABANDONED_VALUE
    starts = [call.open_value + found.end() for found in _FRESH_START.finditer(value)]
    if not starts:
        return
    fresh = read_block(source._replace(ending="more"), starts[-1], True)
    # No blank line need be left before it.
    is_whole = fresh.is_closed and len(fresh.findings) == len(fresh.calls) + 1
    is_sound = all(
        not (each.drop_reason or each.repairs) and arguments.matches_tools(source.rules, each)
        for each in fresh.calls
    )
    if is_whole and is_sound and source.ending_at(fresh.end) == "stop":
        call.end = starts[-1]
        for each in fresh.calls:
            block.add(each)
        block.end, block.is_open, block.is_closed = fresh.end, False, True


def _distrust_end(source: Source, call: Call) -> None:
    """A host says "stop" of a turn that it has cut, too."""
    is_last = source.skip_space(call.end) == len(source.text)
    if is_last and not (call.is_closed and source.text.endswith(">", 0, call.end)):
        call.spoil(FaultKind.MISSING_CLOSER)
