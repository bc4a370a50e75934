"""TRM's objective: cross-entropy on the solution's tokens, and a halting head that predicts a wholly right answer."""

import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...models.trm import inputs_and_ids
from ...reference import State
from ...settings import Share
from ...tasks.protocol import IGNORED
from ..episodes import Episodes, Rows
from . import Metrics, Setup, Trainer
from ._recursion import Recursive, advanced, exploring, initial_rows
from ._targets import Targets


class Symbols(Recursive, Targets):
    kind: str = "symbols"
    needs = ("thinker", "q_head")
    halting: bool = True  # without it, every sample gets all its supervision steps
    halting_weight: NonNegativeFloat = 0.5
    exploration: Share = 0.1

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Symbols]):
    def __init__(self, settings: Symbols, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.network.compute_dtype = setup.dtype
        self.episodes = Episodes(self._fresh(), settings.count_banks(setup))

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        settings, n_sup, rows = self.settings, self.network.thinker.n_sup, self.episodes.resume(self._fresh())
        inputs, ids = inputs_and_ids(self.network, rows["puzzle"])
        out = self.network(inputs, State(rows["y"], rows["z"]), puzzle_ids=ids, **settings.one_step(phase))
        right = (out.logits.argmax(2) == rows["solution"]) | (rows["solution"] == IGNORED)
        metrics = settings.losses(out.logits, inputs, rows["solution"], self.setup)
        halting_loss = F.binary_cross_entropy_with_logits(out.q_halt, right.all(1).float())
        metrics["loss"] = metrics["loss"] + settings.halting_weight * halting_loss

        rows = advanced(rows, out.state)
        asks = (out.q_halt > 0) & ~exploring(rows["age"], n_sup, settings.exploration, self.dice)
        over = (asks & settings.halting) | (rows["age"] >= n_sup)
        self.episodes.suspend(rows, over)
        return metrics | {"cells_right": right, "solved": over & right.all(1), "failed": over & ~right.all(1)}

    def _fresh(self) -> Rows:
        network, (puzzles, solutions) = self.network, self.setup.examples(self.dice)
        state = initial_rows(network.thinker, network.prefix_len + network.seq_len, self.dice, self.setup.dtype)
        return {"puzzle": puzzles, "solution": solutions} | state
