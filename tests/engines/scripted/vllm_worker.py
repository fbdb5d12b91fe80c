"""A vLLM worker with no model. The API server, scheduler, grammars and detokenizer are real."""

import dataclasses
import time

import msgspec
import numpy
import torch
from vllm.outputs import RequestError
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from scripted.play import Play, logprob, top_logprobs

MOST_LOGPROBS = 20
# From the worker to the scheduler, which share a process: each failed request's status.
failures = {}


class FailingScheduler(Scheduler):
    """Fails a request in the way that vLLM has for a grammar that does not compile."""

    def update_from_output(self, *arguments):
        while failures:
            request_id, status = failures.popitem()
            code = "validation_error" if status == 400 else "scripted"
            error = RequestError(code, "the script failed", retryable=status == 503)
            self.grammar_compile_error_reqs[request_id] = error
        return super().update_from_output(*arguments)


class ScriptedWorker(WorkerBase):
    def init_device(self):
        self._plays, self._unread, self._scheduled = {}, {}, []

    def load_model(self, **_):
        pass

    def get_supported_tasks(self):
        return ("generate",)

    def get_kv_cache_layer_configs(self):
        """One tiny layer, so that the scheduler keeps its prefix cache."""
        size = self.cache_config.block_size
        spec = AttentionSpec(block_size=size, num_kv_heads=1, head_size=1, dtype=torch.float32)
        return {"layers.0": FullAttentionManager.layer_config(spec)}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return 1 << 21

    def initialize_from_config(self, kv_cache_config):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def execute_model(self, step):
        for request_id in step.finished_req_ids & self._plays.keys():
            self._plays.pop(request_id).end()
            del self._unread[request_id]
        for new in step.scheduled_new_reqs:
            self._plays[new.req_id] = Play(new.prompt_token_ids, options_of(new.sampling_params))
            self._unread[new.req_id] = new.prompt_len - new.num_computed_tokens
        for request_id, count in step.num_scheduled_tokens.items():
            self._unread[request_id] -= count
        self._scheduled = list(step.num_scheduled_tokens)
        return None if self._scheduled else ModelRunnerOutput([])

    def sample_tokens(self, grammars):
        bitmasks = {}
        if grammars is not None:
            rows = zip(
                grammars.structured_output_request_ids, grammars.grammar_bitmask, strict=False
            )
            bitmasks = dict(rows)
        time.sleep(max(self._plays[request_id].wait for request_id in self._scheduled))
        sampled = [self._sample(each, bitmasks.get(each)) for each in self._scheduled]
        return ModelRunnerOutput(self._scheduled, sampled, logprobs_of(sampled))

    def _sample(self, request_id, bitmask):
        if self._unread[request_id] > 0:  # its prompt takes more than one step
            return []
        play = self._plays[request_id]
        if (token_id := play.sample(bitmask)) is None:
            failures[request_id] = play.reply.then
            return []
        return [token_id]


def options_of(sampling):
    options = msgspec.structs.asdict(sampling)
    if grammar := sampling.structured_outputs:
        fields = dataclasses.asdict(grammar).items()
        options["structured_outputs"] = {k: v for k, v in fields if v and not k.startswith("_")}
    return {key: value for key, value in options.items() if is_plain(value)}


def is_plain(value):
    """Anything else would make the test's process import vLLM to read it."""
    return type(value).__module__ == "builtins"


def logprobs_of(sampled):
    """A row for each request: its token, and then the likeliest ones."""
    tokens = [ids[0] if ids else 0 for ids in sampled]
    rows = numpy.array([[(id, logprob(id)), *top_logprobs(id, MOST_LOGPROBS)] for id in tokens])
    ranks = numpy.ones(len(tokens), dtype=int)
    return LogprobsLists(rows[..., 0].astype(int), rows[..., 1], ranks)
