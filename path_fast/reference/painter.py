"""The Painter: a stock diffusers UNet, run in two halves so that controls can enter between them.

A `UNet2DConditionModel` has a way in of its own for controls. It runs whole in the second half.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from .adapter import Adapter, Controls
from .couplings import Coupling

Conditions = Mapping[str, Any]  # further keywords of the UNet's forward, whose tensors have batch 1


class Trunk(NamedTuple):
    """The unsteered half. It depends on x_t and t alone, so both branches of guidance share it."""

    skips: list[Tensor]
    mid: Tensor
    time: Tensor
    t: Tensor


class Postponed(NamedTuple):
    """Stands for the trunk of a UNet that runs whole."""

    x_t: Tensor
    t: Tensor
    conditions: Conditions


def is_conditional(unet: Any) -> bool:
    return hasattr(unet, "encoder_hid_proj")


def embed_time(unet: Any, t: Tensor, class_labels: Tensor | None = None) -> Tensor:
    dtype = unet.conv_in.weight.dtype
    time = unet.time_embedding(unet.time_proj(t).to(dtype))
    if unet.class_embedding is None:
        return time
    if class_labels is None:
        raise ValueError("this Painter is class-conditional: give it class_labels among its conditions")
    if unet.config.class_embed_type == "timestep":
        class_labels = unet.time_proj(class_labels).to(dtype)
    return time + unet.class_embedding(class_labels).to(dtype)


def descend(unet: Any, x_t: Tensor, t: Tensor, conditions: Conditions | None = None) -> Trunk | Postponed:
    """The down path and the mid block. `t` is (batch,), or (1,) for a step that the whole batch shares."""
    if is_conditional(unet):
        return Postponed(x_t, t, conditions or {})
    time = embed_time(unet, t, **conditions or {})
    picture = 2 * x_t - 1 if unet.config.center_input_sample else x_t
    h = unet.conv_in(picture)
    skips = [h]
    for block in unet.down_blocks:
        if hasattr(block, "skip_conv"):  # these blocks also pass on a small copy of the picture
            h, outputs, picture = block(hidden_states=h, temb=time, skip_sample=picture)
        else:
            h, outputs = block(hidden_states=h, temb=time)
        skips.extend(outputs)
    return Trunk(skips, h if unet.mid_block is None else unet.mid_block(h, time), time, t)


def ascend(unet: Any, trunk: Trunk | Postponed, controls: Controls, mid_shift: Tensor) -> Tensor:
    """The steered up path, which gives the UNet's prediction. `mid_shift` is the adapter's timestep term."""
    mid_control = controls.mid + mid_shift[:, :, None, None]
    if isinstance(trunk, Postponed):
        return _whole(unet, trunk, controls.skips, mid_control)
    skips = [skip + control for skip, control in zip(trunk.skips, controls.skips, strict=True)]
    h, picture = trunk.mid + mid_control, None
    for block in unet.up_blocks:
        taken = len(block.resnets)
        if hasattr(block, "skip_conv"):
            h, picture = block(h, tuple(skips[-taken:]), trunk.time, picture)
        else:
            h = block(h, tuple(skips[-taken:]), trunk.time)
        del skips[-taken:]
    h = unet.conv_out(unet.conv_act(unet.conv_norm_out(h)))
    h = h if picture is None else h + picture
    return h / trunk.t[:, None, None, None] if unet.config.time_embedding_type == "fourier" else h


def _whole(unet: Any, given: Postponed, skip_controls: list[Tensor], mid_control: Tensor) -> Tensor:
    """Unless a text is among the conditions it is zero, as the PaTh authors have it: the Thinker alone steers."""
    conditions = {"encoder_hidden_states": _no_text(unet, given.x_t), **given.conditions}
    conditions = pytree.tree_map_only(Tensor, lambda one: one.expand(len(given.x_t), *one.shape[1:]), conditions)
    controls = {"down_block_additional_residuals": skip_controls, "mid_block_additional_residual": mid_control}
    return unet(given.x_t, given.t, **conditions, **controls).sample


def _no_text(unet: Any, like: Tensor) -> Tensor:
    width = unet.config.encoder_hid_dim or unet.config.cross_attention_dim
    return like.new_zeros(1, 1, width if isinstance(width, int) else width[0])


def unsteered(model: Any, x_t: Tensor, t: Tensor, text: Tensor | None = None) -> Tensor:
    """The prediction of a UNet or a DiT by itself."""
    if not is_conditional(model):
        return model(x_t, timestep=t.expand(len(x_t))).sample
    return model(x_t, t, _no_text(model, x_t).expand(len(x_t), -1, -1) if text is None else text).sample


def paint(unet: Any, adapter: Adapter | Coupling, logits: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
    """The clean picture that these logits steer the Painter to."""
    if isinstance(adapter, Coupling):
        return adapter.paint(unet, adapter(logits), x_t, t)
    trunk = descend(unet, as_patches(x_t, adapter.patch), t)
    return as_pixels(ascend(unet, trunk, adapter(logits), adapter.timestep_mlp(t)), adapter.patch)


def as_patches(picture: Tensor, patch: int) -> Tensor:
    """Each square of pixels moves into the channels of one. A UNet then paints it for a fraction of the FLOPs."""
    return picture if patch == 1 else F.pixel_unshuffle(picture, patch)


def as_pixels(patches: Tensor, patch: int) -> Tensor:
    return patches if patch == 1 else F.pixel_shuffle(patches, patch)
