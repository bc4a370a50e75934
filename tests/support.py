"""Where kernels run in tests, and the rule by which they are compared with PyTorch."""

import copy

import pytest
import torch

import path_fast
from path_fast.engine.self_check import relative_error

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
DTYPE = torch.bfloat16 if ON_GPU else torch.float16  # Triton's interpreter cannot multiply in bf16
TRITON = pytest.param("triton", marks=pytest.mark.triton)
FUSED = [TRITON] if ON_GPU else [TRITON, "cpu"]  # those that take tensors on DEVICE
BACKENDS = [TRITON, pytest.param("cuda", marks=pytest.mark.hopper)]


def randn(*shape, dtype=DTYPE):
    return torch.randn(shape).to(DEVICE, dtype)


def slow(*values):
    """A costly case of a parametrised test, beside cheaper ones that always run."""
    return pytest.param(*values, marks=pytest.mark.slow)


def pair(backend="triton", **settings):
    fast = path_fast.Thinker(**settings, backend=backend).to(DEVICE)
    plain = path_fast.reference.Thinker(**settings).to(DEVICE)
    plain.load_state_dict(fast.state_dict())
    return fast, plain


def widened(value):
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).double()
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


@torch.no_grad()
def assert_matches(fused, plain, *inputs):
    """Against `plain(*inputs)` in fp64, `fused` may err twice as much as `plain(*inputs)` does in its own dtype."""
    same, exact = plain(*inputs), plain(*map(widened, inputs))
    assert fused.shape == exact.shape
    allowed = 2 * relative_error(same, exact)
    if same.dtype == torch.float32:  # a few roundings, whose size depends on the order of summation
        allowed = max(allowed, 2e-6)
    assert relative_error(fused, exact) <= allowed < 0.1
