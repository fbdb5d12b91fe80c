"""How vLLM, SGLang and llama-server differ in what they take."""

import io
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic_core

from dsv4_stream.format.dialects import BOS
from dsv4_stream.format.json_text import mend_surrogates, to_json
from dsv4_stream.servers.gateway.backends.image_routes import (
    RUNNING_USAGE,
    SGLANG_IMAGES,
    VLLM_IMAGES,
    ImageRoute,
)
from dsv4_stream.servers.gateway.backends.interface import CompletionRequest
from dsv4_stream.servers.log import request_id, warn_once
from dsv4_stream.serving.turns.grammar import Json

_ALWAYS_SENT = {
    "stream": True,
    # Running usage counts the tokens of each chunk, and of a completion that the gateway cuts.
    "stream_options": RUNNING_USAGE,
    "add_special_tokens": False,
}
_TEXT_FROM_BOS = b'"' + BOS.encode()
# These three have defaults of their own. Other engines refuse a `top_k` of -1.
_UNFILTERED = {"top_k": -1, "min_p": 0.0}
_BOS_ID = 0  # in the tokenizer of every dialect
_XGRAMMAR: dict[str, Callable[[Json], Json]] = {
    "schema": lambda schema: {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema},
        }
    },
    "tags": lambda tags: {"response_format": {"type": "structural_tag", "format": tags}},
}


@dataclass(frozen=True)
class Engine:
    name: str
    owner: str = ""  # the `owned_by` of its models
    extras: Mapping[str, Any] = field(default_factory=dict)  # unless the request sets them
    # Its names for sampling options, or None for one that it lacks.
    spellings: Mapping[str, str | None] = field(default_factory=dict)
    # A request that sets one of these relies on it, so it is refused.
    refused_options: Collection[str] = ("priority", "repetition_detection")
    # The options that have it enforce each kind of grammar.
    grammars: Mapping[str, Callable[[Json], Json]] = field(default_factory=dict)
    keeps_stop_string: str | None = None  # the option that leaves one in the text
    most_stop_strings: int = 0  # the parser finds the others
    spells_bytes_as_latin_1: bool = False  # those of a logprob that is part of a character
    id_option: str | None = None  # where it takes a request's id, if not from a header
    adds_bos: bool = False  # to any prompt that begins with text
    image_route: ImageRoute | None = None

    def body(self, order: CompletionRequest) -> bytes:
        """The JSON of a `/v1/completions` request."""
        options = {**self._sampling(order), **_ALWAYS_SENT, "model": order.model}
        if order.grammar is not None:
            options |= self.grammars[order.grammar.kind](order.grammar.rules)
        if order.logprobs is not None:
            options["logprobs"] = max(order.logprobs, 1)  # llama-server takes 0 for none at all
        if order.prompt.json.startswith(b"["):  # then the turn can read ids too
            options["return_token_ids"] = True
        prompt = order.prompt.json
        if self.adds_bos and prompt.startswith(_TEXT_FROM_BOS):
            prompt = b'[%d,"%b]' % (_BOS_ID, prompt.removeprefix(_TEXT_FROM_BOS))
        return b'{"prompt":%b,%b' % (prompt, self._ending(options))

    def body_with_images(self, order: CompletionRequest, route: ImageRoute) -> io.BytesIO:
        """Written an image at a time and never copied whole, so that other threads can run."""
        body = io.BytesIO()
        body.write(b'{"%b":%b,"%b":' % (route.ids_key, order.prompt.json, route.images_key))
        for index, url in enumerate(order.prompt.images):
            body.write(b"," if index else b"[")
            body.write(pydantic_core.to_json(route.image(mend_surrogates(url))))
        body.write(b"]," + self._ending(route.options(order, self._sampling(order))))
        return body

    def _sampling(self, order: CompletionRequest) -> dict[str, Any]:
        options = {**self.extras, **self._spell(order.sampling), "max_tokens": order.max_tokens}
        if order.stop and self.keeps_stop_string:
            options |= {"stop": order.stop[: self.most_stop_strings], self.keeps_stop_string: True}
        return {**options, "skip_special_tokens": False}

    def _ending(self, options: dict[str, Any]) -> bytes:
        """The options as the last members of a body."""
        if self.id_option:
            # It must be unique, which a client's own need not be.
            options[self.id_option] = f"{request_id.get()}-{os.urandom(8).hex()}"
        # A schema is mended as its copy in the prompt is.
        return mend_surrogates(to_json(options))[1:].encode()

    def _spell(self, sampling: Mapping[str, Any]) -> dict[str, Any]:
        spelt = {}
        for option, value in sampling.items():
            if spelling := self.spellings.get(option, option):
                spelt[spelling] = value
            else:
                warn_once(f"{self.name} has no {option}, so requests that set it go without")
        return spelt


UNKNOWN = Engine("an unknown engine")
ENGINES = {
    engine.name: engine
    for engine in (
        Engine(
            "vllm",
            owner="vllm",
            extras=_UNFILTERED,
            most_stop_strings=4,
            spellings={"repeat_penalty": "repetition_penalty"},
            grammars=_XGRAMMAR,
            keeps_stop_string="include_stop_str_in_output",
            refused_options=(),
            image_route=VLLM_IMAGES,
        ),
        Engine(
            "sglang",
            owner="sglang",
            extras=_UNFILTERED,
            most_stop_strings=32,
            spells_bytes_as_latin_1=True,
            spellings={"repeat_penalty": "repetition_penalty"},
            grammars=_XGRAMMAR,
            keeps_stop_string="no_stop_trim",
            id_option="rid",
            refused_options=("repetition_detection",),
            image_route=SGLANG_IMAGES,
        ),
        Engine(
            "llama-server",
            owner="llamacpp",
            extras={**_UNFILTERED, "timings_per_token": True},  # its running usage
            spellings={
                "repetition_penalty": "repeat_penalty",
                "cache_salt": None,
                "min_tokens": None,
            },
            grammars={"schema": lambda schema: {"json_schema": schema}},
            adds_bos=True,
        ),
    )
}
