"""Who takes part in a benchmark."""

import pytest
import torch

from path_fast.engine.backends import BACKENDS, Options, Request
from path_fast.engine.devices import default_device


def on_gpu(*values: object) -> object:
    return pytest.param(*values, marks=pytest.mark.gpu)


def skip_without_fp8() -> None:
    if cause := BACKENDS["cuda"].why_unsupported(Request("think", Options("cuda"), default_device(), torch.bfloat16)):
        pytest.skip(f"FP8 needs the CUDA kernels: {cause}")


# path_fast's own entries, with the backend that each asks for.
OURS = {"path_fast": "auto", "path_fast, Triton alone": "triton"}
CONTENDERS = ["eager", on_gpu("baseline"), on_gpu("path_fast, Triton alone"), "path_fast"]
SAVINGS = "baseline with the savings"
