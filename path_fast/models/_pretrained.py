"""A Painter that was trained elsewhere."""

from pathlib import Path
from typing import Any, NamedTuple

from diffusers import UNet2DModel

from .._names import located
from ..reference.weight_files import read_json
from ..sampling import PaThPipeline, Steering
from ..sampling.denoise import ddim_from
from ..sampling.parts import weight_files

_SCHEDULER = "scheduler_config.json"
_VARIANTS = (None, "fp16", "bf16")  # the first that is there


class Pretrained(NamedTuple):
    unet: Any
    scheduler: Any
    steering: Steering | None = None  # of a PaTh, whose adapter knows this Painter already


def load_painter(name: str) -> Pretrained:
    """From a PaTh, or from a diffusers folder or hub repository. Only settings and safetensors are read."""
    folder = _folder(name)
    if (folder / "steering").is_dir():
        pipe = PaThPipeline.from_pretrained(folder)
        if not isinstance(pipe.painter, UNet2DModel) or pipe.steering.config.coupling != "controlnet":
            raise ValueError(f"{name} has no UNet2DModel under a ControlNet adapter")
        return Pretrained(pipe.painter, pipe.scheduler, pipe.steering)

    unet_folder, config = _part(name, folder, "unet", "config.json")
    if (kind := config.get("_class_name")) != "UNet2DModel" or any((folder / vae).is_dir() for vae in ("vae", "vqvae")):
        found = "a latent diffusion model" if kind == "UNet2DModel" else f"a {kind}"
        raise ValueError(f"{name} is {found}, and training steers a UNet2DModel that paints pixels")
    scheduler = _part(name, folder, "scheduler", _SCHEDULER)[1]
    if not scheduler.keys() & {"beta_schedule", "trained_betas"}:
        raise ValueError(f"the {scheduler.get('_class_name')} of {name} has no betas, so DDIM cannot stand in for it")
    stored = (each for each in _VARIANTS if any(file.is_file() for file in weight_files(unet_folder, each)))
    unet, report = UNet2DModel.from_pretrained(
        unet_folder, variant=next(stored, None), use_safetensors=True, output_loading_info=True
    )
    if unfit := [*report["missing_keys"], *report["unexpected_keys"]]:
        raise ValueError(f"the weights of {name} do not fit its config.json, first at {unfit[0]}")
    if unet.class_embedding is not None:
        raise ValueError(f"{name} needs class labels, which no task here gives")
    if not isinstance(size := unet.config.sample_size, int):
        if len(set(size or ())) != 1:
            raise ValueError(f"pictures are square, and the sample_size of {name} is {size}")
        size = size[0]
    unet.register_to_config(sample_size=size, _name_or_path=name)  # not this machine's cache
    try:
        return Pretrained(unet.float(), ddim_from(scheduler))
    except NotImplementedError:
        raise ValueError(f"{name} has the beta_schedule {scheduler['beta_schedule']!r}, which is not known") from None


def _folder(name: str) -> Path:
    try:
        folder = located(name, files=("*.json", "*diffusion_pytorch_model*.safetensors"))
    except FileNotFoundError as error:
        raise ValueError(f"the Painter {error}") from None
    if not folder.is_dir():
        raise ValueError(f"the Painter {name!r} is no folder, and no OWNER/NAME on the hub")
    return folder / "model" if (folder / "model").is_dir() else folder


def _part(name: str, folder: Path, part: str, file: str) -> tuple[Path, dict[str, Any]]:
    """Early pipelines keep all their parts in one folder."""
    for place in (folder / part, folder):
        if (place / file).is_file():
            return place, read_json(place / file)
    raise ValueError(f"{name} has neither {part}/{file} nor {file}")
