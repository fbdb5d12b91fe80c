"""A scripted completion backend and a real gateway process, both on loopback."""

import http.client
import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from base64 import b64encode
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import tokenizer_path

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
KEYS = {"DSV4_STREAM_API_KEY": "front-secret", "DSV4_STREAM_BACKEND_KEY": "back-secret"}
IMAGE_ID = 129264
IMAGE_TOKENS = 578  # what `Backend` makes of each image, as V4.1 does of 1280 by 720 pixels
IMAGE_ROUTES = ("/inference/v1/generate", "/generate")
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def frame(chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()


USAGE_FRAME = frame({"choices": [], "usage": USAGE})  # `Backend` puts in its count of the prompt


def count_tokens(prompt):
    """Of ids, of text, or of both. Each marker and each word is one token."""
    parts = [prompt] if isinstance(prompt, str) else prompt
    words = r"<｜[^｜]+｜>|</?think>|｜DSML｜|[^\W_]+"
    return sum(len(re.findall(words, part)) if isinstance(part, str) else 1 for part in parts)


def png(width=16, height=16, seed=0):
    """An image of noise, which takes three bytes a pixel."""
    noise = random.Random(seed).randbytes
    pixels = zlib.compress(b"".join(b"\0" + noise(3 * width) for _ in range(height)), 0)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + pixels]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in [*chunks, b"IEND"]
    )


def data_url(image):
    return f"data:image/png;base64,{b64encode(image).decode()}"


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def write_v41_tokenizer(folder):
    """V4's, with the two tokens that V4.1 renamed. V4.1's own is in no package."""
    described = tokenizer_path().read_text(encoding="utf-8")
    described = described.replace("<｜place▁holder▁no▁799｜>", "<｜System｜>")
    described = described.replace("<｜image2｜>", "<｜deepseek_image｜>")
    (folder / "tokenizer.json").write_text(described, encoding="utf-8")
    return folder / "tokenizer.json"


def id_frames(ids, finish="stop"):
    """A completion as vLLM's `/inference/v1/generate` streams it."""
    choices = [{"token_ids": [each]} for each in ids] + [{"finish_reason": finish}]
    return [*(frame({"choices": [each]}) for each in choices), USAGE_FRAME, b"data: [DONE]\n\n"]


def text_frame(text, finish=None, **more):
    return frame({"choices": [{"index": 0, "text": text, "finish_reason": finish, **more}]})


def frames(text, finish="stop", size=3):
    """A completion as vLLM streams it."""
    pieces = text if isinstance(text, list) else re.findall(f"(?s).{{1,{size}}}", text)
    ending = [text_frame("", finish), USAGE_FRAME, b"data: [DONE]\n\n"]
    return [*map(text_frame, pieces), *ending]


def in_step(pieces, signs):
    """A completion that is silent after each piece, until the test releases the semaphore."""
    for piece in pieces:
        yield text_frame(piece)
        assert signs.acquire(timeout=30), "no keep-alive"
    yield from frames([])


def endless(text, pause=0.005, sent=None):
    """For longer than any test reads, but not until a test that goes wrong fills the memory."""

    def script(_):
        for _ in range((200 << 20) // len(text)):
            time.sleep(pause)
            if sent is not None:
                sent.append(len(text))
            yield text_frame(text)

    return script


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class Handler(BaseHTTPRequestHandler):
    def setup(self):
        super().setup()
        self.hung_up = self.server.hung_up  # this script's, and not that of a later test

    def do_GET(self):
        if self.path in self.server.routes:
            return self.answer(200, [json.dumps(self.server.routes[self.path](None)).encode()])
        models = self.server.models if self.path.endswith("/models") else None
        self.answer(404 if models is None else 200, [json.dumps({"data": models}).encode()])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/tokenize":
            tokens = self.server.routes.get(self.path, lambda _: {})(body)
            return self.answer(200 if tokens else 404, [json.dumps(tokens).encode()])
        if self.path in IMAGE_ROUTES and (self.server.image_status or not body):
            return self.answer(self.server.image_status or 400, [b"{}"])
        prompt = body.get("token_ids") or body.get("input_ids") or body.get("prompt", "")
        images = body.get("content_parts") or body.get("image_data") or []
        self.tokens = self.server.count(prompt) + len(images) * (IMAGE_TOKENS - 1)
        self.server.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body, tokens=self.tokens)
        )
        answer = self.server.script(body)
        self.answer(*(answer if isinstance(answer, tuple) else (200, answer)))

    def answer(self, status, parts, headers=()):
        try:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")  # only read along with a redirect status
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            for part in parts:
                self.wfile.write(self.usage() if part is USAGE_FRAME else part)
        except OSError:
            self.hung_up.set()

    def usage(self):
        counts = {"prompt_tokens": self.tokens, "total_tokens": self.tokens + 7}
        return frame({"choices": [], "usage": USAGE | counts})

    def log_message(self, *_):
        pass


class Backend(ThreadingHTTPServer):
    """`script` maps a request body to the parts of the answer, or to a status, parts and headers.

    `model` is what its list says of the model, beside its name. `routes` maps `/tokenize` or the
    path of a GET to a function of the body. `image_status` closes the routes for images.
    """

    request_queue_size = 1024

    def __init__(self, **model):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models = [{"id": "served", "object": "model", "root": "DeepSeek-V4", **model}]
        self.routes = {}
        self.image_status = None
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.count = count_tokens
        self.say("Hm.</think>Hello.")

    def follow(self, script):
        self.script, self.requests, self.hung_up = script, [], threading.Event()

    def say(self, text, finish="stop", size=3):
        self.follow(lambda _: frames(text, finish, size))

    def play(self, *answers):
        """Give these answers to the next requests, in turn. A text is a completion."""
        left = (frames(each) if isinstance(each, str) else each for each in answers)
        self.follow(lambda _: next(left))

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@contextmanager
def gateway(*arguments, command="serve", files=None, **environment):
    """Run `dsv4-stream serve`, or `command`. Gives `url`, `client`, `process` and `log()`.

    `files` is its soft and its hard limit of open files.
    """
    command = [sys.executable, "-m", "dsv4_stream", command, "--port", "0", *map(str, arguments)]
    if files:
        limits = "ulimit -Sn {} && ulimit -Hn {}".format(*files)
        command = ["sh", "-c", f'{limits} && exec "$@"', "sh", *command]
    inherited = {key: value for key, value in os.environ.items() if "DSV4_STREAM" not in key}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(command, stderr=log, cwd=folder, env=inherited | environment)
        read_log = Path(log.name).read_text
        try:
            wait_until(lambda: "serving" in read_log() or process.poll() is not None, 60)
            assert process.poll() is None, read_log()
            url = re.search(r"http://\S+", read_log())[0]
            key = environment.get("DSV4_STREAM_API_KEY", "none")
            with openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=60) as client:
                yield SimpleNamespace(url=url, client=client, process=process, log=read_log)
            assert "Traceback" not in read_log(), read_log()
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()


def send(served, body, path="/v1/chat/completions", method="POST", headers=None):
    connection = http.client.HTTPConnection(urlsplit(served.url).netloc, timeout=30)
    headers = {"Authorization": "Bearer front-secret"} if headers is None else headers
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection, connection.getresponse()


def ask(served, stream=False, **body):
    reply = served.client.chat.completions.create(**QUESTION, stream=stream, extra_body=body)
    return accumulate(c.to_dict() for c in reply) if stream else summarize(reply.to_dict())


def metrics(served):
    """Each sample's value, under its name and its labels' values."""
    key = {"x-api-key": served.client.api_key}
    text = send(served, None, "/metrics", "GET", key)[1].read().decode()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    return Counter(
        {
            " ".join([name.removeprefix("dsv4_stream_"), *sorted(labels.values())]): value
            for name, labels, value, *_ in samples
        }
    )


def accumulate(chunks):
    """What a simple client makes of a stream of chunk dicts."""
    result = {"reasoning_content": "", "content": "", "tool_calls": [], "finish_reason": None}
    for chunk in chunks:
        (choice,) = chunk["choices"]
        result["finish_reason"] = choice["finish_reason"]
        for key in ("reasoning_content", "content"):
            result[key] += choice["delta"].get(key) or ""
        for call in choice["delta"].get("tool_calls") or []:
            if call.get("id"):
                assert call["index"] == len(result["tool_calls"])
                result["tool_calls"].append({"name": call["function"]["name"], "arguments": ""})
            result["tool_calls"][call["index"]]["arguments"] += call["function"]["arguments"]
    return result


def summarize(completion):
    """A completion dict in the shape that `accumulate` gives."""
    (choice,) = completion["choices"]
    message = choice["message"]
    return {
        "reasoning_content": message["reasoning_content"] or "",
        "content": message["content"],
        "tool_calls": [call["function"] for call in message.get("tool_calls") or []],
        "finish_reason": choice["finish_reason"],
    }
