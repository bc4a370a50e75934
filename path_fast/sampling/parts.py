"""One part of a pipeline, from its folder in diffusers' layout.

It is read here because diffusers' loader makes up the tensors that a file lacks, drops those that it has no place for,
leaves weights mapped to their file, and asks a model hub for a folder that it cannot find.
"""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..reference.weight_files import read_json, read_weights
from ..reference.weights import fill, reading

CLASSES = {
    "steering": ("Steering",),
    "painter": ("UNet2DModel", "UNet2DConditionModel", "PixArtTransformer2DModel"),
    "scheduler": ("DDIMScheduler", "DDPMScheduler"),
}


def weight_files(folder: Path, variant: str | None) -> tuple[Path, Path]:
    """The file of weights, and the index that may stand in for it."""
    stem, own = "diffusion_pytorch_model", "" if variant is None else f".{variant}"
    return folder / f"{stem}{own}.safetensors", folder / f"{stem}.safetensors.index{own}.json"


def read_part(name: str, kind: Any, folder: Path, dtype: torch.dtype | None, variant: str | None) -> Any:
    config = read_json(folder / kind.config_name)
    with reading(folder / kind.config_name):
        if config.get("_class_name") not in (*CLASSES[name], kind.__name__):
            raise ValueError(f"it does not hold the settings of a {kind.__name__}")
        if name == "scheduler":
            return kind.from_config(config)
        if name == "steering":
            kind.check_stored_settings(config)
        # A DiT computes a table of positions that it does not store.
        with torch.device("cpu" if kind.__name__ == "PixArtTransformer2DModel" else "meta"):
            model = kind.from_config(config)
    weights = read_weights(*weight_files(folder, variant))
    with reading(folder):
        fill(model, weights)
    return nn.Module.to(model, dtype=dtype).eval()  # diffusers' own `to` warns of fp32 modules, of which there are none
