"""SGLang's handlers import GPU packages that they never call. Import this first to fake those."""

import os
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

os.environ["TORCHDYNAMO_DISABLE"] = "1"

# These look for the same packages, and must find that they are missing.
import torch._dynamo
import torch.utils.flop_counter  # noqa: F401
import xgrammar  # noqa: F401
from transformers import AutoImageProcessor, AutoProcessor  # noqa: F401


class StandIns:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("triton", "torchvision"):
            return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return MagicMock(name=spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.append(StandIns())
# The module of the routes imports these, and they import models and their kernels.
for name in (
    "entrypoints.engine",
    "entrypoints.openai.serving_transcription",
    "managers.scheduler",
    "managers.tokenizer_manager",
):
    sys.modules[f"sglang.srt.{name}"] = MagicMock()
