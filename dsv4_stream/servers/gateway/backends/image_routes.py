"""The engines' routes for ids with images, since no `/v1/completions` takes images.

The ids have one token for each image, which the engine expands.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from dsv4_stream.format.json_text import to_json
from dsv4_stream.servers.gateway.backends.interface import CompletionRequest

_Options = dict[str, Any]

RUNNING_USAGE = {"include_usage": True, "continuous_usage_stats": True}

# Both take these beside the sampling options.
_OF_THE_REQUEST = ("cache_salt", "priority")
_SGLANG_SPELLINGS = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "seed": "sampling_seed",
}


class ImageRoute(NamedTuple):
    path: str  # under the server's root
    # The body but for its ids and images, from the options that `/v1/completions` would get.
    options: Callable[[CompletionRequest, _Options], _Options]
    ids_key: bytes
    images_key: bytes
    image: Callable[[str], object]  # from its URL
    refusal: str  # what a client is told if the route is closed


def _vllm_options(order: CompletionRequest, sampling: _Options) -> _Options:
    options = {**_take_out(sampling), "model": order.model, "sampling_params": sampling}
    if order.grammar is not None:
        sampling["structured_outputs"] = _grammar(order, "json")
        options["reasoning_ended"] = True  # so the grammar holds from the first token
    if order.logprobs is not None:
        sampling["logprobs"] = order.logprobs
        options["output_mode"] = "text"  # or the likeliest tokens come as bare ids
    return {**options, "stream": True, "stream_options": RUNNING_USAGE}


def _sglang_options(order: CompletionRequest, sampling: _Options) -> _Options:
    options = _take_out(sampling)
    sampling = {_SGLANG_SPELLINGS.get(key, key): value for key, value in sampling.items()}
    if order.grammar is not None:
        sampling |= _grammar(order, "json_schema")
    if order.logprobs is not None:
        options |= {"return_logprob": True, "return_text_in_logprobs": True}
        options |= {"top_logprobs_num": order.logprobs, "logprob_start_len": -1}
    if order.adapter:
        options["lora_path"] = order.adapter
    return {**options, "sampling_params": sampling, "stream": True}


def _take_out(sampling: _Options) -> _Options:
    return {key: sampling.pop(key) for key in _OF_THE_REQUEST if key in sampling}


def _grammar(order: CompletionRequest, schema_key: str) -> _Options:
    assert order.grammar is not None
    if order.grammar.kind == "schema":
        return {schema_key: to_json(order.grammar.rules)}
    return {"structural_tag": to_json({"type": "structural_tag", "format": order.grammar.rules})}


VLLM_IMAGES = ImageRoute(
    "inference/v1/generate",
    _vllm_options,
    ids_key=b"token_ids",
    images_key=b"content_parts",
    image=lambda url: {"type": "image_url", "url": url},
    refusal="vLLM takes no images on /inference/v1/generate; start it with --enable-scale-out",
)
SGLANG_IMAGES = ImageRoute(
    "generate",
    _sglang_options,
    ids_key=b"input_ids",
    images_key=b"image_data",
    image=lambda url: url,
    refusal="SGLang takes no images on /generate; serve the model with its vision weights",
)
