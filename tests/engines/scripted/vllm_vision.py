"""`vllm serve` for a model with V4.1's real image processor. The worker never loads its layers."""

from torch import nn
from vllm import ModelRegistry
from vllm.entrypoints.cli.main import main
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.models.deepseek_v41.common import mm_preprocess
from vllm.multimodal import MULTIMODAL_REGISTRY


@MULTIMODAL_REGISTRY.register_processor(
    mm_preprocess.DeepseekV4VLMultiModalProcessor,
    info=mm_preprocess.DeepseekV4VLProcessingInfo,
    dummy_inputs=mm_preprocess.DeepseekV4VLDummyInputsBuilder,
)
class ScriptedVisionForCausalLM(nn.Module, SupportsMultiModal):
    """vLLM tells what a model can do by its methods. V4.1's own class imports GPU kernels."""

    def __init__(self, *, vllm_config, prefix=""):
        raise NotImplementedError

    @classmethod
    def get_placeholder_str(cls, modality, i):
        return mm_preprocess.IMAGE_PLACEHOLDER

    def embed_input_ids(self, input_ids):
        raise NotImplementedError

    def forward(self, input_ids, positions):
        raise NotImplementedError

    def compute_logits(self, hidden_states):
        raise NotImplementedError


# Also in the engine's own process, which imports this module again.
ModelRegistry.register_model(ScriptedVisionForCausalLM.__name__, ScriptedVisionForCausalLM)

if __name__ == "__main__":
    main()
