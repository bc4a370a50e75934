"""What a model may answer with."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..engine.breadth import Choice, Starts


class Candidates(NamedTuple):
    """Several starts, and how the model chooses between them."""

    starts: Starts
    choice: Choice

    @property
    def answers(self) -> Tensor:
        return self.starts.answers


class Trajectory(NamedTuple):
    answers: Tensor  # (puzzles, steps, ...): after each step of a recursion. The last one counts.


# From puzzles on the CPU, each with its source of noise.
Answerer = Callable[[Tensor, list[torch.Generator]], Tensor | Candidates | Trajectory]
