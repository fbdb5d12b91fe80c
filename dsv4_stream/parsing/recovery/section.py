"""What becomes of the text around the calls: it is shown or dropped, and may show a loss."""

from __future__ import annotations

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.prose import Prose
from dsv4_stream.parsing.recovery.findings import Finding, Note, ReasoningEnds, Shown, Source
from dsv4_stream.parsing.recovery.tags import is_only_markup


class Section:
    """Gathers the findings. Each method deals with a stretch of text, and returns its end."""

    def __init__(self, source: Source, prose: Prose) -> None:
        self.findings: list[Finding] = []
        self.prose = prose
        self.has_calls = False  # text after them was written without their results
        self.lost_at: int | None = None  # the first place before which a call was lost
        self._source = source
        self._loose_end = -1  # of the latest markup that has the marker, and is no call or code
        self._holds_call = False  # that markup has a name or a value

    def note_loose_markup(self, end: int, holds_call: bool) -> None:
        self._loose_end, self._holds_call = end, self._holds_call or holds_call

    def note_loose_closer(self, start: int, end: int, ends_value: bool) -> None:
        """One alone is a stray, but two in a row are the end of a call."""
        self.note_loose_markup(end, ends_value or self._loose_end == start)

    def forget_loose_markup(self) -> None:
        self._loose_end, self._holds_call = -1, False

    def note_loss(self, at: int) -> None:
        self.lost_at = at if self.lost_at is None else self.lost_at

    def note_loss_before(self, start: int | None, needs_call: bool) -> None:
        """Loose markup was meant, unless prose leads from it to `start`: a wrapper, or the end.

        With `needs_call`, a lone tag is only a stray.
        """
        if self._loose_end < 0 or (needs_call and not self._holds_call):
            return
        between = self._source.text[self._loose_end : start]
        if start is None or is_only_markup(between, 2 if ">" in between else 0):
            self.note_loss(self._loose_end - 1)

    def plain(self, start: int, end: int) -> int:
        """A section neither begins nor ends with the whitespace that dropped markup leaves."""
        words = min(end, self._source.skip_space(start))
        is_at_start = not (self.prose.last_text or self.has_calls)
        is_at_end = self._source.ending_at(start) != "more"
        if start < words and self._follows_markup() and (is_at_start or is_at_end):
            self.findings.append(Note(FaultKind.LOOSE_LAYOUT, start, words))
            self.prose.line.see(self._source.text[start:words])
            start = words
        return self.show(start, end)

    def show(self, start: int, end: int) -> int:
        text = self._source.text[start:end]
        if text:
            self.prose.see(text)
            if self.has_calls and not self._source.rules.only_calls:
                return self.drop(FaultKind.TEXT_AFTER_BLOCK, start, end)
            self.findings.append(Shown(start, text))
        return end

    def show_markup(self, start: int, end: int, drop_reason: FaultKind | None = None) -> int:
        """That is a fault if it was meant to run, or if the user sees a marker."""
        prose, text = self.prose, self._source.text[start:end]
        is_expected = prose.is_reasoning or prose.only_drafts or prose.in_code()
        shows_marker = DSML in text and not is_expected
        if (drop_reason or shows_marker) and not self.has_calls:
            self.findings.append(Note(drop_reason or FaultKind.STRAY_MARKUP, start, end, "shown"))
        prose.has_shown_opener |= not text.lstrip().startswith("</")
        return self.show(start, end)

    def drop(self, kind: FaultKind, start: int, end: int) -> int:
        """A run of dropped text is one fault."""
        match self.findings[-1:]:
            case [Note(last_kind, first, last_end, "dropped")] if (
                last_end == start and last_kind in (kind, FaultKind.TEXT_AFTER_BLOCK)
            ):
                self.findings[-1] = Note(last_kind, first, end, "dropped")
            case _ if start < end:
                self.findings.append(Note(kind, start, end, "dropped"))
        return end

    def _follows_markup(self) -> bool:
        return bool(self.findings) and not isinstance(self.findings[-1], (Shown, ReasoningEnds))
