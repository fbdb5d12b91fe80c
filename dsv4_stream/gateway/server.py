"""The processes that serve one listening socket."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from aiohttp import web

from dsv4_stream.gateway import metrics
from dsv4_stream.gateway.app import Gateway
from dsv4_stream.gateway.log import log

try:
    from uvloop import new_event_loop
except ImportError:  # it has no build for Windows or PyPy
    from asyncio import new_event_loop  # type: ignore[assignment]

BACKLOG = 4096
_SECONDS_FOR_LAST_FRAMES = 1
_IDLE_SECONDS = 5  # an idle connection holds a file that a stream may need
_FILES_KEPT_FREE = 64
_MOST_FILES = 1 << 16


def streams_within_file_limit() -> int:
    """Raise the limit of open files as far as is allowed. A stream takes two."""
    if sys.platform == "win32":
        return _MOST_FILES // 2
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):  # macOS allows less than it says
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        soft = wanted
    return max(1, (soft - _FILES_KEPT_FREE) // 2)


def serve(gateway: Gateway, listener: socket.socket) -> None:
    """Serve in this process, until SIGTERM or Ctrl-C."""
    loop = new_event_loop()
    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, _leave_as_orphan, loop, parent.sentinel)
    web.run_app(
        gateway.application(),
        sock=listener,
        backlog=BACKLOG,
        loop=loop,
        print=None,
        access_log=None,  # some clients put their key into the URL
        handler_cancellation=True,  # a client that leaves cancels the backend's request
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=gateway.shutdown_timeout + _SECONDS_FOR_LAST_FRAMES,
    )


def _leave_as_orphan(loop: asyncio.AbstractEventLoop, sentinel: int) -> None:
    loop.remove_reader(sentinel)
    signal.raise_signal(signal.SIGTERM)


def serve_in_workers(gateway: Gateway, listener: socket.socket, count: int) -> None:
    """Keep `count` forked processes serving, until SIGTERM or Ctrl-C."""

    def start() -> BaseProcess:
        worker = multiprocessing.get_context("fork").Process(target=_work, args=(gateway, listener))
        worker.start()
        return worker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workers: list[BaseProcess] = []
    with suppress(KeyboardInterrupt):
        while True:
            while len(workers) < count:
                workers.append(start())
            wait([worker.sentinel for worker in workers])
            time.sleep(1)  # one that dies at once should not spin
            for dead in [worker for worker in workers if not worker.is_alive()]:
                log.error(
                    "worker %s ended with status %s; starting another", dead.pid, dead.exitcode
                )
                metrics.forget_worker(dead.pid)
                workers.remove(dead)
    listener.close()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()


def _work(gateway: Gateway, listener: socket.socket) -> None:
    # Ctrl-C reaches the parent alone. Told twice, a worker would drop its replies.
    os.setpgrp()
    serve(gateway, listener)
