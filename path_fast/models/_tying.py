"""Weight tying for an MLP-T Thinker, as a convolution ties its weights across a picture.

Two weights are tied when a symmetry of the task takes one to the other. There are two kinds:
- Tokens: the mixer's weight between two cells depends only on their relation, such as the regions they share.
- Codes, if the encoder has them: channels come in groups with one channel for each code, and a weight depends only on
  its two groups and on whether it joins the same code.

The matrices stay dense, so every backend runs them as they are. For Sudoku at width 64 their 220,000 entries hold
about 3,000 numbers, and one puzzle teaches as much as all its symmetric copies would.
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

    def __init__(self, thinker: Any, relations: Tensor, steering: Any = None) -> None:
        super().__init__()
        keys: dict[Tensor, Tensor] = {}
        for block in thinker.L_level.layers:
            keys |= _of_mlp(block.mlp_t, _mixer_keys(block.mlp_t.inner_size, relations))
        if steering is not None:
            keys |= _between_codes(steering)
        self.weights = list(keys)
        self.orbits: Any = nn.ModuleList(made := [*map(Orbits, keys.values())])
        for weight, orbits in zip(self.weights, made, strict=True):
            is_embedding = steering is not None and weight is steering.encoder.embedding
            weight.data = orbits.random() if is_embedding else orbits.initial_weight()
            weight.register_hook(orbits)
        if steering is not None and thinker.random_start is None:
            groups = _code_axis(thinker.hidden_size, steering.encoder.codes)[0]
            thinker.H_init, thinker.L_init = (Orbits(groups).random() for _ in "yz")

    @torch.no_grad()
    def forward(self, progress: Tensor) -> None:
        """Undo rounding, which Muon amplifies in bf16."""
        for weight, orbits in zip(self.weights, self.orbits, strict=True):
            weight.copy_(orbits(weight))


def _of_mlp(mlp: Any, keys: Tensor) -> dict[Tensor, Tensor]:
    return {mlp.gate_up_proj.weight: torch.cat([keys, keys + keys.max() + 1]), mlp.down_proj.weight: keys.T}


def _between_codes(steering: Any) -> dict[Tensor, Tensor]:
    thinker, codes = steering.thinker, steering.encoder.codes
    channels = _code_axis(thinker.hidden_size, codes)
    keys = {
        steering.encoder.embedding: _between(_code_axis(codes + 1, codes), channels),
        thinker.lm_head.weight: _between(_code_axis(len(thinker.lm_head.weight), codes, groups=1), channels),
        steering.dead_end_head.weight: _between(_code_axis(1, codes), channels),
    }
    for block in thinker.L_level.layers:
        keys |= _of_mlp(block.mlp, _between(_code_axis(block.mlp.inner_size, codes), channels))
    return keys


def _code_axis(size: int, codes: int, groups: int | None = None) -> tuple[Tensor, Tensor]:
    """Each channel's group and code. Those left over, at least one, are groups by themselves, with the code −1."""
    groups, channel = (size - 1) // codes if groups is None else groups, torch.arange(size)
    coded = channel < groups * codes
    return torch.where(coded, channel // codes, channel - groups * (codes - 1)), torch.where(coded, channel % codes, -1)


def _between(rows: tuple[Tensor, Tensor], columns: tuple[Tensor, Tensor]) -> Tensor:
    (row_group, row_code), (group, code) = rows, columns
    return 2 * (row_group[:, None] * len(group) + group) + ((row_code[:, None] == code) & (code >= 0))


def _mixer_keys(units: int, relations: Tensor) -> Tensor:
    """(units, tokens). Each cell owns as many units as fit, and those left over see all cells alike."""
    tokens, kinds, unit = len(relations), int(relations.max()) + 1, torch.arange(units)[:, None]
    return torch.where(
        unit < units - units % tokens, unit // tokens * kinds + relations[unit[:, 0] % tokens], unit * kinds
    )
