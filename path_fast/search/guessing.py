"""Where to guess."""

from torch import Tensor


def merit_of_guess(belief: Tensor, is_open: Tensor, jitter: Tensor | float, doubtful: float = 0.9) -> Tensor:
    """For each token of (..., tokens, outputs); −1 unless it is open and its likeliest output is below `doubtful`.

    The best is most nearly a toss of a coin: two outputs hold its mass, and evenly. Either answer then tells the most.
    """
    likeliest, runner_up = belief.topk(2).values.unbind(-1)
    return (likeliest + 2 * runner_up + jitter).masked_fill(~is_open | (likeliest >= doubtful), -1)
