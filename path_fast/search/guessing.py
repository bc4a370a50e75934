"""Where to guess. Training asks with tensors, and a search with arrays."""

from typing import Any


def merit_of_guess(likeliest: Any, runner_up: Any, is_open: Any, jitter: Any, doubtful: float = 0.9) -> Any:
    """For each token, from its two largest probabilities; −1 unless it is open and the first is below `doubtful`.

    The best is most nearly a toss of a coin: two outputs hold its mass, and evenly. Either answer then tells the most.
    """
    return (likeliest + 2 * runner_up + jitter + 1) * (is_open & (likeliest < doubtful)) - 1
