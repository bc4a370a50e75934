"""Thinking in a batch that shrinks as its puzzles end."""

import torch.nn.functional as F
from torch import Tensor

from ..reference import State, Thinker


def think_padded(
    thinker: Thinker, c: Tensor, state: State, width: int, rounds: int | None = None
) -> tuple[Tensor, State]:
    """One supervision step, or so many of its rounds, for up to `width` rows."""
    # When the queue runs dry the batch shrinks, and on a GPU every size is a graph to capture: allow eight.
    count, grain = len(c), -(-width // 8) if c.is_cuda else 1
    c, y, z = (F.pad(field, (0, 0, 0, 0, 0, -count % grain)) for field in (c, *state))
    logits, state, _ = thinker(c, State(y, z), n_sup=1, h_cycles=rounds)
    logits, y, z = (part[:count].to(c.dtype) for part in (logits, *state))  # autocast may have narrowed them
    return logits, State(y, z)
