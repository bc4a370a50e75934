"""What `path-fast tune` has found on this machine.

A file serves one processor, with one version of each library and of the kernels, and is named by their hash.
So none can be stale, and any can be deleted.
"""

import functools
import importlib.metadata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
import xxhash
from pydantic import BaseModel, ValidationError

from .._files import cache_folder, writing
from .devices import processor_name
from .errors import SlowPathWarning

FOLDER = "tuning-v1"
_KERNELS = Path(__file__).parents[1] / "kernels"


class Winner(BaseModel, frozen=True):
    """The fastest candidate that reproduced PyTorch."""

    work: Literal["think", "paint"]
    network: str  # all of the shape and the number format but the next two
    tokens: int
    batch: int
    backend: str
    choice: dict[str, Any] = {}  # the backend's own: a plan of tiles, or an instruction set


class _File(BaseModel):
    format_version: Literal[1] = 1
    machine: dict[str, str]
    winners: list[Winner]


_on_trial: list[Winner] = []


@functools.cache
def machine(device: torch.device) -> dict[str, str]:
    libraries = {"torch": str(torch.__version__)}
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        processor = f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} multiprocessors"
        found = (each for name in ("triton", "flash-attn") for each in importlib.metadata.distributions(name=name))
        libraries |= {each.name: each.version for each in found} | {"cuda": str(torch.version.cuda)}
    else:
        processor = processor_name()
    return {"processor": processor, **libraries, "kernels": _kernels_digest()}


def _kernels_digest() -> str:
    """Of their sources where those are at hand, since two builds of the same ones need not have the same bytes."""
    built = sorted(_KERNELS.rglob("*.so"))
    sources = sorted((_KERNELS.resolve().parent / "csrc").rglob("*.*")) or built
    contents = map(Path.read_bytes, (*sorted(_KERNELS.rglob("*.py")), *sources))
    return xxhash.xxh3_64_hexdigest(b"".join([*(file.name.encode() for file in built), *contents]))


def file_for(device: torch.device) -> Path:
    return cache_folder(FOLDER) / f"{xxhash.xxh3_64_hexdigest(repr(machine(device)).encode())}.json"


def winners(device: torch.device, work: str) -> list[Winner]:
    """The file is read once in a process, so that the graphs which it has captured stay true to it."""
    return [each for each in _on_trial or _stored(device) if each.work == work]


def keep(device: torch.device, winner: Winner) -> None:
    """In place of any earlier one for the same shape."""
    _stored.cache_clear()
    place = winner.model_dump(exclude={"backend", "choice"})
    others = [each for each in _stored(device) if each.model_dump(exclude={"backend", "choice"}) != place]
    with writing(file_for(device)) as staged:
        staged.write_text(_File(machine=machine(device), winners=[*others, winner]).model_dump_json(indent=1))
    _stored.cache_clear()


def on_trial() -> Winner | None:
    return _on_trial[0] if _on_trial else None


@contextmanager
def trying(candidate: Winner) -> Iterator[None]:
    """Everything in this process runs as if the candidate had won."""
    _on_trial[:] = [candidate]
    try:
        yield
    finally:
        _on_trial.clear()


@functools.cache
def _stored(device: torch.device) -> list[Winner]:
    try:
        return _File.model_validate_json(file_for(device).read_bytes()).winners
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValidationError):
        warnings.warn(f"{file_for(device)} cannot be read; `path-fast tune` writes it anew", SlowPathWarning, 2)
        return []
