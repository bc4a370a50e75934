"""The Painter: a stock diffusers `UNet2DModel`, run in two halves so that controls can enter between them."""

from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from .adapter import Adapter, Controls

if TYPE_CHECKING:
    from diffusers import UNet2DModel


class Trunk(NamedTuple):
    """The unsteered half. It depends on x_t and t alone, so both branches of guidance share it."""

    skips: list[Tensor]
    mid: Tensor
    time: Tensor


def embed_time(unet: "UNet2DModel", t: Tensor) -> Tensor:
    return unet.time_embedding(unet.time_proj(t).to(unet.conv_in.weight.dtype))


def descend(unet: "UNet2DModel", x_t: Tensor, t: Tensor) -> Trunk:
    """The down path and the mid block. `t` is (batch,), or (1,) for a step that the whole batch shares."""
    time = embed_time(unet, t)
    h = unet.conv_in(x_t)
    skips = [h]
    for block in unet.down_blocks:
        h, outputs = block(hidden_states=h, temb=time)
        skips.extend(outputs)
    return Trunk(skips, unet.mid_block(h, time), time)


def ascend(unet: "UNet2DModel", trunk: Trunk, controls: Controls, mid_shift: Tensor) -> Tensor:
    """The steered up path, which predicts the clean picture. `mid_shift` is the adapter's timestep term."""
    skips = [skip + control for skip, control in zip(trunk.skips, controls.skips, strict=True)]
    h = trunk.mid + (controls.mid + mid_shift[:, :, None, None])
    for block in unet.up_blocks:
        taken = len(block.resnets)
        h = block(h, tuple(skips[-taken:]), trunk.time)
        del skips[-taken:]
    return unet.conv_out(unet.conv_act(unet.conv_norm_out(h)))


def paint(unet: "UNet2DModel", adapter: Adapter, logits: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
    """The clean picture that these logits steer the Painter to."""
    return ascend(unet, descend(unet, x_t, t), adapter(logits), adapter.timestep_mlp(t))
