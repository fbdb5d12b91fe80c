"""What becomes of the text around the calls: it is shown, or dropped with a fault."""

from __future__ import annotations

from dsv4_stream.faults import FaultKind
from dsv4_stream.format.dialects import DSML
from dsv4_stream.parsing.prose import Prose
from dsv4_stream.parsing.recovery.findings import Finding, Note, ReasoningEnds, Shown, Source


class Section:
    """Gathers the findings. Each method deals with a stretch of text, and returns its end."""

    def __init__(self, source: Source, prose: Prose) -> None:
        self.findings: list[Finding] = []
        self.prose = prose
        self.has_calls = False  # text after them was written without their results
        self._source = source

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
            if self.has_calls:
                return self.drop(FaultKind.TEXT_AFTER_BLOCK, start, end)
            self.findings.append(Shown(start, text))
        return end

    def show_markup(self, start: int, end: int, flaw: FaultKind | None = None) -> int:
        """That is a fault if only a `flaw` kept it from running, or if the user sees a marker."""
        prose, text = self.prose, self._source.text[start:end]
        shows_marker = DSML in text and not (prose.is_reasoning or prose.in_code())
        if (flaw or shows_marker) and not self.has_calls:
            self.findings.append(Note(flaw or FaultKind.STRAY_MARKUP, start, end, "shown"))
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
