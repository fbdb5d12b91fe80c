"""The log, each line of which names its request. It never holds a key or a user's text."""

import logging
import os
import re
from contextvars import ContextVar
from functools import cache

log = logging.getLogger("dsv4_stream.servers")
request_id: ContextVar[str] = ContextVar("request_id", default="-")

_SAFE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,127}")


def name_request(offered: str) -> None:
    """The client's own id goes into logs and headers, so it must be a plain token."""
    request_id.set(offered if _SAFE_ID.fullmatch(offered) else f"req_{os.urandom(12).hex()}")


@cache
def warn_once(message: str) -> None:
    log.warning("%s", message)


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_add_request_id)
    form = "%(asctime)s %(levelname)s %(request_id)s %(message)s"
    logging.basicConfig(format=form, handlers=[handler])
    log.setLevel(logging.INFO)
    # It quotes the bytes of a malformed request, which may be a key.
    logging.getLogger("aiohttp.server").disabled = True


def _add_request_id(record: logging.LogRecord) -> bool:
    record.request_id = request_id.get()
    return True
