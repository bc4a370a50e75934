"""Weight tying for an MLP-T Thinker, as a convolution ties its weights across a picture.

Two weights are tied when a symmetry of the task takes one to the other. There are two kinds:
- Tokens: the mixer's weight between two cells depends only on which regions they share.
- Codes: channels come in groups with one channel for each code, and a weight depends only on its two groups and on
  whether it joins the same code.

The matrices stay dense, so every backend runs them as they are. At width 64 their 360,000 entries then hold about
3,000 numbers, and one puzzle teaches as much as all its symmetric copies would.
"""

from typing import Any

import torch
from torch import Tensor, nn

_GAIN = 0.7  # of a layer at the start


class Orbits(nn.Module):
    """Numbers the entries of a matrix, so that tied ones have the same number."""

    index: Tensor
    sizes: Tensor

    def __init__(self, keys: Tensor) -> None:
        super().__init__()
        _, index, sizes = keys.unique(return_inverse=True, return_counts=True)
        self.register_buffer("index", index, persistent=False)
        self.register_buffer("sizes", sizes, persistent=False)

    def forward(self, matrix: Tensor) -> Tensor:
        """Each entry becomes the mean of its orbit."""
        sums = matrix.new_zeros(len(self.sizes)).index_add_(0, self.index.flatten(), matrix.flatten())
        return (sums / self.sizes)[self.index]

    def random(self) -> Tensor:
        return torch.randn(len(self.sizes))[self.index]

    def initial_weight(self) -> Tensor:
        """An output takes the mean of each orbit, since a sum over many tied inputs would drown the others."""
        weight = self.random() / (self.index[:, :, None] == self.index[:, None]).sum(2)
        return _GAIN * weight / weight.square().sum(1).mean().sqrt()


class Tying(nn.Module):
    """Starts the weights tied, and ties their gradients. Every optimiser here then keeps them so, up to rounding."""

    def __init__(self, steering: Any, regions: Tensor) -> None:
        super().__init__()
        thinker, codes = steering.thinker, steering.encoder.codes
        channels = _code_axis(thinker.hidden_size, codes)
        keys = {
            thinker.lm_head.weight: _between(_code_axis(len(thinker.lm_head.weight), codes, groups=1), channels),
            steering.dead_end_head.weight: _between(_code_axis(1, codes), channels),
        }
        for block in thinker.L_level.layers:
            across_codes = _between(_code_axis(block.mlp.inner_size, codes), channels)
            for mlp, inner in ((block.mlp_t, _mixer_keys(block.mlp_t.inner_size, regions)), (block.mlp, across_codes)):
                keys[mlp.gate_up_proj.weight] = torch.cat([inner, inner + inner.max() + 1])
                keys[mlp.down_proj.weight] = inner.T
        keys[steering.encoder.embedding] = _between(_code_axis(codes + 1, codes), channels)

        self.weights, self.orbits = list(keys), nn.ModuleList(map(Orbits, keys.values()))
        for weight, orbits in zip(self.weights, self.orbits, strict=True):
            weight.data = orbits.random() if weight is steering.encoder.embedding else orbits.initial_weight()
            weight.register_hook(orbits)
        thinker.H_init, thinker.L_init = (Orbits(channels[0]).random() for _ in "yz")

    @torch.no_grad()
    def forward(self) -> None:
        """Undo rounding, which Muon amplifies in bf16."""
        for weight, orbits in zip(self.weights, self.orbits, strict=True):
            weight.copy_(orbits(weight))


def _code_axis(size: int, codes: int, groups: int | None = None) -> tuple[Tensor, Tensor]:
    """Each channel's group and code. Those left over, at least one, are groups by themselves, with the code −1."""
    groups, channel = (size - 1) // codes if groups is None else groups, torch.arange(size)
    coded = channel < groups * codes
    return torch.where(coded, channel // codes, channel - groups * (codes - 1)), torch.where(coded, channel % codes, -1)


def _between(rows: tuple[Tensor, Tensor], columns: tuple[Tensor, Tensor]) -> Tensor:
    (row_group, row_code), (group, code) = rows, columns
    return 2 * (row_group[:, None] * len(group) + group) + ((row_code[:, None] == code) & (code >= 0))


def _mixer_keys(units: int, regions: Tensor) -> Tensor:
    """(units, tokens). Each cell owns as many units as fit, and those left over see all cells alike."""
    kinds, tokens = regions.shape
    shared = sum((numbers[:, None] == numbers).long() << kind for kind, numbers in enumerate(regions))
    unit, owned = torch.arange(units)[:, None], units - units % tokens
    relation = torch.as_tensor(shared)[unit[:, 0] % tokens]
    return torch.where(unit < owned, (unit // tokens << kinds) + relation, unit << kinds)
