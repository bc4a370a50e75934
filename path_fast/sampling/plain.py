"""A stored PaTh without diffusers, where its parts are those that our recipes make."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ..reference.ddim import DDIMScheduler
from ..reference.stock import Config, StandIn
from ..reference.unet import UNet
from ..reference.weights import reading
from .folder import read_configs, read_parts
from .model import PaThModel
from .modules import SteeringModules


class PlainSteering(StandIn, SteeringModules):
    def __init__(self, config: Config) -> None:
        given = {name: value for name, value in config.items() if not name.startswith("_")}
        self.config = Config(dict(SteeringModules.__init__.__kwdefaults__ or ()) | given)
        SteeringModules.__init__(self, **given)

    @classmethod
    def takes(cls, config: Mapping[str, Any]) -> bool:
        """The others call a Painter whole."""
        return config.get("coupling", "controlnet") == "controlnet" and config.get("hint") is None


_STAND_INS: Mapping[str, Any] = {"Steering": PlainSteering, "UNet2DModel": UNet, "DDIMScheduler": DDIMScheduler}


class PlainPaTh(PaThModel):
    """It solves as a `PaThPipeline` does, and cannot be saved."""

    config = Config()

    def register_modules(self, **parts: Any) -> None:
        vars(self).update(parts)

    def register_to_config(self, **settings: Any) -> None:
        self.config = Config(self.config | settings)

    @property
    def device(self) -> torch.device:
        return self.thinker.lm_head.weight.device

    def progress_bar(self, total: int) -> Any:
        return tqdm(total=total, disable=True)

    def set_progress_bar_config(self, **_: Any) -> None:
        """It shows none."""


def read_model(folder: Path) -> PaThModel:
    """To the CPU, in fp32."""
    if all(name in _STAND_INS and _STAND_INS[name].takes(config) for name, config in read_configs(folder)):
        parts = read_parts(folder, {}, None, None, _STAND_INS)
        with reading(folder):
            return PlainPaTh(**parts)
    from .pipeline import PaThPipeline

    return PaThPipeline.from_pretrained(folder)
