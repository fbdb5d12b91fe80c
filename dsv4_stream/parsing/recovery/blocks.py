"""A block: its wrapper, and for each of its calls the reading that is beyond doubt, if any."""

from __future__ import annotations

from dataclasses import dataclass, field

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML, THINK, THINK_END
from dsv4_stream.parsing.lexing.tags import BY_WRAPPER
from dsv4_stream.parsing.recovery import arguments, exact, repaired, values
from dsv4_stream.parsing.recovery.findings import Call, Note, Source
from dsv4_stream.parsing.recovery.tags import Part, Tag, read_tag

_ANY_CLOSER = "</" + DSML


@dataclass
class Block:
    end: int
    findings: list[Call | Note] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    is_open: bool = False
    is_closed: bool = False  # by its wrapper's closer

    def add(self, call: Call) -> None:
        self.findings.append(call)
        self.calls.append(call)
        self.end = call.end


def read_block(source: Source, lead: int, is_certain: bool) -> Block:
    """Read tags from `lead` until text follows. A draft takes in any block that comes next."""
    block = Block(lead)
    while (tag := read_tag(source, source.skip_space(block.end))) is not None:
        is_call = _begins_call(source, tag)
        is_opener = is_call or (tag.part in (Part.WRAPPER, Part.FOREIGN) and not tag.is_closer)
        is_think_tag = source.text[tag.start : tag.end] in (THINK, THINK_END)
        if tag.part is Part.CONTROL and not is_think_tag:
            break
        if (
            block.is_closed
            and is_opener
            and (is_certain or source.text[tag.start : tag.end] in BY_WRAPPER)
        ):
            break
        if is_call:
            _read_call(source, block, tag)
        else:
            _pass(source, block, tag)
    if block.is_open and block.calls and block.calls[-1].open_value < 0:
        is_cut = source.ending_at(block.end) in ("length", "unknown")
        if not is_cut:
            block.findings.append(Note(FaultKind.MISSING_CLOSER, block.end, block.end))
    _distrust_edges(source, block)
    return block


def _begins_call(source: Source, tag: Tag) -> bool:
    if tag.part is Part.FOREIGN:
        return not tag.is_closer and source.text.startswith("{", source.skip_space(tag.end))
    return tag.opens(Part.INVOKE) or tag.opens(Part.PARAMETER)


def _pass(source: Source, block: Block, tag: Tag) -> None:
    """A tag outside any call."""
    start, gap = block.end, source.text[block.end : tag.start]
    is_wrapper = tag.part is Part.WRAPPER or tag.part is Part.FOREIGN
    notes = tag.notes()
    if not block.is_open and not tag.is_closer and (is_wrapper or not block.calls):
        notes += [] if gap == "\n\n" else [Note(FaultKind.LOOSE_LAYOUT, start, tag.start)]
        block.is_open, block.is_closed = True, False
    elif block.is_open and tag.is_closer and is_wrapper:
        notes += [] if gap == "\n" else [Note(FaultKind.LOOSE_LAYOUT, start, tag.start)]
        block.is_open, block.is_closed = False, True
    else:
        is_repeated = is_wrapper or block.is_closed
        kind = FaultKind.REPETITION_LOOP if is_repeated else FaultKind.STRAY_MARKUP
        kind = FaultKind.THINK_TAGS if tag.part is Part.CONTROL else kind
        notes = [Note(kind, start, tag.end, "dropped")]
    block.findings += notes
    block.end = tag.end


def _read_call(source: Source, block: Block, opener: Tag) -> None:
    start, gap = block.end, source.text[block.end : opener.start]
    if opener.part is Part.FOREIGN:
        block.add(repaired.read_foreign_call(source, start, opener))
        return
    if not block.is_open:
        block.findings.append(Note(FaultKind.MISSING_WRAPPER, start, opener.start))
        block.is_open, block.is_closed = True, False
    elif gap != "\n":
        block.findings.append(Note(FaultKind.LOOSE_LAYOUT, start, opener.start))
    if block.calls and (
        opener.part is Part.PARAMETER or not (opener.name or block.calls[-1].arguments)
    ):
        block.calls[-1].spoil(FaultKind.UNREADABLE_CALL)  # it may not have been over
    call = _choose_reading(source, start, opener)
    following = read_tag(source, source.skip_space(call.end))
    if _is_doubled_opener(source, call, following):
        block.findings.append(Note(FaultKind.REPETITION_LOOP, start, call.end, "dropped"))
        block.end = call.end
        return
    block.add(call)
    if call.open_value >= 0 and source.ending in ("length", "unknown"):
        call.flaw = FaultKind.TRUNCATED
    elif call.open_value >= 0 and source.ending == "stop":
        _read_fresh_block(source, block, call)


def _choose_reading(source: Source, start: int, opener: Tag) -> Call:
    """Where the repaired reading holds, an exact one would only have swallowed the slip."""
    call = repaired.read_call(source, start, opener)
    if call.flaw is None or opener.part is not Part.INVOKE or not call.name:
        return call
    if (
        any(note.kind in _GUESSED_ENDS for note in call.repairs if note.start < call.end)
        and call.arguments
    ):
        call.open_value, call.end = max(call.open_value, opener.end), len(source.text)
    # Only a call whose end is unknown can reach further than it seems to.
    quoting = (
        exact.read_call(source, start, opener)
        if call.open_value >= 0 or call.flaw is FaultKind.DUPLICATE_PARAM
        else None
    )
    return quoting or call


_GUESSED_ENDS = (
    FaultKind.MISSPELT_CLOSER,
    FaultKind.BOTCHED_CLOSER,
    FaultKind.MISSING_CLOSER,
    FaultKind.SWALLOWED_PARAMETER,
)


def _is_doubled_opener(source: Source, call: Call, following: Tag | None) -> bool:
    is_same = following is not None and following.opens(Part.INVOKE) and following.name == call.name
    return (
        is_same
        and not call.arguments
        and _ANY_CLOSER not in source.text[call.start : call.end]
        and "/>" not in source.text[call.start : call.end]
    )


def _read_fresh_block(source: Source, block: Block, call: Call) -> None:
    """A model may leave a value, end its reasoning again and write a whole, faultless block."""
    text = source.text
    first_closer = text.find(_ANY_CLOSER, call.open_value)
    if (
        text.find("<" + DSML, call.open_value, max(first_closer, 0)) >= 0
        and call.flaw is FaultKind.MISSING_CLOSER
    ):
        call.flaw = FaultKind.ABANDONED_VALUE
    starts = list(values.FRESH_START.finditer(text, call.open_value, max(first_closer, 0)))
    if not starts:
        return
    fresh = read_block(source._replace(ending="more"), starts[-1].end(), True)
    is_faultless = all(
        isinstance(found, Call)
        and not (found.flaw or found.repairs)
        and arguments.matches_tools(source.rules, found)
        for found in fresh.findings[1:]  # the first is that no blank line is left before it
    )
    call.flaw = FaultKind.ABANDONED_VALUE
    if is_faultless and fresh.is_closed and source.ending_at(fresh.end) == "stop":
        call.end = starts[-1].end()
        for each in fresh.calls:
            block.add(each)
        block.end, block.is_open, block.is_closed = fresh.end, False, True


def _distrust_edges(source: Source, block: Block) -> None:
    notes = [found for found in block.findings if isinstance(found, Note)]
    notes += [note for call in block.calls for note in call.repairs]
    is_troubled = any(note.kind is not FaultKind.MIXED_DIALECT for note in notes) or any(
        call.quotes_markup or call.flaw not in (None, FaultKind.TRUNCATED) for call in block.calls
    )
    for call in block.calls if is_troubled else []:
        if any(values.may_hide_slip(source.text[v.start : v.end]) for v in call.arguments.values()):
            call.spoil(FaultKind.DAMAGED_TAG)
