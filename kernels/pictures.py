"""How the Painter's kernels hand pictures to each other. All are contiguous (batch, height, width, channels)."""

from typing import NamedTuple

from torch import Tensor


class Features(NamedTuple):
    """A picture with its moments, which whoever wrote it also gathered, so a GroupNorm needs no pass of its own."""

    values: Tensor
    moments: Tensor  # (batch, parts, 2, channels) in fp32: partial sums, and partial sums of squares


class Joined(NamedTuple):
    """Stands for concat(x, skip + control) without existing in memory. A control may have batch 1."""

    x: Tensor
    skip: Tensor | None = None
    control: Tensor | None = None

    @property
    def skip_channels(self) -> int:
        return 0 if self.skip is None else self.skip.shape[3]


class Shortcut(NamedTuple):
    """A resnet's 1 × 1 convolution of its raw input."""

    source: Joined
    weight: Tensor


def per_image(picture: Tensor | None) -> int:
    """0 if the whole batch shares this picture, else 1: the factor on an image's offset into it."""
    return int(picture is not None and len(picture) > 1)
