"""Before kernels are trusted on a machine, they have to reproduce the reference there."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from .backend import KernelMismatchError
from .graphs import is_capturing

_passed: set[Hashable] = set()


def relative_error(out: Tensor, exact: Tensor) -> float:
    return ((out.double() - exact.double()).norm() / exact.double().norm().clamp_min(1e-30)).item()


def check_once(what: str, setup: Hashable, like: Tensor, run: Callable[[], tuple[Tensor, Tensor, Tensor]]) -> None:
    """`run` gives one result three times: from the kernels, and from PyTorch in the same dtype and in fp64."""
    key = (what, setup, like.device, like.dtype)
    if key in _passed or is_capturing(like):
        return
    with torch.no_grad():
        fused, plain, exact = run()
    if not plain.isfinite().all():
        return  # weights that have diverged prove nothing about the kernels
    # In fp32 both errors are a few roundings, and their ratio depends on the order of summation.
    error, allowed = relative_error(fused, exact), max(2 * relative_error(plain, exact), 1e-5)
    if not error <= allowed:
        raise KernelMismatchError(
            f"the fused {what} is wrong on this machine: its relative error is {error:.1e}, and {allowed:.1e} is "
            f"allowed. Use backend='reference', and please report this with the output of `path-fast info`."
        )
    _passed.add(key)


def noise(*shape: int, like: Tensor) -> Tensor:
    """Test input that leaves the caller's random state alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), device="cpu").to(like)
