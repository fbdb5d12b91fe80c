"""How long a request with 30 screenshots of 1 MB holds up another stream of the gateway.

PYTHONPATH=tests python benchmarks/screenshots.py
"""

import json
import multiprocessing
import statistics
import tempfile
import threading
import time
from itertools import pairwise
from pathlib import Path

import servers

RUNS = 11
SECONDS_PER_TOKEN = 0.002
REPLY = [128822, 19923, 1]  # </think>, Hello, end of sentence


def run_backend(pipe):
    """In a process of its own, since it too takes a while to read a large body."""
    endless = servers.endless("a ", SECONDS_PER_TOKEN)
    with servers.Backend(owned_by="vllm", root="DeepSeek-V4.1") as backend:
        backend.RequestHandlerClass = SkipsImages
        backend.follow(endless)
        pipe.send(backend.url)
        pipe.recv()


class SkipsImages(servers.Handler):
    """Parsing them would hold up the mock's own stream."""

    def do_POST(self):
        left = int(self.headers["content-length"])
        if left < 1 << 20:
            return super().do_POST()
        while left:
            left -= len(self.rfile.read(min(left, 1 << 18)))
        frames = [each for each in servers.id_frames(REPLY) if each is not servers.USAGE_FRAME]
        return self.answer(200, frames)


def longest_gaps(served, work):
    """For each run of `work`, the longest silence of a stream beside it, in milliseconds."""
    _connection, stream = servers.send(served, {**servers.QUESTION, "stream": True})
    arrivals, is_over = [], threading.Event()

    def listen():
        while not is_over.is_set() and stream.read1():
            arrivals.append(time.perf_counter())

    listener = threading.Thread(target=listen)
    listener.start()
    servers.wait_until(lambda: arrivals)
    gaps = []
    for _ in range(RUNS):
        first = len(arrivals) - 1
        work()
        time.sleep(0.05)
        gaps.append(1000 * max(later - earlier for earlier, later in pairwise(arrivals[first:])))
    is_over.set()
    listener.join()
    stream.close()
    return gaps


def main():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=run_backend, args=[theirs], daemon=True).start()
    urls = [servers.data_url(servers.png(600, 583, seed)) for seed in range(30)]
    question = {"role": "user", "content": [*map(servers.image_part, urls)]}
    body = json.dumps({"messages": [question]}).encode()

    def send_screenshots():
        assert b"Hello" in servers.send(served, body)[1].read()

    with tempfile.TemporaryDirectory() as folder:
        tokenizer = servers.write_v41_tokenizer(Path(folder))
        with servers.gateway("--backend", ours.recv(), "--tokenizer", tokenizer) as served:
            for name, work in [
                ("idle", lambda: time.sleep(0.3)),
                ("screenshots", send_screenshots),
            ]:
                gaps = longest_gaps(served, work)
                print(f"{name}: median {statistics.median(gaps):.0f} ms, worst {max(gaps):.0f} ms")


if __name__ == "__main__":
    main()
