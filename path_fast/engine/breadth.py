"""Breadth: several starts for each puzzle, as extra rows of the batch, and the choice between their answers."""

from collections import deque
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..reference import State, Thinker
from ..reference.blocks import truncated_normal_like
from ..reference.thinker import require_positive

Choice = Literal["convergence", "vote"]
WINDOW = 3  # of the latest changes that tell whether a start has converged, as in EqR


class Starts(NamedTuple):
    """Every field begins with (puzzles, breadth)."""

    answers: Tensor  # a symbolic model's logits, or painted pictures
    guesses: Tensor  # the Thinker's likeliest output for each token
    residuals: Tensor  # how much its logits still moved

    def choose(self, by: Choice = "convergence") -> Tensor:
        """The number of a start for each puzzle. A vote is on whole grids, and convergence breaks its ties."""
        if by not in ("convergence", "vote"):
            raise ValueError(f"a start is chosen by 'convergence' or by 'vote', not by {by!r}")
        if by == "convergence":
            return self.residuals.argmin(1)
        votes = torch.stack([(self.guesses == one[:, None]).all(2).sum(1) for one in self.guesses.unbind(1)], dim=1)
        return self.residuals.masked_fill(votes < votes.amax(1, keepdim=True), torch.inf).argmin(1)

    def best(self, by: Choice = "convergence") -> Tensor:
        chosen = self.choose(by)
        return self.answers[torch.arange(len(chosen), device=chosen.device), chosen]


def widened(rows: Tensor, breadth: int) -> Tensor:
    require_positive(breadth=breadth)
    return rows.repeat_interleave(breadth, dim=0)


def scattered(thinker: Thinker, c: Tensor, breadth: int) -> State:
    """Fresh states for a widened `c`. If the Thinker has one fixed start, all but a puzzle's first get unit noise."""
    state = thinker.initial_state(c)
    if thinker.random_start is not None:
        return state
    later = (torch.arange(len(c), device=c.device) % breadth > 0).view(-1, 1, 1)
    return State(*(part + later * truncated_normal_like(c, 1).to(c.dtype) for part in state))


class Convergence:
    """Is shown the logits after each supervision step, and keeps EqR's measure of convergence for each row."""

    def __init__(self) -> None:
        self._latest = deque[Tensor](maxlen=WINDOW + 1)

    def see(self, logits: Tensor) -> None:
        self._latest.append(logits)

    def starts(self, answers: Tensor, breadth: int) -> Starts:
        """After a single step nothing has changed yet, so all starts tie."""
        changes = torch.stack([*self._latest]).float().diff(dim=0).norm(dim=3).mean(2)
        fields = (answers, self._latest[-1].argmax(2), changes.sum(0) / max(1, len(changes)))
        return Starts(*(field.unflatten(0, (-1, breadth)) for field in fields))
