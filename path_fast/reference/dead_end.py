"""A halting head for search. It is not from the paper."""

import math

from torch import Tensor, nn

_FIRST_BIAS = -4  # exact in every dtype


class DeadEndHead(nn.Linear):
    """From y to the log-odds that the clues and guesses so far have no solution.

    A contradiction shows in a few tokens, so each token has a say, and the loudest prevails.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size, 1)
        nn.init.constant_(self.bias, _FIRST_BIAS)

    @property
    def is_trained(self) -> bool:
        """Every model with codes has this head. Training to search raises its bias within a few updates."""
        return self.bias.item() != _FIRST_BIAS

    def forward(self, y: Tensor) -> Tensor:
        return super().forward(y.to(self.weight.dtype))[:, :, 0].float().logsumexp(1) - math.log(y.shape[1])
