"""The test's side of a scripted engine: its process, its script, and what it received."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path
from types import SimpleNamespace

import requests
from real_tokenizer import decode, encode
from servers import wait_until

from scripted.play import ADDRESS, CONTEXT_LENGTH, EOS_ID, MODEL, Reply

PLUGIN = ["--reasoning-parser", "dsv4_stream", "--tool-call-parser", "dsv4_stream"]


def vllm_command(model_folder):
    return [
        *(Path(sys.executable).with_name("vllm"), *_vllm_arguments(model_folder)),
        *("--tokenizer-mode", "deepseek_v4", "--enable-auto-tool-choice", *PLUGIN),
    ]


def vllm_vision_command(model_folder):
    program = [sys.executable, "-m", "scripted.vllm_vision"]
    return [*program, *_vllm_arguments(model_folder), "--tokenizer-mode", "deepseek_v41"]


def _vllm_arguments(model_folder):
    return [
        *("serve", model_folder, "--served-model-name", MODEL, "--max-model-len", CONTEXT_LENGTH),
        *("--worker-cls", "scripted.vllm_worker.ScriptedWorker"),
        *("--scheduler-cls", "scripted.vllm_worker.FailingScheduler"),
        *("--middleware", "scripted.play.RecordRequests"),
        *("--enforce-eager", "--no-async-scheduling", "--enable-prompt-tokens-details"),
        "--enable-scale-out",
    ]


def sglang_command(model_folder):
    return [sys.executable, "-m", "scripted.sglang_server", "--model-path", model_folder, *PLUGIN]


class Server:
    """A process that serves an OpenAI-style API on loopback. `url` ends in /v1."""

    def __init__(self, name, command, **environment):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.name, self.url = name, f"http://127.0.0.1:{port}/v1"
        self._folder = tempfile.TemporaryDirectory()
        self._http = requests.Session()
        self._http.trust_env = False  # no proxy for loopback
        with Path(self._folder.name, "log").open("wb") as log:
            self._process = subprocess.Popen(
                [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
                stdout=log,
                stderr=log,
                cwd=self._folder.name,
                env=os.environ | environment,
                start_new_session=True,
            )

    def __enter__(self):
        try:
            wait_until(self._is_up, 600)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._http.close()
        self._folder.cleanup()

    def log(self):
        return Path(self._folder.name, "log").read_text(errors="replace")

    def post(self, route, body):
        return self._http.post(f"{self.url}/{route}", json=body, timeout=60)

    def _is_up(self):
        assert self._process.poll() is None, f"{self.name} did not start:\n{self.log()}"
        with suppress(requests.ConnectionError):
            return self._http.get(self.url.removesuffix("v1") + "health", timeout=60).ok


class ScriptedEngine(Server):
    """vLLM or SGLang, serving `MODEL` with a context of `CONTEXT_LENGTH` tokens.

    Since the script was last set, it has had:

    - `requests`: each POST's `path`, `headers` and `body`;
    - `completions`: each one that reached the model, with its `prompt`, `prompt_ids`, `options`
      (the engine's own sampling parameters, under its names) and the ids `sampled`, which are
      None until the completion has ended or been cancelled.
    """

    def __init__(self, name, command):
        self._listener = Listener()
        self._all_completions = []
        self.say("Hm.</think>Hello.")
        threading.Thread(target=self._answer_engine, daemon=True).start()
        path = [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]
        environment = {
            ADDRESS: self._listener.address,
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "VLLM_HOST_IP": "127.0.0.1",
        }
        super().__init__(name, command, **environment)

    def follow(self, script):
        """`script` maps the text of a prompt to a `Reply`, or to what a `Reply` says."""
        self._script, self.requests, self.completions = script, [], []

    def say(self, *replies):
        """Give these replies in turn, and then the last one again."""
        self.follow(lambda _: replies[min(len(self.completions), len(replies)) - 1])

    def wait_until_idle(self):
        wait_until(lambda: all(each.sampled is not None for each in self.completions))

    def _answer_engine(self):
        handlers = {"request": self._note_request, "begin": self._begin, "end": self._end}
        while True:
            with self._listener.accept() as connection, suppress(EOFError, ConnectionError):
                kind, *details = connection.recv()
                connection.send(handlers[kind](*details))

    def _note_request(self, path, headers, body):
        self.requests.append(SimpleNamespace(path=path, headers=headers, body=body))

    def _begin(self, prompt_ids, options):
        completion = SimpleNamespace(
            prompt=decode(prompt_ids), prompt_ids=prompt_ids, options=options, sampled=None
        )
        self.completions.append(completion)
        self._all_completions.append(completion)
        try:
            reply = self._script(completion.prompt)
        except Exception:  # a wrong script fails its own test, and spares the engine
            traceback.print_exc()
            reply = Reply(then=500)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        ending = [EOS_ID] if reply.then == "stop" else []
        scripts = [
            (encode(each) if isinstance(each, str) else each) + ending
            for each in (reply.says, reply.otherwise)
            if each is not None
        ]
        return len(self._all_completions) - 1, reply, scripts

    def _end(self, number, ids):
        self._all_completions[number].sampled = ids
