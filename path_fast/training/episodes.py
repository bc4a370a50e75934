"""The persistent batch of deep supervision."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

Rows = dict[str, Tensor]  # each tensor has a row for each sample


def pick(chosen: Tensor, these: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> Rows:
    """`others`, with the `chosen` rows of whatever `these` names replaced."""

    def mixed(name: str) -> Tensor:
        return torch.where(chosen.view(-1, *[1] * (others[name].ndim - 1)), these[name], others[name])

    return {name: mixed(name) if name in these else rows for name, rows in others.items()}


class Episodes(nn.Module):
    """Samples that are part of the way through their supervision steps, in `banks` that take turns.

    Halting and refill are a `where`, and the turn is an index on the device, so the host never learns of either.
    With one bank a sample is trained on in consecutive updates, and the weights can learn it by heart meanwhile.

    Episodes of one length stay in step, so the weights and a BatchNorm's statistics follow one age at a time.
    With `staggered_over`, which is that length, each row's first episode begins at another "age".
    """

    turn: Tensor
    over: Tensor

    def __init__(self, like: Rows, banks: int, staggered_over: int | None = None) -> None:
        super().__init__()
        first = next(iter(like.values()))
        self.register_buffer("turn", first.new_zeros(1, dtype=torch.int64))
        self.register_buffer("over", first.new_ones(banks, len(first), dtype=torch.bool))
        for name, rows in like.items():
            self.register_buffer(name, rows.new_zeros(banks, *rows.shape))
        self.staggered_over = staggered_over
        if staggered_over:
            ages = self.get_buffer("age").view(-1)
            ages.copy_(torch.arange(len(ages)) % staggered_over)

    def resume(self, fresh: Rows) -> Rows:
        """The bank whose turn it is, with `fresh` samples in the places of those that are over."""
        kept = {name: self.get_buffer(name).index_select(0, self.turn)[0] for name in fresh}
        rows = pick(self.over.index_select(0, self.turn)[0], fresh, kept)
        return rows | {"age": kept["age"] % self.staggered_over} if self.staggered_over else rows

    def suspend(self, rows: Rows, over: Tensor) -> None:
        for name, tensor in (rows | {"over": over}).items():
            self.get_buffer(name).index_copy_(0, self.turn, tensor.detach()[None])
        self.turn.add_(1).remainder_(len(self.over))
