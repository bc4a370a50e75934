"""A convolution with the norm before it and the sums after it: cuDNN between two Triton kernels, on any card."""

import torch.nn.functional as F
from torch import Tensor, nn

from .moments import complete
from .norm_silu import norm_silu
from .pictures import Features, Joined, Shortcut


def conv(
    layer: nn.Conv2d,
    source: Joined,
    affine: Tensor | None = None,
    *,
    extra_bias: Tensor | None = None,
    residual: Tensor | None = None,
    shortcut: Shortcut | None = None,
    upsample: bool = False,
) -> Features:
    """layer(silu(norm(source))) + extra_bias + residual + shortcut. Without `affine`, `source.x` goes in as it is."""
    assert layer.bias is not None
    x = source.x if affine is None else norm_silu(source, affine)
    if upsample:
        x = x[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1).flatten(3, 4).flatten(1, 2)
    out = bare_conv(layer, x)
    if layer.out_channels < 32:  # the picture itself, which no norm follows
        return Features(out + layer.bias, out.new_empty(0))
    return complete(out, layer.bias, extra_bias, residual, shortcut)


def bare_conv(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """Without its bias, for which PyTorch would make one more pass. `x` may carry channels of zeros at its end."""
    weight = layer.weight if x.shape[3] == layer.in_channels else padded_weight(layer, x.shape[3])
    return F.conv2d(x.permute(0, 3, 1, 2), weight, None, layer.stride, layer.padding).permute(0, 2, 3, 1).contiguous()


def padded_weight(layer: nn.Conv2d, channels: int) -> Tensor:
    return F.pad(layer.weight, (0, 0, 0, 0, 0, channels - layer.in_channels))
