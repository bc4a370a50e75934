"""What the objectives with deep supervision share."""

import math
from typing import Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from ...reference import State, Thinker
from ...settings import Share
from ...tasks import Dice
from ..episodes import Rows
from . import Objective, Setup

IN_FLIGHT = 2048  # samples. With 256, a small Thinker solved 94% of its episodes and 2% of fresh puzzles
_FEWEST_EPISODES = 4  # that follow each other in one place of a bank


class Recursive(Objective):
    # A sample's supervision steps lie this many updates apart. With too few the weights learn it by heart meanwhile,
    # and the loss stops teaching anything else. None takes enough for the batch, as far as the stage's length allows.
    banks: PositiveInt | None = None
    # (until, h_cycles, l_cycles): shallower recursions for the start of the stage. The model's own depth follows them.
    depths: tuple[tuple[Share, PositiveInt, PositiveInt], ...] = ()

    @model_validator(mode="after")
    def _check_depths(self) -> Self:
        if list(self.phase_starts) != sorted({*self.phase_starts} - {1}):
            raise ValueError("depths must end at rising points between 0 and 1")
        return self

    @property
    def phase_starts(self) -> tuple[float, ...]:
        return (0, *(until for until, _, _ in self.depths))

    def count_banks(self, setup: Setup) -> int:
        """One for each part of the batch, in each of `banks`."""
        enough = math.ceil(IN_FLIGHT / (setup.dice.batch * setup.parts))
        affordable = max(1, setup.steps // (_FEWEST_EPISODES * setup.network.thinker.n_sup))
        return (self.banks or min(enough, affordable)) * setup.parts

    def one_step(self, phase: int) -> dict[str, int]:
        """The keywords of a call that runs one supervision step."""
        if phase == len(self.depths):
            return {"n_sup": 1}
        return {"n_sup": 1, "h_cycles": self.depths[phase][1], "l_cycles": self.depths[phase][2]}


def initial_rows(thinker: Thinker, tokens: int, dice: Dice, dtype: torch.dtype) -> Rows:
    like = torch.empty((), dtype=dtype, device=dice.device).expand(dice.rows, tokens, thinker.hidden_size)
    age = torch.zeros(dice.rows, dtype=torch.int64, device=dice.device)
    return thinker.initial_state(like)._asdict() | {"age": age}


def advanced(rows: Rows, state: State) -> Rows:
    return rows | state._asdict() | {"age": rows["age"] + 1}


def exploring(age: Tensor, n_sup: int, share: float, dice: Dice) -> Tensor:
    """Which rows must go on for now, whatever the halting head says."""
    return dice.chance(share) & (age < 2 + dice.below(max(1, n_sup - 1)))
