"""Before kernels are trusted on a machine, they have to reproduce the reference there."""

import contextvars
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from .devices import is_capturing
from .errors import KernelMismatchError

_passed: set[Hashable] = set()


def relative_error(out: Tensor, exact: Tensor) -> float:
    return ((out.double() - exact.double()).norm() / exact.double().norm().clamp_min(1e-30)).item()


def worst_copy(copies: Tensor, exact: Tensor) -> Tensor:
    """Of a batch that repeats `exact`'s samples. In a mean over all, one wrong tile would drown."""
    copies = copies.unflatten(0, (-1, len(exact)))
    errors = torch.stack([(copy.float() - exact.float()).norm() for copy in copies])
    return copies[errors.nan_to_num(torch.inf).argmax()]


def check_once(
    what: str, setup: Hashable, like: Tensor, run: Callable[[], tuple[Tensor, Tensor, Tensor]], floor: float = 1e-5
) -> None:
    """`run` gives one result three times: from the kernels, and from PyTorch in the same dtype and in fp64.

    An error under `floor` passes: in fp32 both are a few roundings, whose ratio depends on the order of summation.
    """
    key = (what, setup, like.device, like.dtype)
    if key in _passed or is_capturing(like):
        return

    def in_isolation() -> tuple[Tensor, Tensor, Tensor]:
        with torch.cuda.device_of(like), torch.no_grad(), torch.autograd.set_multithreading_enabled(False):
            results = run()
        _synchronize(like)
        return results

    # The caller may be inside an operator, where autograd is off, or under autocast. A new thread knows of neither.
    _synchronize(like)
    with ThreadPoolExecutor(1) as thread:
        fused, plain, exact = thread.submit(contextvars.copy_context().run, in_isolation).result()
    if not plain.isfinite().all():
        return  # weights that have diverged prove nothing about the kernels
    error, allowed = relative_error(fused, exact), max(2 * relative_error(plain, exact), floor)
    if not error <= allowed:
        raise KernelMismatchError(
            f"the fused {what} is wrong on this machine: its relative error is {error:.1e}, and {allowed:.1e} is "
            f"allowed. Use backend='reference', and please report this with the output of `path-fast info`."
        )
    _passed.add(key)


def _synchronize(like: Tensor) -> None:
    """Each thread has a current stream of its own."""
    if like.is_cuda:
        torch.cuda.current_stream(like.device).synchronize()


def noise(*shape: int, like: Tensor) -> Tensor:
    """Test input that leaves the caller's random state alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), device="cpu").to(like)
