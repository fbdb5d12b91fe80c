"""A stand-in for SGLang's tokenizer manager, and so for its scheduler and its model.

Sampling options are checked, grammars compiled and images measured by SGLang's own code.
"""

import asyncio
import operator
from http import HTTPStatus
from itertools import takewhile
from types import SimpleNamespace

from fastapi import HTTPException
from sglang.srt.configs.deepseek_v4 import DeepSeekV4Config
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.managers.utils import (
    get_context_length_sentence,
    get_input_length_error,
    get_request_length_limits,
)
from sglang.srt.multimodal.deepseek_v41_image_processing import image_token_types, patchify_image
from sglang.srt.multimodal.media_io import load_image
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.sampling_params import SamplingParams
from transformers import AutoConfig, AutoTokenizer

from scripted.play import CONTEXT_LENGTH, EOS_ID, MODEL, Play, logprob, top_logprobs


class ScriptedManager:
    served_model_name = MODEL
    request_logger = SimpleNamespace(log_requests=False)

    def __init__(self, server_args, model_path):
        self.server_args, self.model_path = server_args, model_path
        self.tokenizer = AutoTokenizer.from_pretrained(model_path)
        config = AutoConfig.from_pretrained(model_path, architectures=["DeepseekV4ForCausalLM"])
        self.model_config = SimpleNamespace(
            hf_config=config,
            vocab_size=config.vocab_size,
            context_len=CONTEXT_LENGTH,
            is_multimodal=False,
            get_default_sampling_params=dict,
        )
        self._grammars = XGrammarGrammarBackend(self.tokenizer, config.vocab_size, [EOS_ID])
        self._cache = [[]]

    def config_value(self, name):
        return get_context().config_leaf(name)

    def create_abort_task(self, request):
        return None  # closing the generator is enough

    async def generate_request(self, request, raw_request=None):
        request.normalize_batch_and_arguments()
        if not request.is_single:
            raise ValueError("the scripted SGLang takes one prompt, with n=1")
        prompt_ids = list(request.input_ids or self.tokenizer.encode(request.text))
        if request.image_data:
            prompt_ids = expanded(prompt_ids, request.image_data)
        sampling = self._checked(request.sampling_params, len(prompt_ids))
        cached = max(shared_length(prompt_ids[:-1], each) for each in self._cache)
        play = Play(prompt_ids, request.sampling_params)
        try:
            async for text, ending in self._steps(play, sampling, request.require_reasoning):
                if request.stream or ending:
                    counts = {"prompt_tokens": len(prompt_ids), "cached_tokens": cached}
                    yield self._output(request, play.ids, text, ending, counts)
        finally:
            self._cache = [*self._cache[-20:], prompt_ids + play.ids]
            play.end()

    def _checked(self, options, prompt_length):
        sampling = SamplingParams(**options)
        sampling.normalize(self.tokenizer)
        sampling.verify(self.model_config.vocab_size)
        longest, longest_prompt = get_request_length_limits(
            CONTEXT_LENGTH, CONTEXT_LENGTH, dllm_block_size=0, num_reserved_tokens=0
        )
        if error := get_input_length_error(prompt_length, longest_prompt, is_multimodal=False):
            raise ValueError(error)
        if sampling.max_new_tokens is None:
            sampling.max_new_tokens = longest - prompt_length
        if prompt_length + sampling.max_new_tokens > longest:
            counts = f"{prompt_length} tokens from the input messages"  # as SGLang gives them
            raise ValueError(f"{get_context_length_sentence(longest)} Too many with {counts}.")
        return sampling

    def _grammar(self, sampling):
        compilers = [
            (sampling.json_schema, self._grammars.dispatch_json),
            (sampling.regex, self._grammars.dispatch_regex),
            (sampling.ebnf, self._grammars.dispatch_ebnf),
            (sampling.structural_tag, self._grammars.dispatch_structural_tag),
        ]
        return next((compile(source) for source, compile in compilers if source), None)

    async def _steps(self, play, sampling, in_reasoning):
        """The text so far after each token, and SGLang's finish reason after the last."""
        grammar, text, ending = self._grammar(sampling), "", None
        if isinstance(grammar, InvalidGrammarObject):
            ending = failure(400, f"Failed to compile the grammar: {grammar.error_message}")
            yield text, ending
        while not ending:
            await asyncio.sleep(play.wait)
            # As in SGLang, a chat request's grammar starts after the reasoning.
            ending = self._sample(play, None if in_reasoning else grammar, sampling)
            text, ending = self._text(play.ids, sampling, ending)
            in_reasoning = in_reasoning and "</think>" not in text
            yield text, ending

    def _sample(self, play, grammar, sampling):
        bitmask = None
        if grammar:
            bitmask = grammar.allocate_vocab_mask(self.model_config.vocab_size, 1, "cpu")
            grammar.fill_vocab_mask(bitmask, 0)
        token_id = play.sample(bitmask[0] if grammar else None)
        if token_id is None and play.reply.then == "nan":
            play.ids.append(EOS_ID)  # SGLang puts it in the place of the invalid id
            return {"type": "stop", "matched": "NaN happened"}
        if token_id is None:
            return failure(play.reply.then, "the script failed")
        if grammar and not grammar.try_accept_tokens([token_id]):
            return failure(500, "the grammar refused the script")
        is_eos = token_id == EOS_ID and not sampling.ignore_eos
        if is_eos or token_id in (sampling.stop_token_ids or ()):
            return {"type": "stop", "matched": token_id}
        if len(play.ids) >= sampling.max_new_tokens:
            return {"type": "length", "length": len(play.ids)}
        return None

    def _text(self, ids, sampling, ending):
        keeps_stop = sampling.no_stop_trim
        if ending and isinstance(ending.get("matched"), int) and not keeps_stop:
            ids = ids[:-1]
        text = self.tokenizer.decode(ids, skip_special_tokens=sampling.skip_special_tokens)
        for stop in sampling.stop_strs:
            before, found, _ = text.partition(stop)
            if found:
                return before + (stop if keeps_stop else ""), {"type": "stop", "matched": stop}
        return (text if ending else text.rstrip("\ufffd")), ending

    def _output(self, request, ids, text, ending, counts):
        if not request.stream and ending["type"] == "abort":
            raise HTTPException(ending["status_code"], ending["message"])
        facts = {
            "id": request.rid,
            "finish_reason": ending,
            "completion_tokens": len(ids),
            **counts,
        }
        facts["weight_version"] = "default"
        if request.return_logprob:
            facts["output_token_logprobs_length"] = len(ids)
            facts["output_token_logprobs"] = [self._entry(id, logprob(id)) for id in ids]
            facts["output_top_logprobs"] = [
                [self._entry(*rival) for rival in top_logprobs(id, request.top_logprobs_num)]
                for id in ids
                if request.top_logprobs_num
            ]
        return {"text": text, "output_ids": list(ids), "meta_info": facts}

    def _entry(self, token_id, value):
        return value, token_id, self.tokenizer.decode([token_id])


def expanded(ids, urls):
    """Each image's token, as often as V4.1 needs it. Only inline data is read."""
    config = DeepSeekV4Config
    if ids.count(config.image_token_id) != len(urls) or any(url[:5] != "data:" for url in urls):
        raise ValueError("each image token needs one data: URL")
    grids = (patchify_image(load_image(url, False)[0], config)[3:] for url in urls)
    counts = [
        len(image_token_types(*next(grids))) if id == config.image_token_id else 1 for id in ids
    ]
    return [id for id, count in zip(ids, counts, strict=True) for _ in range(count)]


def shared_length(first, second):
    return sum(takewhile(bool, map(operator.eq, first, second)))


def failure(status, message):
    return {"type": "abort", "status_code": HTTPStatus(status), "message": message}
