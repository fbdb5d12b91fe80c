"""A Messages or Responses request, made ready for a host that speaks Chat."""

import re

from multidict import CIMultiDict

from dsv4_stream.format.dialects import DIALECTS
from dsv4_stream.servers.errors import ApiError
from dsv4_stream.servers.log import warn_once
from dsv4_stream.servers.protocols import ApiProtocol, Json
from dsv4_stream.servers.proxy.chat_body import HOSTED_DIALECT, write_chat_body
from dsv4_stream.servers.proxy.outlets import WriterOutlet
from dsv4_stream.servers.recorder import report_omissions
from dsv4_stream.servers.responder import Responder
from dsv4_stream.serving.requests.bodies import RawBody
from dsv4_stream.serving.requests.images import screen_images
from dsv4_stream.serving.turns.meter import count_prompt

KEY_HEADERS = ("x-api-key", "api-key")  # beside Authorization
_ABOUT_IMAGES = re.compile("image|vision|multi-?modal", re.IGNORECASE)


class Translation:
    """`model` replaces the request's, and `host` is as `host_at` gives it."""

    def __init__(self, protocol: ApiProtocol, body: RawBody, model: str | None, host: str) -> None:
        request = protocol.read(body, HOSTED_DIALECT)
        # The newest dialect refuses the least. What its model cannot do is for the host to say.
        self._plan = protocol.plan(request, DIALECTS["v4.1"], reasons_first=True)
        self._protocol = protocol
        self._model = model or request.model
        self._host = host
        self.request = self._plan.request
        is_beta = host == "deepseek" and request.prefill
        self.path = "/beta/chat/completions" if is_beta else "/v1/chat/completions"

    def count_tokens(self) -> int:
        """An estimate."""
        return count_prompt(self._plan.segments, None)

    def outlet(self, reply: Responder) -> WriterOutlet:
        writer = self._plan.writer(model=self.request.model or self._model)
        return WriterOutlet(reply, self._protocol, self.request, writer)

    def chat_body(self, obstacle: str = "") -> Json:
        """`obstacle` is why the host takes no image, if it has said so."""
        request = screen_images(self.request, lambda _: obstacle)
        report_omissions(request)
        if request.thinking_budget is not None and self._host != "openrouter":
            warn_once("a thinking budget is left out, since a Chat host cannot keep one")
        return write_chat_body(request, self._plan.style.effort, self._model, self._host)

    def is_refusal_of_images(self, error: ApiError) -> bool:
        has_images = any(message.pieces for message in self.request.messages)
        is_refusal = error.status in (400, 404, 422)
        return has_images and is_refusal and bool(_ABOUT_IMAGES.search(error.message))


def chat_headers(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """The client's, less those of its protocol, and with its key as a bearer token."""
    own = ("anthropic-", "content-", *KEY_HEADERS)
    kept = CIMultiDict((name, value) for name, value in headers.items() if not name.startswith(own))
    if key := next(filter(None, map(headers.get, KEY_HEADERS)), None):
        kept.setdefault("authorization", f"Bearer {key}")
    kept["content-type"] = "application/json"
    return kept
