"""What `/metrics` shows. Several workers share their counts through a folder of files."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from dsv4_stream.events import FaultKind

_REGISTRY = CollectorRegistry()
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

requests = Counter(
    "dsv4_stream_requests", "Requests that ended", ["protocol", "outcome"], registry=_REGISTRY
)
streams = Gauge(
    "dsv4_stream_streams", "Replies under way", registry=_REGISTRY, multiprocess_mode="livesum"
)
tokens = Counter("dsv4_stream_tokens", "Tokens of all turns", ["kind"], registry=_REGISTRY)
first_token = Histogram(
    "dsv4_stream_time_to_first_token_seconds",
    "From a request's arrival to the backend's first chunk",
    buckets=_SECONDS,
    registry=_REGISTRY,
)
retries = Counter("dsv4_stream_retries", "Second tries", registry=_REGISTRY)
faults = Counter("dsv4_stream_faults", "Faults in the model's output", ["kind"], registry=_REGISTRY)
reasoning = Counter(
    "dsv4_stream_missing_reasoning",
    "Earlier answers that came back without their reasoning",
    ["outcome"],
    registry=_REGISTRY,
)
unseen_images = Counter(
    "dsv4_stream_unseen_images",
    "Images in a history for which the model read a note",
    registry=_REGISTRY,
)

for _kind in FaultKind:
    faults.labels(_kind.value)  # a series that begins at 1 shows no rise


def report() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(_REGISTRY)
    of_all_workers = CollectorRegistry()
    MultiProcessCollector(of_all_workers)  # type: ignore[no-untyped-call]
    return generate_latest(of_all_workers)


def forget_worker(pid: int | None) -> None:
    """Its counts stay, but it has no streams any more."""
    mark_process_dead(pid)  # type: ignore[no-untyped-call]
