"""The encoder and the Thinker learn from the solution's pixels, through a linear head in place of the Painter.

A small UNet costs a sample many times what a small Thinker does. This head costs nearly nothing, and needs no labels.
The adapter learns afterwards, by the objective "pixels", to have the Painter paint what the logits say. If it sees
the puzzle's pixels, the head draws only what changes.
"""

import torch.nn.functional as F
from torch import Tensor

from ...reference import State
from ..episodes import Episodes, Rows
from . import Metrics, Setup, Trainer
from ._recursion import Recursive, advanced, initial_rows


class Patches(Recursive):
    kind: str = "patches"
    needs = ("encoder", "thinker", "patch_head")
    staggered: bool = False  # as `Episodes` describes

    def start(self, setup: Setup) -> "_Trainer":
        return _Trainer(self, setup)


class _Trainer(Trainer[Patches]):
    def __init__(self, settings: Patches, setup: Setup) -> None:
        super().__init__(settings, setup)
        if getattr(self.network.encoder, "sees_x_t", True) or self.network.encoder.timestep_mlp is not None:
            raise ValueError("the objective 'patches' needs model.encoder_sees_x_t=false, and no encoder_timestep")
        self.encode = setup.compiled(self.network.encoder.forward)
        length = self.network.thinker.n_sup if settings.staggered else None
        self.episodes = Episodes(self._fresh(), settings.count_banks(setup), length)

    def forward(self, progress: Tensor, phase: int) -> Metrics:
        network, rows = self.network, self.episodes.resume(self._fresh())
        c = self.encode(rows["puzzle"], None, None).to(self.setup.dtype)
        thought = network.thinker(c, State(rows["y"], rows["z"]), **self.settings.one_step(phase))
        drawn = network.patch_head(thought.logits).float()
        if getattr(network.adapter, "sees_pixels", False):
            errors = (rows["puzzle"] + drawn - rows["solution"]).square()
            loss = errors.mean()
        else:  # as logits, so a missing stroke keeps its gradient
            errors = (drawn.sigmoid() - rows["solution"]).square()
            loss = F.binary_cross_entropy_with_logits(drawn, rows["solution"])
        rows = advanced(rows, thought.state)
        self.episodes.suspend(rows, rows["age"] >= network.thinker.n_sup)
        return {"loss": loss, "pixel_error": errors}

    def _fresh(self) -> Rows:
        network, dtype, (puzzles, solutions) = self.network, self.setup.dtype, self.setup.examples(self.dice)
        state = initial_rows(network.thinker, network.encoder.length, self.dice, dtype)
        return {"puzzle": puzzles.to(dtype), "solution": solutions} | state
