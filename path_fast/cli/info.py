"""`path-fast info`."""

import importlib.metadata
import warnings

import torch
import typer

from .. import __version__
from ..engine import SlowPathWarning
from ..engine.backends import Options, Request, choose
from ..engine.devices import default_dtype, processor_name
from ..kernels.cpu import library
from ..kernels.library import LIBRARY, NOT_BUILT
from . import options


def info(device: options.Device = None, dtype: options.Dtype = None) -> None:
    """Show the device, the backend that would run on it, and why."""
    chosen, asked = options.device_and_dtype(device, dtype)
    precision = asked or default_dtype(chosen)
    with warnings.catch_warnings(action="ignore", category=SlowPathWarning):
        backend = choose(Request("think", Options(), chosen, precision))
    lines = {
        "path_fast": __version__,
        **{package: _version(package) for package in ("torch", "triton", "diffusers", "flash-attn")},
        "csrc": "built for sm_90a" if LIBRARY.exists() else NOT_BUILT,
        "isa": _instruction_sets(),
        "device": _describe(chosen),
        "dtype": str(precision).removeprefix("torch."),
        "backend": backend.name,
        "why": backend.reason,
    }
    for name, value in lines.items():
        typer.echo(f"{name:<11}{value}")


def _version(package: str) -> str:
    return next((found.version for found in importlib.metadata.distributions(name=package)), "not installed")


def _instruction_sets() -> str:
    try:
        in_use = library.current().name
    except library.UnavailableError as error:
        return str(error)
    others = [each.name for each in library.supported() if library.is_built(each) and each.name != in_use]
    return in_use + (f" ({library.VARIABLE} can name {', '.join(others)})" if others else "")


def _describe(device: torch.device) -> str:
    if device.type != "cuda":
        return f"cpu, {processor_name()}, {torch.get_num_threads()} threads"
    card = torch.cuda.get_device_properties(device)
    return f"{device}, {card.name}, sm_{card.major}{card.minor}, {card.total_memory >> 30} GiB"
