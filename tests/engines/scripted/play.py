"""What a scripted model says, and how an engine's process asks the test for it."""

import json
import os
from dataclasses import dataclass
from multiprocessing.connection import Client

MODEL = "tiny"
CONTEXT_LENGTH = 2048
EOS_ID = 1
ADDRESS = "SCRIPT_ADDRESS"  # the variable that names the test's socket


@dataclass(frozen=True)
class Reply:
    """One completion.

    `says` is text or ids, and `then` is what follows them:

    - "stop": EOS;
    - "loop": the last token, again and again;
    - 400, 500 or 503: the engine fails the request with that status, inside its stream;
    - "nan": SGLang's ending for a numerical failure. In vLLM it is a 500.

    Where the request's grammar forbids the next token, the model goes on with `otherwise`, which
    must have begun with the same tokens. With no such way out the request fails.
    `delay` is the seconds before the first token, and `pause` those before each.
    """

    says: str | list[int] = ""
    then: str | int = "stop"
    otherwise: str | list[int] | None = None
    delay: float = 0
    pause: float = 0


def logprob(token_id):
    """The log probability of a token that is sampled. It is exact in 32 bits."""
    return -(1 + token_id % 16) / 64


def top_logprobs(token_id, count):
    """The `count` likeliest `(id, log probability)`: the sampled token, then " a" and others."""
    rivals = [each for each in (260, 291, 274, 283, 312, 285, *range(400, 420)) if each != token_id]
    ranked = [(token_id, logprob(token_id)), *((id, -2.0 - at) for at, id in enumerate(rivals))]
    return ranked[:count]


def tell_test(*message):
    with Client(os.environ[ADDRESS]) as connection:
        connection.send(message)
        return connection.recv()


class Play:
    """One completion under way."""

    def __init__(self, prompt_ids, options):
        self._number, self.reply, self._scripts = tell_test("begin", list(prompt_ids), options)
        self.ids = []

    @property
    def wait(self):
        """The seconds that the next token takes."""
        return self.reply.pause + (0 if self.ids else self.reply.delay)

    def sample(self, bitmask=None):
        """The next id, or None where the reply fails. `bitmask` is a grammar's, 32 ids a word."""
        at = len(self.ids)
        if at >= len(self._scripts[0]) and self.reply.then not in ("stop", "loop"):
            return None
        wanted = [script[min(at, len(script) - 1)] for script in self._scripts]
        allowed = [id for id in wanted if bitmask is None or int(bitmask[id // 32]) >> id % 32 & 1]
        chosen = (allowed or wanted)[0]
        self._scripts = [
            each for each, id in zip(self._scripts, wanted, strict=True) if id == chosen
        ]
        self.ids.append(chosen)
        return chosen

    def end(self):
        tell_test("end", self._number, self.ids)


class RecordRequests:
    """ASGI middleware that shows the test each POST as it came."""

    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        body = bytearray()

        async def receive_and_record():
            message = await receive()
            if message["type"] == "http.request":
                body.extend(message.get("body", b""))
                if not message.get("more_body"):
                    headers = {key.decode(): value.decode() for key, value in scope["headers"]}
                    tell_test("request", scope["path"], headers, json.loads(body))
            return message

        await self.app(
            scope, receive_and_record if scope.get("method") == "POST" else receive, send
        )
