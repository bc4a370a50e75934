"""Where a model runs, and in which dtype, unless it is told."""

import platform
import warnings

import torch
from torch import nn

from .errors import SlowPathWarning


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def device_named(name: str | torch.device | None) -> torch.device:
    """One that is there, with its index."""
    try:
        chosen = default_device() if name is None else torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{name!r} is no device: expected cpu, cuda, cuda:N or mps") from error
    if chosen.type not in ("cpu", "cuda", "mps"):
        raise ValueError("expected cpu, cuda, cuda:N or mps")
    if chosen.type == "mps" and not torch.backends.mps.is_available():
        raise ValueError("PyTorch sees no Apple GPU")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return torch.empty(0, device=chosen).device


def processor_name() -> str:
    """PyTorch knows no name for some, as in a virtual machine on Arm."""
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def default_dtype(device: torch.device, *models: nn.Module) -> torch.dtype:
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return torch.float32
    if all(map(survives_bf16, models)):
        return torch.bfloat16
    warnings.warn("this model runs in fp32, since its logits vary by less than bf16 can hold", SlowPathWarning, 2)
    return torch.float32


def survives_bf16(model: nn.Module) -> bool:
    """A batch norm lets training shrink a signal into the last digits of its mean, where 8 bits would lose it."""
    norms = (module.state_dict() for module in model.modules() if isinstance(module, nn.BatchNorm2d))
    return not any((32 * norm["running_var"].sqrt() < norm["running_mean"].abs()).any() for norm in norms)


def seed_device(device: torch.device, seed: int) -> None:
    """That device's generator alone."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def is_capturing(tensor: torch.Tensor) -> bool:
    """Whether work on `tensor` is going into a CUDA graph of the caller's."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
