"""The backends, and the one place that chooses between them."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from ..errors import BackendError, SlowPathWarning
from .cpu import Cpu
from .cpu.layers import FusedLayers
from .gpu import Cuda, Triton
from .gpu.graphed import Graphed
from .interface import Backend, Choice, FusedBackend, Options, Request, Sizes, Use, Work
from .reference import Reference

__all__ = [
    "BACKENDS",
    "FUSED",
    "Backend",
    "Choice",
    "Options",
    "Request",
    "Sizes",
    "choose",
    "fastest_on",
    "layers_for",
    "shape_of",
]

FUSED: dict[str, FusedBackend] = {backend.name: backend for backend in (Cuda(), Triton(), Cpu())}
BACKENDS: dict[str, Backend] = {**FUSED, "graphed": Graphed(), "reference": Reference()}
_FASTEST_FIRST = {"cuda": ("cuda", "triton"), "cpu": ("cpu",)}


def choose(request: Request, unsupported: str | None = None) -> Choice:
    """The fastest backend for "auto"; any other is met or refused. `unsupported` rules out all but the reference."""
    work, options, device, dtype, sizes, use, shape = request
    is_traced = torch.compiler.is_exporting() or torch.jit.is_tracing()
    constants = (work, tuple(options), device, dtype, sizes and tuple(sizes), use, shape)
    name, reason = _choose_once(*constants, unsupported, is_traced)
    return Choice(name, reason)


def shape_of(c: torch.Tensor) -> tuple[int, int] | None:
    """For a request. A compiler would make the sizes constants of its graph if it saw them go into one."""
    return None if torch.compiler.is_compiling() or torch.jit.is_tracing() else (c.shape[0], c.shape[1])


def layers_for(network: nn.Module, request: Request) -> Callable[[], AbstractContextManager[Any]]:
    """A context in which the convolutions of a network in training run on the CPU engine, if that takes the request."""
    is_meant = request.device.type == "cpu" and request.options.backend in ("auto", "cpu")
    return FusedLayers(network).standing_in if is_meant and choose(request).name == "cpu" else nullcontext


def fastest_on(device: torch.device) -> Backend:
    """Whether or not it can run."""
    return BACKENDS[_FASTEST_FIRST.get(device.type, ("reference",))[0]]


def _choose_once(
    work: Work,
    options: tuple[Any, ...],
    device: torch.device,
    dtype: torch.dtype,
    sizes: tuple[Any, ...] | None,
    use: Use,
    shape: tuple[int, int] | None,
    unsupported: str | None,
    is_traced: bool,
) -> tuple[str, str]:
    """`torch.compile` asks while it traces, and keeps the answer. It passes only plain constants in and out."""
    request = Request(work, Options(*options).check(), device, dtype, Sizes(*sizes) if sizes else None, use, shape)
    if request.options.backend == "auto" and (is_traced or device.type == "meta"):
        choice = Choice("reference", "the model is being traced, and plain operators run anywhere")
    else:
        choice = _first_that_can(request, unsupported)
    _check_number_formats(request, choice)
    return choice.name, choice.reason


# All that `torch.compiler.assume_constant_result` does, without its seconds of importing the compiler.
_choose_once._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _first_that_can(request: Request, unsupported: str | None) -> Choice:
    named = request.options.backend
    cause: str | None = f"there are no kernels for the device {request.device.type}"
    for name in _FASTEST_FIRST.get(request.device.type, ()) if named == "auto" else (named,):
        if (cause := BACKENDS[name].why_unsupported(request) or (unsupported if name in FUSED else None)) is None:
            return BACKENDS[name].resolve(request)
    if named != "auto":
        raise BackendError(f"backend {named!r} cannot run: {cause}")
    warnings.warn(f"path_fast is running plain PyTorch: {cause}", SlowPathWarning, stacklevel=2)
    return Choice("reference", str(cause))


def _check_number_formats(request: Request, choice: Choice) -> None:
    """Each is one backend's. Only a fall from the CPU engine, which has been warned of, may drop its precision."""
    options = request.options
    if options.fp8 and choice.name != "cuda":
        raise BackendError(f"FP8 needs the cuda backend, and this is {choice.name}: {choice.reason}")
    is_met = (options.precision, request.dtype) in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    on_the_engine = request.device.type == "cpu" and options.backend in ("auto", "cpu")
    if options.precision and not (is_met or on_the_engine):
        raise BackendError(f"precision={options.precision!r} needs the cpu backend, and this is {choice.name}")
