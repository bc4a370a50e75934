"""A pipeline's folder, in diffusers' layout.

It is read here because diffusers' loader makes up the tensors that a file lacks, drops those that it has no place for,
leaves weights mapped to their file, and asks a model hub for a folder that it cannot find.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFETENSORS_WEIGHTS_NAME, _add_variant
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor, nn

from .._files import staging
from ..reference.weights import fill, reading
from .steering import Steering, check_stored_settings

_INDEX = diffusers.DiffusionPipeline.config_name
_CLASSES = {
    "steering": ("Steering",),
    "painter": ("UNet2DModel", "UNet2DConditionModel", "PixArtTransformer2DModel"),
    "scheduler": ("DDIMScheduler", "DDPMScheduler"),
}
_SETTINGS = ("guidance_scale", "schedule", "cpu_schedule")  # the index holds these itself
# A save is written here whole, its index last, and then moves into place part by part. Until the index has left,
# the parts that are still here are the ones to read, so a kill at any moment leaves the old model or the new.
_PENDING = ".new-save"


def read_parts(
    folder: Path, given: Mapping[str, Any], dtype: torch.dtype | None, variant: str | None
) -> dict[str, Any]:
    """The pipeline's arguments. Those that are `given` are not read."""
    if unknown := given.keys() - {*_CLASSES, *_SETTINGS}:
        known = ", ".join(["dtype", "variant", *_CLASSES, *_SETTINGS])
        raise TypeError(f"from_pretrained takes {known}, and no {min(unknown)}")
    if not _newest(folder, _INDEX).is_file():
        cause = f"it has no {_INDEX}" if folder.is_dir() else "there is no such folder"
        advice = f", but {folder / 'model'} has" * (folder / "model" / _INDEX).is_file()  # a run of `path-fast train`
        raise FileNotFoundError(f"{folder}: not a saved pipeline: {cause}{advice}")
    index = _json(_newest(folder, _INDEX))
    parts = {name: index[name] for name in _SETTINGS if name in index} | dict(given)
    for name in (name for name in _CLASSES if name not in given):
        with reading(_newest(folder, _INDEX)):
            kind = _class_of(name, index.get(name, [None])[-1])
        parts[name] = None if kind is None else _read_part(name, kind, _newest(folder, name), dtype, variant)
    return parts


def _class_of(part: str, name: str | None) -> Any:
    if part == "painter" and name is None:
        return None
    if name not in _CLASSES[part]:
        raise ValueError(f"its {part} is {name}, not {' or '.join(_CLASSES[part])}")
    return Steering if part == "steering" else getattr(diffusers, name)


def _read_part(name: str, kind: Any, folder: Path, dtype: torch.dtype | None, variant: str | None) -> Any:
    config = _json(folder / kind.config_name)
    with reading(folder / kind.config_name):
        if config.get("_class_name") not in _CLASSES[name]:
            raise ValueError(f"it does not hold the settings of a {kind.__name__}")
        if name == "scheduler":
            return kind.from_config(config)
        if name == "steering":
            check_stored_settings(config)
        # A DiT computes a table of positions that it does not store.
        device = "cpu" if kind.__name__ == "PixArtTransformer2DModel" else "meta"
        with torch.device(device):
            model = kind.from_config(config)
    weights = _read_weights(folder, variant)
    with reading(folder):
        fill(model, weights)
    return nn.Module.to(model, dtype=dtype)  # diffusers' own `to` warns of fp32 modules, of which there are none


def _read_weights(folder: Path, variant: str | None) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    files = [folder / _add_variant(SAFETENSORS_WEIGHTS_NAME, variant)]
    if (index := folder / _add_variant(SAFE_WEIGHTS_INDEX_NAME, variant)).is_file():
        listed = _json(index)
        with reading(index):
            files = sorted({index.with_name(shard) for shard in listed["weight_map"].values()})
    for file in files:
        with reading(file):
            weights |= load_file(file)
    return weights


def _json(file: Path) -> dict[str, Any]:
    with reading(file):
        try:
            contents = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"it is truncated, or not JSON ({error})") from error
        if not isinstance(contents, dict):
            raise ValueError("it does not hold a JSON object")
    return contents


def _newest(folder: Path, name: str) -> Path:
    pending = folder / _PENDING
    return pending / name if (pending / _INDEX).is_file() and (pending / name).exists() else folder / name


def save_whole(folder: Path, write: Callable[[str], None], variant: str | None) -> None:
    """Let `write` save into a copy of the folder's parts, and put those in their place."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and a pipeline is saved as a folder")
    replaced = shutil.ignore_patterns(_add_variant(SAFETENSORS_WEIGHTS_NAME, variant))  # diffusers removes old shards
    with _alone_in(folder):
        _move_into_place(folder)
        try:
            with staging(folder / _PENDING, last=_INDEX) as scratch:
                for part in filter(Path.is_dir, (folder / name for name in _CLASSES)):
                    shutil.copytree(part, scratch / part.name, ignore=replaced, copy_function=shutil.copyfile)
                write(str(scratch))
        finally:
            _move_into_place(folder)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Saves to one folder take turns. One that fails leaves no empty folder of its own making."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(lock := folder / f"{_PENDING}.lock"):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file, and a folder with a model in it stays
                lock.unlink()
                if is_new:
                    folder.rmdir()


def _move_into_place(folder: Path) -> None:
    """Finish a save that was written whole, and drop one that was not."""
    pending = folder / _PENDING
    if (pending / _INDEX).is_file():
        for name in (name for name in _CLASSES if (pending / name).is_dir()):
            with suppress(FileNotFoundError):
                (folder / name).replace(pending / f"old-{name}")
            (pending / name).replace(folder / name)
        (pending / _INDEX).replace(folder / _INDEX)
    shutil.rmtree(pending, ignore_errors=True)
