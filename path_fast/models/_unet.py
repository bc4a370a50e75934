"""The denoisers and the noise schedule of the paper, which PaTh and its diffusion baseline share."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from ..reference.painter import as_patches, as_pixels, unsteered
from ..reference.scene_encoder import centroid_mask
from ..tasks import Layout, PictureTask, Task

Widths = Annotated[tuple[Annotated[int, Field(gt=0, multiple_of=32)], ...], Field(min_length=1)]  # for 32 groups


def layout_of(task: Task) -> Layout:
    if not isinstance(task, PictureTask):
        raise ValueError(f"this model paints pictures, and the task {task.kind!r} has none")
    return task.layout


def objects_of(task: Task) -> tuple[int, int] | None:
    """The slots and features of a task whose puzzles are scenes. Its pictures are latents."""
    return getattr(task, "objects", None)


def in_patches(layout: Layout, patch: int) -> Layout:
    return layout._replace(size=layout.size // patch, channels=layout.channels * patch**2)


def make_unet(
    layout: Layout, in_channels: int, widths: Sequence[int], layers: int, text_width: int | None = None
) -> Any:
    """With `text_width`, every level has cross-attention."""
    if layout.size % 2 ** (len(widths) - 1):
        raise ValueError(f"a UNet of {len(widths)} levels cannot halve {layout.size} pixels that often")
    attends = "CrossAttn" if text_width else ""
    shape = {
        "sample_size": layout.size,
        "in_channels": in_channels,
        "out_channels": layout.channels,
        "block_out_channels": tuple(widths),
        "layers_per_block": layers,
        "down_block_types": (f"{attends}DownBlock2D",) * len(widths),
        "up_block_types": (f"{attends}UpBlock2D",) * len(widths),
    }
    from diffusers import UNet2DConditionModel, UNet2DModel  # late, as a solve with a stored model does without

    unet = UNet2DConditionModel(**shape, cross_attention_dim=text_width) if text_width else UNet2DModel(**shape)
    return unet.eval()  # it has no dropout, and in train mode its shortcuts leave the channels-last order


def make_dit(layout: Layout, in_channels: int, widths: Sequence[int], layers: int) -> Any:
    """It has a patch for each of the layout's tokens, and no cross-attention."""
    if len(widths) != 1:
        raise ValueError(f"a DiT has one width, got {list(widths)}")
    if layout.size % layout.grid:
        raise ValueError(f"{layout.size} pixels do not divide into {layout.grid} × {layout.grid} patches")
    head = 32 if widths[0] % 64 else 64
    from diffusers import PixArtTransformer2DModel

    return PixArtTransformer2DModel(
        num_attention_heads=widths[0] // head,
        attention_head_dim=head,
        in_channels=in_channels,
        out_channels=layout.channels,
        num_layers=layers,
        cross_attention_dim=None,
        sample_size=layout.size,
        patch_size=layout.size // layout.grid,
        interpolation_scale=1,
        use_additional_conditions=False,
    )


def make_scheduler(timesteps: int, sampler: str = "ddim", latent: bool = False) -> Any:
    from diffusers import DDIMScheduler, DDPMScheduler

    kind = DDIMScheduler if sampler == "ddim" else DDPMScheduler
    # By keyword: `from_config` takes a positional argument for a default, and would go back to 1000 timesteps.
    return kind(
        num_train_timesteps=timesteps,
        beta_schedule="squaredcos_cap_v2",
        prediction_type="sample",
        clip_sample=not latent,
    )


def predict(network: Any, puzzles: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
    """The clean picture by the network's `painter` alone, which is shown as much of the puzzle as it has room for."""
    describer, patch = getattr(network, "describer", None), getattr(getattr(network, "adapter", network), "patch", 1)
    x_t = as_patches(x_t, patch)
    if network.painter.config.in_channels > x_t.shape[1]:
        seen = as_patches(puzzles, patch) if describer is None else centroid_mask(puzzles, x_t.shape[-1])
        x_t = torch.cat([seen, x_t], dim=1)
    return as_pixels(unsteered(network.painter, x_t, t, None if describer is None else describer(puzzles)), patch)
