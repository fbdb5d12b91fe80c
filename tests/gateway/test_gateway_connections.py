"""Clients that leave, lag or wait, and a gateway that stops."""

import http.client
import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import openai
import psutil
import pytest
from servers import (
    QUESTION,
    ask,
    both_ways,
    endless,
    frames,
    gateway,
    send,
    text_frame,
    wait_until,
)
from support import TOOLS, dsml


def flood(sent=None):
    """In the answer, since the gateway would end such a loop in the reasoning."""
    words = endless("word " * 4000, 0, sent)
    return lambda body: itertools.chain([text_frame("</think>")], words(body))


@both_ways
def test_a_client_that_leaves_cancels_the_backend(served, backend, stream):
    backend.follow(endless("word "))
    connection = http.client.HTTPConnection(urlsplit(served.url).netloc)
    body = json.dumps({**QUESTION, "stream": stream})
    connection.request(
        "POST", "/v1/chat/completions", body, {"Authorization": "Bearer front-secret"}
    )
    wait_until(lambda: backend.requests)
    connection.close()
    assert backend.hung_up.wait(20)


@both_ways
def test_a_reply_that_outlasts_the_shutdown_ends_in_an_error(backend, stream):
    backend.follow(endless("word "))
    with gateway("--backend", backend.url, "--shutdown-timeout", 0.1) as served:
        threading.Thread(
            target=lambda: wait_until(lambda: backend.requests) and served.process.terminate()
        ).start()
        with pytest.raises(openai.APIError) as raised:
            ask(served, stream)
        served.process.wait(20)
    assert raised.value.code == "shutting_down"


def test_a_slow_client_holds_the_backend_back(served, backend):
    sent = []
    backend.follow(flood(sent))
    connection, response = send(served, {**QUESTION, "stream": True})

    def has_stalled():
        before = len(sent)
        time.sleep(0.5)
        return len(sent) == before or sum(sent) > 100 << 20

    wait_until(has_stalled)
    stalled_at = len(sent)
    assert sum(sent) < 100 << 20  # only the sockets' buffers are full
    response.read(sum(sent))
    wait_until(lambda: len(sent) > stalled_at)
    response.close()
    connection.close()
    assert backend.hung_up.wait(20)


def test_comments_cover_held_text(eager, backend):
    draft = dsml('\n<§invoke name="shell">\n<§parameter name="command" string="true">')
    backend.follow(lambda body: itertools.chain([text_frame(draft)], endless("held ")(body)))
    connection, response = send(eager, {**QUESTION, "tools": TOOLS, "stream": True})
    lines = [response.readline() for _ in range(5)]
    connection.close()
    assert lines[2] == lines[4] == b": keep-alive\n"
    assert backend.hung_up.wait(20)


def test_a_client_that_stops_reading_loses_its_backend_request(impatient, backend):
    backend.follow(flood())
    connection, response = send(impatient, {**QUESTION, "stream": True})
    assert backend.hung_up.wait(20)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
    connection.close()


def test_comments_cover_a_backend_that_has_sent_no_headers_yet(eager, backend):
    released = threading.Event()
    backend.follow(lambda _: released.wait(30) and frames("</think>Late."))
    _, response = send(eager, {**QUESTION, "stream": True})
    lines = [response.readline() for _ in range(3)]
    released.set()
    assert (response.status, lines[2]) == (200, b": keep-alive\n")
    assert response.read().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_reply_under_way_survives_the_signal_to_stop(backend, workers):
    """It goes to every process, as from systemd."""
    released = threading.Event()

    def script(_):
        yield text_frame("Hm.")
        released.wait(30)
        yield from frames("</think>Done.")

    def refuses_connections():
        address = urlsplit(served.url)
        with socket.socket() as probe:
            return probe.connect_ex((address.hostname, address.port)) != 0

    backend.follow(script)
    with gateway("--backend", backend.url, "--workers", workers) as served:
        _, response = send(served, {**QUESTION, "stream": True})
        children = psutil.Process(served.process.pid).children()
        served.process.terminate()
        wait_until(refuses_connections)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.terminate()
        time.sleep(0.1)  # for a worker to act on it
        released.set()
        assert response.read().endswith(b"data: [DONE]\n\n")
        assert served.process.wait(20) == 0


def test_a_signal_while_the_workers_start_stops_them_all(backend, tmp_path):
    options = ["--backend", backend.url, "--port", "0", "--workers", "8"]
    command = [sys.executable, "-m", "dsv4_stream", "serve", *options]
    # Unbuffered, or `readline` would keep later lines from `communicate`.
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0, cwd=tmp_path) as process:
        try:
            assert b"serving" in process.stderr.readline()
            wait_until(psutil.Process(process.pid).children)
            process.terminate()
            lines = process.communicate(timeout=30)[1].splitlines()
        finally:
            process.kill()
    # A worker that is quicker than the signal says what it has found out about the backend.
    complaints = [line for line in lines if b"INFO - writing v4 prompts" not in line]
    assert (complaints, process.returncode) == ([], 0)


def test_a_slow_but_steady_reader_is_not_cut_off(backend):
    backend.follow(flood())
    with gateway("--backend", backend.url, "--timeout", 4, "--keep-alive", 1) as served:
        connection, response = send(served, {**QUESTION, "stream": True})
        for _ in range(100):  # 64 kB a second, for well over the timeout
            assert len(response.read(6400)) == 6400
            time.sleep(0.1)
        assert not backend.hung_up.is_set()
        connection.close()
