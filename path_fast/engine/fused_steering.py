"""The encoder and the adapter on fused kernels. They mirror reference/encoder.py and reference/adapter.py."""

from collections.abc import Iterable
from typing import Any, cast

from torch import Tensor, nn

from ..kernels.pictures import Joined
from ..reference import Adapter, Encoder
from ..reference.adapter import Controls, Refine
from .fused_unet import Kernels, normalizer


def encode(kernels: Kernels, encoder: Encoder, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
    h = kernels.pooled_convs(cast(list[nn.Conv2d], list(encoder.pooled)), encoder.seen(puzzle, x_t))
    return encoder.tokens(h.permute(0, 3, 1, 2), t)


def empty_controls(adapter: Adapter, batch: int, like: Tensor) -> Controls:
    """Room for `steer`'s results, channels last."""
    size, controls = adapter.image_size, []
    for stage, zero_conv in _stages(adapter):
        size //= getattr(stage[0], "stride", (1,))[0]
        controls.append(like.new_empty(batch, size, size, zero_conv.out_channels))
    return Controls(controls[:-1], controls[-1])


def of_rows(controls: Controls, rows: slice) -> Controls:
    if len(controls.mid) == 1:  # they steer every row alike
        return controls
    return Controls([skip[rows] for skip in controls.skips], controls.mid[rows])


def steer(kernels: Kernels, adapter: Adapter, logits: Tensor, controls: Controls) -> None:
    """Write the adapter's residuals into `controls`, where they stay until the logits change."""
    steer_by_code(kernels, adapter, adapter.code(logits), controls)


def steer_by_code(kernels: Kernels, adapter: Adapter, code: Tensor, controls: Controls) -> None:
    h = kernels.enlarge(code, adapter.image_size)
    for (stage, zero_conv), control in zip(_stages(adapter), (*controls.skips, controls.mid), strict=True):
        *widen, last = stage
        for layer in widen:
            h = kernels.linear([layer], h)
        if isinstance(last, Refine):
            update = kernels.conv(last.conv, Joined(h))
            h = kernels.tap(zero_conv, h, control, update.values, normalizer(kernels, last.norm, update))
        else:
            h = kernels.tap(zero_conv, kernels.conv(last, Joined(h)).values, control)


def steer_as_it_is(adapter: Adapter, logits: Tensor, controls: Controls) -> None:
    """The same for an adapter that has no kernels."""
    skips, mid = adapter(logits)
    for control, computed in zip((*controls.skips, controls.mid), (*skips, mid), strict=True):
        control.copy_(computed.permute(0, 2, 3, 1))


def _stages(adapter: Adapter) -> Iterable[tuple[Any, Any]]:
    return zip(adapter.stages, adapter.zero_convs, strict=True)
