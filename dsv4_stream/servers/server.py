"""The processes that serve one listening socket."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from aiohttp import web

from dsv4_stream.servers import metrics
from dsv4_stream.servers.log import log
from dsv4_stream.servers.site import Service, Site

try:
    from uvloop import new_event_loop
except ImportError:  # it has no build for Windows or PyPy
    from asyncio import new_event_loop  # type: ignore[assignment]

_Run = Callable[[asyncio.AbstractEventLoop, bool], None]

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


def serve(site: Site, service: Service, listener: socket.socket, workers: int) -> None:
    """Serve until SIGTERM or Ctrl-C, in this process or in several forked ones."""
    run = partial(_run, site, service, listener)
    if workers == 1:
        run(new_event_loop(), True)
    else:
        _keep_workers(run, listener, workers)


def _keep_workers(run: _Run, listener: socket.socket, count: int) -> None:
    """Keep `count` forked processes serving, until SIGTERM or Ctrl-C."""
    # A signal marks a pipe that all watch. Passed on or raised, it could get lost in a fork.
    stop, mark = os.pipe()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os.write(mark, b"."))
    fork = multiprocessing.get_context("fork")
    workers: list[BaseProcess] = []
    while True:
        while len(workers) < count:
            workers.append(fork.Process(target=_work, args=(run, stop)))
            workers[-1].start()
        wait([stop, *[worker.sentinel for worker in workers]])
        if wait([stop], timeout=1):  # one that dies at once should not spin
            break
        for dead in [worker for worker in workers if not worker.is_alive()]:
            log.error("worker %s ended with status %s; starting another", dead.pid, dead.exitcode)
            metrics.forget_worker(dead.pid)
            workers.remove(dead)
    listener.close()
    for worker in workers:
        worker.join()


def _work(run: _Run, stop: int) -> None:
    """Serve until `stop` is marked, the parent is gone, or SIGTERM comes."""
    loop = new_event_loop()
    parent = multiprocessing.parent_process()
    assert parent is not None
    pipes = [stop, parent.sentinel]

    def leave() -> None:
        """Only once: a service manager signals every process, and twice would drop the replies."""
        if pipes:
            while pipes:
                loop.remove_reader(pipes.pop())
            raise web.GracefulExit

    for pipe in pipes:
        loop.add_reader(pipe, leave)
    loop.add_signal_handler(signal.SIGTERM, leave)
    run(loop, False)


def _run(
    site: Site,
    service: Service,
    listener: socket.socket,
    loop: asyncio.AbstractEventLoop,
    handle_signals: bool,
) -> None:
    web.run_app(
        site.application(service),
        sock=listener,
        backlog=BACKLOG,
        loop=loop,
        print=None,
        access_log=None,  # some clients put their key into the URL
        handle_signals=handle_signals,
        handler_cancellation=True,  # a client that leaves cancels the backend's request
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=site.shutdown_timeout + _SECONDS_FOR_LAST_FRAMES,
    )
