"""Reporting what a request lost, and the faults of a turn: their text only if the operator asks."""

import os
import stat
from collections import Counter
from collections.abc import Iterable

from dsv4_stream.events import FaultKind
from dsv4_stream.format.records import Record, write_record
from dsv4_stream.servers import metrics
from dsv4_stream.servers.log import log, request_id
from dsv4_stream.serving.requests.request import Request


def report_omissions(request: Request) -> None:
    """Log what the model does not get of a request."""
    if request.left_out:
        log.info("left out, as it needs another server: %.200a", ", ".join(request.left_out))
    if causes := request.unseen_images:
        metrics.unseen_images.inc(len(causes))
        why = ". ".join(dict.fromkeys(causes))
        log.warning("the model reads a note for %d of the history's images: %s", len(causes), why)


class FaultRecorder:
    """`path` is that of `--record-faults`. The file holds users' text, so it is the owner's."""

    def __init__(self, path: str | None) -> None:
        self._file = None
        if path is not None:
            self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            if stat.S_ISREG(os.fstat(self._file).st_mode):
                os.chmod(path, 0o600)

    def report(self, kinds: Iterable[FaultKind], record: Record) -> None:
        """Log and count the faults of one completion, and record it if it has any."""
        counts = Counter(kind.value for kind in kinds)
        if not counts:
            return
        log.warning("faults: %s", " ".join(f"{kind}={n}" for kind, n in counts.items()))
        for kind, count in counts.items():
            metrics.faults.labels(kind).inc(count)
        if self._file is not None:
            line = write_record(record, request_id=request_id.get(), faults=list(counts))
            try:
                os.write(self._file, line.encode())  # in one piece, since workers share the file
            except OSError as error:
                log.error("--record-faults: %s", error.strerror)
