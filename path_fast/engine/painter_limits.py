"""Which parts of an encoder, an adapter and a UNet the fused kernels can run. The others run as they are."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import nn

from ..reference import Adapter, Encoder
from ..reference.code_encoder import CodeEncoder
from ..reference.painter import is_conditional
from .bypass import bypassed
from .denoiser import PARTS, Denoiser


class Limits(NamedTuple):
    """The numbers of channels that a backend has kernels for."""

    takes: Callable[[int], bool]
    encoder_takes: Callable[[int], bool]
    in_words: str
    picture_channels: float = 3  # at most, into and out of the UNet


_STOCK = {
    "time_embedding_type": "positional",
    "act_fn": "silu",
    "resnet_time_scale_shift": "default",
    "downsample_type": "conv",
    "upsample_type": "conv",
    "downsample_padding": 1,
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
    "center_input_sample": False,
}


def unsupported(denoiser: Denoiser) -> str | None:
    """Why no part at all is fused."""
    if not isinstance(denoiser.adapter, Adapter):
        return f"there are no kernels for a {type(denoiser.adapter).__name__}"
    unet, config = denoiser.unet, denoiser.unet.config
    if is_conditional(unet):
        return "a UNet2DConditionModel runs whole, through its own forward"
    if not isinstance(denoiser.encoder, Encoder | CodeEncoder):
        return f"there are no kernels for a {type(denoiser.encoder).__name__}"
    for name, value in _STOCK.items():
        if config[name] != value:
            return f"the fused Painter needs {name}={value!r}, not {config[name]!r}"
    if unet.class_embedding is not None or any(hasattr(b, "skip_conv") for b in (*unet.down_blocks, *unet.up_blocks)):
        return "the fused Painter takes neither class labels nor Skip blocks"
    if config.in_channels != config.out_channels:
        return "the fused Painter needs as many channels out as in"
    if denoiser.adapter.training or unet.training:
        return "the fused Painter and adapter are for eval mode"
    parts = zip(PARTS, (denoiser.encoder, denoiser.adapter, unet), strict=True)
    return next(filter(None, (bypassed(part, name, _is_stock) for name, part in parts)), None)


def _is_stock(_: str, module: nn.Module) -> bool:
    # diffusers' attention leaves its work to a processor. A module's `getattr` is slow to find that there is none.
    kinds = (module, vars(module).get("processor") or module._modules.get("processor") or module)
    is_padded_plainly = not isinstance(module, nn.Conv2d) or module.padding_mode == "zeros"
    homes = ("torch.nn.", "diffusers.models.", "path_fast.reference.")
    return is_padded_plainly and all(type(kind).__module__.startswith(homes) for kind in kinds)


def unfused_parts(denoiser: Denoiser, limits: Limits) -> dict[str, str | None]:
    """For every part, why it runs as it is, or None if it is fused. A denoiser is looked at once."""
    if limits not in denoiser.unfused:
        denoiser.unfused[limits] = _find_unfused(denoiser, limits)
    return denoiser.unfused[limits]


def _find_unfused(denoiser: Denoiser, limits: Limits) -> dict[str, str | None]:
    if cause := unsupported(denoiser):
        return dict.fromkeys(PARTS, cause)
    found: dict[str, str | None] = {}
    if isinstance(denoiser.encoder, Encoder):  # a CodeEncoder has no limits on a CPU, and nothing to fuse on a GPU
        layers: Any = denoiser.encoder.pooled
        others = [layer.out_channels for layer in layers if not limits.encoder_takes(layer.out_channels)]
        found["encoder"] = f"there are no kernels for a width of {others[0]}" if others else None
        if denoiser.unet.config.in_channels > 3 * denoiser.adapter.patch**2:
            found["encoder"] = "the kernels take up to 3 picture channels"
    found["adapter"] = None
    if denoiser.adapter.code_channels > 64 or not all(map(limits.takes, denoiser.unet.config.block_out_channels)):
        found["adapter"] = f"the kernels take {limits.in_words}, and a code of up to 64 channels"
    unet, widths = denoiser.unet, list(denoiser.unet.config.block_out_channels)
    found["painter.conv_in"] = why_unsupported(unet.conv_in, limits, is_first=True)
    for level, block in enumerate(unet.down_blocks):
        found[f"painter.down_blocks.{level}"] = why_unsupported(block, limits)
    found["painter.mid_block"] = why_unsupported(unet.mid_block, limits)
    for index, (level, block) in enumerate(zip(reversed(range(len(widths))), unet.up_blocks, strict=True)):
        found[f"painter.up_blocks.{index}"] = why_unsupported(block, limits, widths[max(0, level - 1) : level + 2])
    found["painter.conv_out"] = why_unsupported(unet.conv_out, limits)
    if denoiser.adapter.patch > 1:  # these two are then wide convolutions, which any library has
        found = {part: cause for part, cause in found.items() if not (cause and part.startswith("painter.conv_"))}
    return found


def fuses_encoder(found: dict[str, str | None]) -> bool:
    """`found` are a denoiser's unfused parts. They leave out an encoder that has nothing to fuse."""
    return "encoder" in found and found["encoder"] is None


def why_unsupported(part: Any, limits: Limits, joined: Iterable[int] = (), is_first: bool = False) -> str | None:
    """Why a block of a UNet, or its first or last convolution, has no kernels. An up block joins several widths."""
    if not hasattr(part, "resnets"):
        sides = (part.in_channels, part.out_channels)
        outer, inner = sides if is_first else sides[::-1]
        fits = outer <= limits.picture_channels and limits.takes(inner)
        return None if fits else f"there is no kernel between {outer} and {inner} channels"
    if type(part).__name__ not in ("DownBlock2D", "UpBlock2D", "UNetMidBlock2D"):
        return f"there are no kernels for {type(part).__name__}"
    widths = (part.resnets[0].out_channels, *(joined or [part.resnets[0].in_channels]))
    if others := [width for width in widths if not limits.takes(width)]:
        return f"the kernels take {limits.in_words}, not {max(others)}"
    for layer in filter(None, getattr(part, "attentions", ())):
        if (head_dim := layer.inner_dim // layer.heads) not in (8, 16, 32, 64):
            return f"there is no attention kernel for heads of {head_dim} channels"
    return None
