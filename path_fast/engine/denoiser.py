"""What a sampler needs around the Thinker while it paints one batch, in plain PyTorch."""

import copy
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from ..reference import painter
from ..reference.couplings import Coupling
from ..reference.hint import Hint

# The branches of guidance. Unless a hint adds noise, the null branch is the same for every sample and has batch 1.
GUIDED, NULL = 0, 1
PARTS = ("encoder", "adapter", "painter")


class Denoiser:
    """Keeps each branch's controls between denoising steps, and shares the UNet's unsteered half between branches."""

    def __init__(
        self,
        encoder: Any,
        adapter: Any,
        unet: Any,
        conditions: painter.Conditions | None = None,
        hint: Hint | None = None,
    ) -> None:
        self.encoder, self.adapter, self.unet, self.conditions, self.hint = encoder, adapter, unet, conditions, hint
        self.unfused: dict[Hashable, dict[str, str | None]] = {}  # what `painter_limits` has found, by its limits
        self._controls: dict[int, Any] = {}

    @property
    def dtype(self) -> torch.dtype:
        return next((self.unet or self.adapter).parameters()).dtype

    def unsteered(self) -> "Denoiser":
        """Another for the same parts, which has all that this one has found out about them."""
        (other := copy.copy(self))._controls = {}
        return other

    def encode(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        return self.encoder(puzzle, x_t, t)

    def read(self, puzzles: Tensor) -> tuple[Tensor, Tensor]:
        """A `CodeEncoder`'s logits and grounds."""
        return self.encoder.read(puzzles)

    def steer(self, branch: int, logits: Tensor) -> None:
        """From now on, paint `branch` as these logits say. They have been through the adapter's `cue`."""
        self._controls[branch] = self.adapter(logits)

    def predict(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        """`paint` in pixels, also for a Painter that takes patches."""
        patch = self.adapter.patch
        return [painter.as_pixels(each, patch) for each in self.paint(painter.as_patches(x_t, patch), t)]

    def paint(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        """The clean picture according to each branch that has been steered, `GUIDED` first. `t` is (1,)."""
        if isinstance(self.adapter, Coupling):
            return [self.adapter.paint(self.unet, self._controls[b], x_t, t) for b in sorted(self._controls)]
        trunk, mid_shift = painter.descend(self.unet, x_t, t, self.conditions), self.adapter.timestep_mlp(t)
        return [painter.ascend(self.unet, trunk, self._controls[b], mid_shift) for b in sorted(self._controls)]


def require_one_dtype(plain: Denoiser) -> None:
    """Kernels are given bare addresses, and would take any weights for the Painter's."""
    dtype, device = plain.unet.conv_in.weight.dtype, plain.unet.conv_in.weight.device
    for name, part in (("encoder", plain.encoder), ("adapter", plain.adapter), ("Painter", plain.unet)):
        if others := [w for w in parameters_of(modules_of(part)) if w.dtype != dtype or w.device != device]:
            found = f"the {name} has {others[0].dtype} on {others[0].device}"
            raise ValueError(f"all weights around the Thinker must be {dtype} on {device}, but {found}")


def modules_of(*roots: nn.Module) -> list[nn.Module]:
    """PyTorch's own walks build every name on the way, which for a small Painter takes longer than painting."""
    modules = list(roots)
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
    return modules


def parameters_of(modules: list[nn.Module]) -> list[Tensor]:
    return [weight for module in modules for weight in module._parameters.values() if weight is not None]
