"""The pipelines that come with the package."""

import torch

from .._shipped import ASSETS, DEFAULT, names
from ..engine.devices import default_device, default_dtype
from .pipeline import PaThPipeline


def load_pipeline(
    device: str | torch.device | None = None, dtype: torch.dtype | None = None, *, name: str = DEFAULT
) -> PaThPipeline:
    """A shipped model: by default in bf16 on the GPU if there is one, else in fp32 on the CPU."""
    try:
        device = default_device() if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{device!r} is no device; load_checkpoint reads a model of your own") from error
    if name not in (pipelines := [each for each in names() if (ASSETS / each / "model_index.json").is_file()]):
        raise ValueError(
            f"the shipped pipelines are {', '.join(pipelines)}; load_checkpoint reads others than {name!r}"
        )
    return PaThPipeline.from_pretrained(ASSETS / name, dtype=dtype or default_dtype(device)).to(device)
