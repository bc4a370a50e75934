"""Everything of a PaTh but its Painter, as one diffusers model. Saved pipelines name this module: it must not move."""

import os
from typing import Any, Self

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn

from .._names import located
from ..reference import Adapter
from .fit import check_fit
from .modules import SteeringModules
from .parts import read_part


class Steering(SteeringModules, ModelMixin, ConfigMixin):
    __doc__ = SteeringModules.__doc__
    __init__ = register_to_config(SteeringModules.__init__)

    @classmethod
    def for_painter(cls, painter: Any, **settings: Any) -> Self:
        """A new one with the shapes of a `UNet2DModel` or `UNet2DConditionModel`. `settings` are the constructor's.

        Pixels are in [−1, 1], as diffusers has them. Until it is trained, it leaves the Painter's pictures as they are.
        """
        config = painter.config
        size = settings.get("image_size", config.sample_size)
        sides = {size} if isinstance(size, int) else set(size or ())
        if len(sides) != 1:
            raise ValueError(f"pictures are square, and this Painter's sample_size is {size}: give image_size")
        patch = settings.get("painter_patch", 1)
        shapes = {"image_channels": config.in_channels // patch**2, "painter_widths": tuple(config.block_out_channels)}
        shapes |= {"painter_layers_per_block": config.layers_per_block, "pixel_range": (-1.0, 1.0)}
        steering = cls(**shapes | settings | {"image_size": sides.pop() * (1 if "image_size" in settings else patch)})
        check_fit(steering, painter)
        if isinstance(steering.adapter, Adapter):  # the one term that passes through no zero convolution
            for parameter in steering.adapter.timestep_mlp.mix.parameters():
                nn.init.zeros_(parameter)
        return steering

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str],
        *,
        subfolder: str | None = None,
        dtype: torch.dtype | None = None,
        torch_dtype: torch.dtype | None = None,
        variant: str | None = None,
        revision: str | None = None,
    ) -> Self:
        """Read a folder, as `PaThPipeline.from_pretrained` reads this part."""
        folder = located(pretrained_model_name_or_path, revision) / (subfolder or "")
        return read_part("steering", cls, folder, dtype or torch_dtype, variant)
