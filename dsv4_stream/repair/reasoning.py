"""The reasoning of a reply. A host may send it under two keys, and again as a list of blocks."""

from typing import Any, Final

from dsv4_stream.events import EndReason
from dsv4_stream.repair.objects import changed, fields_of
from dsv4_stream.repair.texts import Offer, Text

REASONING_KEYS: Final = ("reasoning_content", "reasoning")
DETAILS: Final = "reasoning_details"


class ReasoningFields:
    """Each field and each block is read on its own. Calls are taken from one of them, `main`."""

    def __init__(self, offer: Offer) -> None:
        self.main = Text(offer, True)
        self.keys: dict[str, Text] = {}
        self._offer = offer
        self.block: Text | None = None  # the one that is open
        self._piece: Any = None  # its latest piece

    def read(self, part: dict[str, Any], changes: dict[str, Any], is_whole: bool) -> None:
        """Add to `changes` the fields of `part` that must change."""
        for key in REASONING_KEYS:
            given = part.get(key)
            if given and isinstance(given, str):
                if key not in self.keys:
                    self.keys[key] = Text(self._offer, True) if self.keys else self.main
                if (shown := self.keys[key].feed(given)) != given:
                    changes[key] = shown
        pieces = part.get(DETAILS)
        if pieces and isinstance(pieces, list):
            repaired: list[Any] = []
            for piece in pieces:
                self._read_piece(piece, repaired, is_whole)
            if repaired != pieces:
                changes[DETAILS] = repaired

    def end(
        self, part: dict[str, Any], changes: dict[str, Any], ending: EndReason | None, is_last: bool
    ) -> None:
        """Add what was held back. Unless the reasoning `is_last`, an answer follows it."""
        for key, text in self.keys.items():
            if rest := text.finish(ending) if is_last else text.end_as_draft():
                changes[key] = (changes.get(key, part.get(key)) or "") + rest
        block = self.block
        if block is not None and (
            rest := block.finish(ending) if is_last else block.end_as_draft()
        ):
            changes[DETAILS] = list(changes.get(DETAILS, part.get(DETAILS)) or ())
            self._add_rest(changes[DETAILS], rest)

    def delta(self, text: str) -> dict[str, Any]:
        """More reasoning, in the fields that the host has used."""
        fields: dict[str, Any] = dict.fromkeys(self.keys, text)
        if self._piece is not None:
            fields[DETAILS] = [changed(self._piece, {"text": text})]
        return fields

    def _read_piece(self, piece: Any, repaired: list[Any], is_whole: bool) -> None:
        fields = fields_of(piece)
        given = fields.get("text")
        if not (given and isinstance(given, str)):
            repaired.append(piece)
            return
        block = self.block
        if block is None or is_whole or fields.get("index") != fields_of(self._piece).get("index"):
            if block is not None and (rest := block.end_as_draft()):
                self._add_rest(repaired, rest)
            block = self.block = Text(self._offer, True) if self.keys else self.main
        shown = block.feed(given)
        self._piece = piece if shown == given else changed(piece, {"text": shown})
        repaired.append(self._piece)

    def _add_rest(self, pieces: list[Any], rest: str) -> None:
        for place, piece in enumerate(pieces):
            if piece is self._piece:
                pieces[place] = changed(piece, {"text": fields_of(piece)["text"] + rest})
                return
        pieces.append(changed(self._piece, {"text": rest}))
